"""Installs a built wheel and the git URL outside the checkout, with and without extras, and runs the README's code.

The argument is the requirement for torch. The git URL installs the last commit.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GIT_URL = f"git+{ROOT.as_uri()}".replace("://", "://localhost")  # pip 23 refuses `name @ URL` without a host
BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
EXAMPLE = "".join(block for block in BLOCKS if "lightning" not in block)
CHECK = """
import importlib.resources, importlib.util, sys, torch_confmat
assert torch_confmat.__file__.startswith(sys.prefix)
assert (importlib.resources.files("torch_confmat") / "py.typed").is_file()
assert "numba" not in sys.modules  # a short script never waits for it
assert bool(importlib.util.find_spec("numba")) == {extras}
assert "function matrixPanel" in result.to_html("report.html").read_text(encoding="utf-8")
try:
    result.plot()
except ImportError as error:
    assert not {extras} and "pip install" in str(error)
else:
    assert {extras}
"""

with tempfile.TemporaryDirectory() as folder:

    def run(*command: object) -> None:
        subprocess.run([str(word) for word in command], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    [wheel] = Path(folder).glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    python = Path(folder) / "venv" / "bin" / "python"
    run(python, "-m", "pip", "install", sys.argv[1])
    for extras in ("", "[fast,plot,pandas,lightning]"):
        for source in (wheel.as_uri(), GIT_URL):
            run(python, "-m", "pip", "install", sys.argv[1], f"torch_confmat{extras} @ {source}")
            run(python, "-c", EXAMPLE + CHECK.format(extras=bool(extras)))
            run(python, "-m", "pip", "uninstall", "--yes", "torch_confmat")
            print(f"ok: torch_confmat{extras} from {source}", flush=True)
