import shutil

import pytest

from tests.processes import run
from tests.support import ROOT
from torch_confmat._count import choose_loops

pytest.importorskip("numba")

COUNT = """
import sys, torch, torch_confmat
from torch_confmat._count import choose_loops
metric = torch_confmat.ConfusionMetrics(3)
metric.update([0, 1], [0, 2])
assert "numba" not in sys.modules, "a short script must not wait for it"
choose_loops.COMPILE_SECONDS = 1e-6  # which that update has spent
metric.update([0, 1], [0, 2])
assert metric.result().counts.tolist() == [[2, 0, 0], [0, 0, 0], [0, 2, 0]]
from torch_confmat._count.numba_loops import count_labels
print(torch_confmat.__file__, "compiled", len(count_labels.stats.cache_misses), "of", len(count_labels.signatures))
"""
TWICE = """
import warnings, torch, torch_confmat
torch_confmat._count.choose_loops.COMPILE_SECONDS = 0
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    metric = torch_confmat.ConfusionMetrics(3)
    metric.update([0, 1], [0, 2])
    metric.update(torch.eye(3)[:2], torch.arange(2))
print(metric.result().total, [str(warning.message)[:16] for warning in caught])
"""


def with_variables(code, **variables):
    """Numba reads these when it is imported, which is not yet."""
    return run("-c", f"import os; os.environ.update({variables!r})\n{code}")


@pytest.mark.slow
def test_auto_waits_until_compiling_pays_then_uses_the_disk_cache_and_survives_its_damage(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert "compiled 1 of 1" in with_variables(COUNT, **cache)
    assert "compiled 0 of 1" in with_variables(COUNT, **cache)
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert with_variables(TWICE, **cache).splitlines()[-1] == "4 ['Numba cannot run']"


@pytest.mark.slow
def test_with_the_compiler_switched_off_it_warns_once_and_counts():
    assert with_variables(TWICE, NUMBA_DISABLE_JIT="1").splitlines()[-1] == "4 ['Numba cannot run']"


def test_each_dtype_pays_for_its_own_loops_unless_the_work_at_hand_does(monkeypatch):
    monkeypatch.setattr(choose_loops, "_spent", {"float32": choose_loops.COMPILE_SECONDS})

    def chosen(job, values):
        return choose_loops.with_loops("auto", lambda loops: loops.__name__.rpartition(".")[2], job, values)

    assert chosen("float32", 10) == "numba_launch"
    assert chosen("float16", 10) == "numpy_loops"
    assert chosen("float16", 10**10) == "numba_launch"


@pytest.mark.slow
def test_an_install_with_nowhere_to_write_still_counts(tmp_path):
    package = tmp_path / "torch_confmat"
    shutil.copytree(ROOT / "torch_confmat", package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where each cache folder would go, because permissions do not stop root.
    blocked = package / "_count" / "__pycache__"
    blocked.touch()
    env = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": None, "PYTHONPATH": None}
    assert f"{package / '__init__.py'} compiled 1 of 1" in run("-c", COUNT, cwd=tmp_path, env=env, fresh=True)


@pytest.mark.slow
def test_threads_stay_within_torchs_limit_and_forked_workers_are_safe():
    code = """
import sys, threading, torch, torch_confmat
labels = torch.zeros(1 << 22, dtype=torch.int64)
def total(_=None):
    metric = torch_confmat.ConfusionMetrics(3, backend="numba")
    metric.update(labels, labels)
    return metric.result().total
for limit in (1, 3, 2):
    started = set()
    threading.setprofile(lambda *_: started.add(threading.get_ident()))
    torch.set_num_threads(limit)
    total()
    assert min(1, limit - 1) <= len(started) <= limit - 1, (limit, started)
    assert threading.active_count() == 1
loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=total, multiprocessing_context="fork")
print([[in_worker, total()] for in_worker in loader] == [[1 << 22] * 2] * 4)
"""
    assert run("-c", code).splitlines()[-1] == "True"
