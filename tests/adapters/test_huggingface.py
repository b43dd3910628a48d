"""A real Trainer around a model whose logits are its inputs."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from tests.support import expected, noisy_labels, on_ranks
from torch_confmat import ConfusionMetrics
from torch_confmat.huggingface import compute_metrics

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

PRED, TARGET = noisy_labels(25 * 6, 4)
# Four tokens and four classes make a shape that would fit either class axis.
LENGTHS = [4, 4, 4, 4, *np.random.default_rng(0).integers(1, 7, 21)]
TOKENS = np.concatenate([np.arange(6 * row + 1, 6 * row + length) for row, length in enumerate(LENGTHS)])
MODES = {"whole": {}, "by batch": {"batch_eval_metrics": True}, "lists": {"eval_do_concat_batches": False}}


class Echo(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, input_ids, labels):
        return {"loss": self.scale, "logits": torch.eye(4)[input_ids] * self.scale, "hidden": input_ids}


def collate(rows):
    if np.ndim(rows[0]["labels"]) == 0:
        return torch.utils.data.default_collate(rows)
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        key: pad([torch.tensor(row[key]) for row in rows], True, fill)
        for key, fill in (("input_ids", 0), ("labels", -100))
    }


def main(folder):
    rows = [{"input_ids": PRED[row], "labels": TARGET[row]} for row in range(25)]
    tokens = [
        {"input_ids": PRED[6 * row :][:length], "labels": [-100, *TARGET[6 * row :][1:length]]}
        for row, length in enumerate(LENGTHS)
    ]
    out = {}
    for mode, options in MODES.items():
        arguments = transformers.TrainingArguments(
            str(folder), per_device_eval_batch_size=4, use_cpu=True, report_to=[], disable_tqdm=True, **options
        )
        score = compute_metrics(ConfusionMetrics(4))
        trainer = transformers.Trainer(Echo(), arguments, collate, compute_metrics=score)
        for name, data in (("rows", rows), ("tokens", tokens)):
            out[mode, name] = trainer.evaluate(data)["eval_f1"], score.result.counts.tolist()
    return out | {"processes": arguments.world_size}


@pytest.fixture(scope="module", params=[1, 2])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    return [main(folder)] if request.param == 1 else on_ranks(2, __name__, folder)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "counted"), [("rows", np.arange(25)), ("tokens", TOKENS)])
def test_each_sample_is_counted_once(ranks, mode, name, counted):
    target, pred = TARGET[counted], PRED[counted]
    for out in ranks:
        assert out["processes"] == len(ranks)
        assert out[mode, name] == (
            pytest.approx(metrics.f1_score(target, pred, average="macro")),
            expected(target, pred, 4),
        )


def test_a_failed_evaluation_leaves_nothing_for_the_next():
    score, batch = compute_metrics(ConfusionMetrics(2)), transformers.EvalPrediction
    score(batch(np.array([0]), np.array([1])), compute_result=False)
    with pytest.raises(ValueError, match="target holds 5"):
        score(batch(np.array([0]), np.array([5])), compute_result=False)
    assert score(batch(np.array([1]), np.array([1])))["accuracy"] == 1
