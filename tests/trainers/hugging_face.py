"""A real Hugging Face Trainer whose model's predictions are known in advance."""

import numpy as np
import pytest
import torch

from tests.support import noisy_labels

transformers = pytest.importorskip("transformers")
PRED, TARGET = noisy_labels(25 * 6, 4)
MODES = {"whole": {}, "by batch": {"batch_eval_metrics": True}, "lists": {"eval_do_concat_batches": False}}


class Echo(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, input_ids, labels):
        logits = input_ids if input_ids.is_floating_point() else torch.eye(4)[input_ids]
        return {"loss": 0 * self.scale, "logits": logits * self.scale, "hidden": input_ids}


def collate(rows):
    if np.ndim(rows[0]["labels"]) == 0:
        return torch.utils.data.default_collate(rows)
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        key: pad([torch.tensor(row[key]) for row in rows], True, fill)
        for key, fill in (("input_ids", 0), ("labels", -100))
    }


def trainer_of(folder, score, data=(), **options):
    options = {"per_device_eval_batch_size": 4, "use_cpu": True, "report_to": [], "disable_tqdm": True} | options
    arguments = transformers.TrainingArguments(str(folder), **options)
    return transformers.Trainer(Echo(), arguments, collate, *data, compute_metrics=score)


def rows_of(preds, target):
    return [{"input_ids": each, "labels": label} for each, label in zip(preds, target, strict=True)]
