import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import fed, seeded
from torch_confmat import ConfusionMatrix, EntityConfusionMetrics

PREFIXES = {"IOB1": "BI", "IOB2": "BI", "IOE2": "IE", "IOBES": "BIES", "BILOU": "BILU"}
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", PREFIXES)
@pytest.mark.parametrize("strict", [False, True])
@settings(seeded, max_examples=25)
@given(seed=st.integers(0, 10**6), length=st.integers(1, 12))
def test_ill_formed_sequences_score_as_in_seqeval(scheme, strict, seed, length):
    seqeval = pytest.importorskip("seqeval.metrics")
    tags = ["O", *(f"{prefix}-{kind}" for kind in ("A", "B-C") for prefix in PREFIXES[scheme])]
    random = np.random.default_rng(seed)
    target = random.integers(len(tags), size=(12, length))
    preds = np.where(random.random(target.shape) < 0.75, target, random.integers(len(tags), size=target.shape))
    counted = random.random(target.shape) < 0.8
    both = [EntityConfusionMetrics(tags, scheme=scheme, strict=strict, backend=name) for name in ("bincount", "auto")]
    result, compiled = (fed(metric, preds, np.where(counted, target, -100)).result() for metric in both)
    assert result == compiled

    options = {"mode": "strict", "scheme": getattr(pytest.importorskip("seqeval.scheme"), scheme)} if strict else {}
    # Seqeval's lenient reading knows BILOU only under the letters of IOBES.
    names = np.array(tags if strict else [{"L": "E", "U": "S"}.get(tag[0], tag[0]) + tag[1:] for tag in tags])
    named = [[names[row[keep]].tolist() for row, keep in zip(side, counted, strict=True)] for side in (target, preds)]
    for name in ("precision", "recall", "f1"):
        for average in ("micro", "macro"):
            theirs = getattr(seqeval, f"{name}_score")(*named, average=average, zero_division=0, **options)
            assert np.nan_to_num(result.score(name, average)) == pytest.approx(np.nan_to_num(theirs)), (name, average)


def test_each_kind_of_error(make, tmp_path):
    target = [[1, 2, 0, 3, 0, 1, 2, 0], [2, 0, 3, 0, 0, 0, 0, 0]]
    preds = [[1, 2, 0, 1, 0, 1, 0, 0], [2, 0, 0, 0, 0, 3, 4, 0]]
    result = make.count(
        make(dict(enumerate(TAGS)), kind=EntityConfusionMetrics), torch.eye(5)[torch.tensor(preds)], target
    )
    assert result.class_names == ("LOC", "PER", "(none)")
    assert result.counts.tolist() == [[0, 1, 1], [0, 2, 1], [1, 1, 0]]
    assert result.to_dict()["errors"] == {"wrong type": 1, "wrong boundary": 1, "missed": 1, "spurious": 1}
    loaded = ConfusionMatrix.load((result + result).save(tmp_path / "result.json"))
    assert loaded.score("f1") == 0.4
    assert "wrong boundary      2" in str(loaded)


def test_an_entity_spans_ignored_tokens_but_never_rows():
    metric = EntityConfusionMetrics(TAGS, group_by="site")
    metric.update(
        [[1, 0, 2], [2, 3, 2]], [[1, -100, 2], [2, 2, 2]], mask=[[True] * 3, [True, False, True]], groups=["a", "b"]
    )
    assert [each.counts[1, 1].item() for each in metric.result().by("site").values()] == [1, 1]
    assert metric.compute()["f1"].item() == 1


@pytest.mark.parametrize(
    ("tags", "options", "message"),
    [
        (["O", "B-PER", "E-PER"], {}, "'E-PER' is outside the scheme IOB2.*IOBES"),
        (["O", "PER"], {}, "outside the scheme"),
        (TAGS, {"scores": "accuracy"}, "no true negatives"),
        (TAGS, {"scores": "mcc"}, "no true negatives"),
        (TAGS, {"keep_samples": True}, "group_by='sample'"),
    ],
)
def test_what_is_refused_when_the_metric_is_made(tags, options, message):
    with pytest.raises(ValueError, match=message):
        EntityConfusionMetrics(tags, **options)


def test_a_bad_batch_changes_nothing():
    metric = EntityConfusionMetrics(TAGS)
    metric.update([[1]], [[1]])
    for batch, message in ((([[1, 0]], [[1, 9]]), "target holds 9"), (([1, 0], [1, 0]), "unflattened")):
        with pytest.raises(ValueError, match=message):
            metric.update(*batch)
    assert metric.result().total == 1
