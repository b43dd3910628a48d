"""What fd66fb7 and later releases stored opens whole, and goes on counting. scikit-learn gives the expected values."""

import io
import json
import pickle

import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics

from tests.fixtures.fd66fb7 import cases
from tests.fixtures.fd66fb7.cases import HOT, IDS, SCORES, SITES, TARGET, WEIGHT
from tests.fixtures.version_3 import CASES
from tests.migrations.stored import LATER, RELEASES, STORED, calibration_error
from tests.support import archive, expected
from torch_confmat import ConfusionMatrix, evaluate

SHARES = special.softmax(SCORES.astype(float), 1)
NORTH = SITES == "north"
each_case = pytest.mark.parametrize(
    ("release", "name"),
    [*(("fd66fb7", name) for name in cases.CASES), *((each, name) for each in LATER for name in CASES)],
)
pytestmark = pytest.mark.filterwarnings("ignore:There were too many scores")


def check_multiclass(result, times):
    assert result.counts.tolist() == (times * np.array(expected(TARGET, SCORES.argmax(1), 3))).tolist()
    assert result.score("top2_accuracy") == pytest.approx(metrics.top_k_accuracy_score(TARGET, SCORES, k=2))
    assert result.score("auroc") == pytest.approx(metrics.roc_auc_score(HOT, SHARES))
    assert result.score("ece") == pytest.approx(calibration_error(SHARES.max(1), SCORES.argmax(1) == TARGET), abs=1e-6)
    north = result.by("site")["north"]
    assert north.score("accuracy") == pytest.approx(np.mean((SCORES.argmax(1) == TARGET)[NORTH]))


def check_multiclass_samples(result, times):
    check_multiclass(result, times)
    margins = SCORES.max(1) - SCORES[range(24), TARGET]
    wrong = [IDS[row] for row in np.argsort(-margins)[: np.count_nonzero(margins)] for _ in range(times)]
    assert [each.id for each in result.mistakes()] == wrong
    north = result.by("site")["north"]
    assert north.score("auroc") == pytest.approx(metrics.roc_auc_score(HOT[NORTH], SHARES[NORTH]))
    assert north.score("top2_accuracy") == pytest.approx(
        metrics.top_k_accuracy_score(TARGET[NORTH], SCORES[NORTH], k=2)
    )
    assert (result.class_names, list(result.by("sample"))) == (("dog", "cat", "猫"), IDS)


def check_binary(result, times):
    truth, chance = HOT[:, 0], special.expit(SCORES[:, 0].astype(float))
    assert result.counts.tolist() == expected(truth, chance > 0.6, 2, times * WEIGHT)
    assert result.score("auroc") == pytest.approx(metrics.roc_auc_score(truth, chance, sample_weight=WEIGHT))
    assert result.score("ece") == pytest.approx(calibration_error(chance, truth, WEIGHT), abs=1e-6)
    north = result.at_threshold(0.3).by("site")["north"]
    assert north.counts.tolist() == expected(truth[NORTH], chance[NORTH] > 0.3, 2, times * WEIGHT[NORTH])


def check_multilabel(result, times):
    assert result.counts.tolist() == (times * metrics.multilabel_confusion_matrix(HOT, SCORES > 0)).tolist()
    assert result.score("exact_match") == pytest.approx(metrics.accuracy_score(HOT, SCORES > 0))
    assert result.score("average_precision") == pytest.approx(metrics.average_precision_score(HOT, SCORES))
    assert len(result.mistakes()) == times * np.count_nonzero((SCORES > 0) != HOT)


def check_buckets(result, times):
    assert result.counts.tolist() == (times * np.array(expected(HOT[:, 0], SCORES[:, 0] > 0, 2))).tolist()
    assert result.score("auroc") == pytest.approx(metrics.roc_auc_score(HOT[:, 0], SCORES[:, 0]))


def check_entities(result, times):
    assert result.counts.tolist() == (times * np.array([[1, 1, 0], [0, 1, 2], [1, 1, 0]])).tolist()
    assert result.to_dict()["errors"] == dict.fromkeys(["wrong type", "wrong boundary", "missed", "spurious"], times)
    assert len(result.by("sample")) == 2 * times


def check_losses(result, times):
    assert result.score("log_loss") == pytest.approx(metrics.log_loss(TARGET, SHARES))
    assert result.score("brier") == pytest.approx(((SHARES - HOT) ** 2).sum(1).mean())
    assert result.by("site")["north"].score("log_loss") == pytest.approx(metrics.log_loss(TARGET[NORTH], SHARES[NORTH]))
    if times == 1:
        assert result.score("errors") == np.count_nonzero(SCORES.argmax(1) != TARGET)


def check_first_is_positive(result, times):
    assert result.class_names == ("well", "ill")
    assert result.counts.tolist() == (times * np.array(expected(HOT[:, 0], SCORES[:, 0] > 0, 2))).tolist()


CHECKS = {
    "losses": check_losses,
    "first_is_positive": check_first_is_positive,
    "multiclass": check_multiclass_samples,
    "binary": check_binary,
    "multilabel": check_multilabel,
    "no_samples": check_multiclass,
    "buckets": check_buckets,
    "entities": check_entities,
}


@each_case
def test_saved_and_pickled_results(release, name, tmp_path):
    kind, settings, batch = CASES[name]
    (metric := kind(**settings)).update(**batch)
    saved = ConfusionMatrix.load(RELEASES[release].extract(f"{name}.result.json", tmp_path))
    assert saved == pickle.loads(RELEASES[release].read(f"{name}.result.pickle"))
    assert saved == ConfusionMatrix.load(saved.save(tmp_path / "again.json"))
    CHECKS[name](saved, 1)
    CHECKS[name](saved + metric.result(), 2)


@each_case
def test_state_dicts_and_pickled_metrics(release, name):
    kind, settings, batch = CASES[name]
    loaded = kind(**settings)
    loaded.load_state_dict(torch.load(io.BytesIO(RELEASES[release].read(f"{name}.state.pt")), weights_only=True))
    for metric in (loaded, pickle.loads(RELEASES[release].read(f"{name}.metric.pickle"))):
        CHECKS[name](metric.result(), 1)
        metric.update(**batch)
        CHECKS[name](metric.result(), 2)


@pytest.mark.parametrize("release", RELEASES)
def test_pickled_answers(release):
    answers = pickle.loads(RELEASES[release].read("answers.pickle"))
    north = answers["groups"]["north"]
    assert north.counts.tolist() == expected(TARGET[NORTH], SCORES[NORTH].argmax(1), 3)
    assert north.score("auroc") == pytest.approx(metrics.roc_auc_score(HOT[NORTH], SHARES[NORTH]))
    assert answers["worst"][0].size == 12
    assert [type(each).__name__ for each in answers["curves"]] == [
        "RocCurve",
        "PrecisionRecallCurve",
        "CalibrationCurve",
    ]
    assert answers["test"].p_value == answers["comparison"].test.p_value == 1
    assert "mcnemar" in repr(answers["test"])
    if release in LATER:
        wrong = np.flatnonzero(SCORES.argmax(1) != TARGET)
        assert sorted(each.id for each in answers["mistakes"]) == [IDS[row] for row in wrong]
        assert sum(each.count for each in answers["confusions"]) == len(wrong)


@pytest.mark.slow
def test_a_checkpoint_with_best_and_a_threshold_and_its_runs_folder(tmp_path):
    from tests.fixtures.fd66fb7 import run
    from tests.trainers.echo import trainer

    STORED.extractall(tmp_path, [name for name in STORED.namelist() if name.startswith(("run/", "mid_epoch"))])
    truth, logits = HOT[:, 0], SCORES[:, 0]
    best_f1 = max(metrics.f1_score(truth, logits >= cut) for cut in logits)
    by_epoch = [metrics.f1_score(truth, logits + epoch > 0) for epoch in range(4)]

    tested = run.callback(None)
    with pytest.raises(ValueError, match="No threshold has been tuned"):  # its weights are newer than its threshold
        trainer(tested).test(run.module(), run.loader(), ckpt_path=tmp_path / "mid_epoch.ckpt", verbose=False)
    tuned = [row["threshold"] for row in tested.history if row["stage"] == "val"][-1]
    assert metrics.f1_score(truth, 1 / (1 + np.exp(-logits - 1)) > tuned) == pytest.approx(best_f1)
    assert tested.results["val_best"].score("f1") == pytest.approx(max(by_epoch[:2]))

    resumed = run.callback(tmp_path / "run")
    with pytest.warns(UserWarning, match="is now in"):
        trainer(resumed, max_epochs=4).fit(
            run.module(), run.loader(), run.loader(), ckpt_path=tmp_path / "mid_epoch.ckpt"
        )
    assert [row["f1"] for row in resumed.history if row["stage"] == "val"] == pytest.approx(by_epoch)
    saved = [ConfusionMatrix.load(path) for path in sorted(tmp_path.glob("run/results/*_val_*"))]
    assert [each.score("f1") for each in saved] == pytest.approx(by_epoch)


@pytest.mark.parametrize("release", [*LATER, "578b905"])
@pytest.mark.slow
def test_checkpoints_with_fingerprints_and_their_runs_folder(release, tmp_path):
    from tests.fixtures.fd66fb7 import run
    from tests.trainers.echo import Drifting, trainer

    archive(release).extractall(tmp_path)
    truth, logits = HOT[:, 0], SCORES[:, 0]
    by_epoch = [metrics.f1_score(truth, logits + 3 + 2 * epoch > 0) for epoch in range(4)]

    tested = run.callback(tmp_path / "run")
    trainer(tested).test(Drifting(), run.loader(), ckpt_path=tmp_path / "validated.ckpt", verbose=False)
    assert tested.results["test"].score("f1") == pytest.approx(
        max(metrics.f1_score(truth, logits >= cut) for cut in logits)
    )
    assert tested.history[-1].items() >= {"stage": "test", "epoch": 1, "step": 4}.items()

    resumed = run.callback(tmp_path / "run")
    with pytest.warns(UserWarning, match="is now in"):
        trainer(resumed, max_epochs=4).fit(
            Drifting(), run.loader(), run.loader(), ckpt_path=tmp_path / "mid_epoch.ckpt"
        )
    assert [row["f1"] for row in resumed.history if row["stage"] == "val"] == pytest.approx(by_epoch)
    saved = [ConfusionMatrix.load(path) for path in sorted(tmp_path.glob("run/results/*_val_*"))]
    assert [each.score("f1") for each in saved] == pytest.approx(by_epoch)


def test_a_pickled_key_wrapper_and_table_of_runs():
    kept = pickle.loads(RELEASES["487d6c1"].read("logged.pickle"))
    recalls = metrics.recall_score(TARGET, SCORES.argmax(1), average=None)
    assert kept["key"].compute().item() == kept["metric"]["recall_per_class/1"].compute().item() == recalls[1]
    assert [each.item() for each in kept["wrapper"].compute().values()] == pytest.approx(recalls.tolist())
    assert "0.925" in str(kept["runs"])  # the mean of 18 and 19 in 20


@pytest.mark.parametrize("release", ["487d6c1", "578b905"])
@pytest.mark.slow
def test_a_pickled_callback_goes_on(release):
    from tests.trainers.echo import Echo, loader, trainer, truth

    callback = pickle.loads(archive(release).read("callback.pickle"))
    assert callback.results["val_best"].counts.tolist() == truth(13)
    trainer(callback).fit(Echo(), loader(9), loader(7))
    assert callback.results["val"].counts.tolist() == truth(7)


def test_a_state_dict_keeps_its_sizes_for_sharded_checkpoints():
    kind, settings, _ = CASES["first_is_positive"]
    (metric := kind(**settings)).persistent(True)
    stored = torch.load(io.BytesIO(RELEASES["487d6c1"].read("first_is_positive.state.pt")), weights_only=True)
    assert {key: each.shape for key, each in metric.state_dict().items()} == {
        key: each.shape for key, each in stored.items()
    }


def test_a_multilabel_result_that_was_asked_for_top1_accuracy(tmp_path):
    path = evaluate(preds=SCORES > 0, target=HOT, task="multilabel", scores={"top1_accuracy": "accuracy"}).save(
        tmp_path / "r.json"
    )
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document | {"scores": {"top1_accuracy": "top1_accuracy"}}))
    assert ConfusionMatrix.load(path).score("accuracy") == np.mean((SCORES > 0) == HOT)
