"""Collections and batches drawn from a seed. They leave out the numbers that docs/fuse.md lists as different."""

import random

import torch
from torchmetrics import MetricCollection, classification
from torchmetrics.wrappers import ClasswiseWrapper

RATIOS = ["Accuracy", "Precision", "Recall", "F1Score", "FBetaScore", "Specificity", "NegativePredictiveValue"]
RATIOS += ["JaccardIndex", "HammingDistance"]
AREAS = ["AUROC", "AveragePrecision"]
OTHERS = ["MatthewsCorrCoef", "CohenKappa", "CalibrationError", "ExactMatch", "ConfusionMatrix"]


class Case:
    def __init__(self, seed):
        self.choice, self.generator = random.Random(seed).choice, torch.Generator().manual_seed(seed)
        self.task = self.choice(["binary", "multiclass", "multilabel"])
        self.size = self.choice([2, 3, 5])
        self.form = self.choice(["labels", "probabilities", "logits"])
        self.ignore_index = self.choice([None, None, -100, 255, *[1] * (self.task == "multiclass" and self.size > 2)])
        self.positions = self.choice([(), (), (3,), (2, 2)])
        self.complete = self.choice([True, False])  # whether every class is a target, and every label both ways
        self.dtype = self.choice([torch.float32, torch.float32, torch.float64])

    @property
    def from_logits(self):
        return {"labels": None, "logits": True}.get(self.form, False)

    def member(self):
        """None where the draw does not exist, or is a listed difference."""
        choice, task = self.choice, self.task
        name = choice(RATIOS * 2 + AREAS * 2 + OTHERS)
        if not hasattr(classification, task.capitalize() + name) or (
            self.form == "labels" and name in (*AREAS, "CalibrationError")
        ):
            return None
        arguments = {"task": task, "ignore_index": self.ignore_index}
        arguments |= {"multiclass": {"num_classes": self.size}, "multilabel": {"num_labels": self.size}}.get(task, {})
        if task != "multiclass" and name not in (*AREAS, "CalibrationError"):
            arguments["threshold"] = choice([0.5, 0.5, 0.3, 0.7])
        if task != "binary" and name in RATIOS + AREAS:
            micro = ["micro"] * (name in RATIOS or task == "multilabel")
            arguments["average"] = choice(["macro", "weighted", "none", None, *micro])
        if name in ("Precision", "Recall", "F1Score", "FBetaScore", "JaccardIndex"):
            arguments["zero_division"] = choice([0, 1])
        arguments |= {
            "FBetaScore": {"beta": choice([0.5, 2.0])},
            "CohenKappa": {"weights": choice([None, "linear", "quadratic"])},
            "ConfusionMatrix": {"normalize": choice([None, "true", "pred", "all"])},
            "Accuracy": {
                "top_k": choice([1, 2]) if task == "multiclass" and self.form != "labels" and not self.positions else 1
            },
        }.get(name, {})
        averaged = arguments.get("average") in ("macro", "weighted")
        if averaged and name in AREAS and not (self.complete and self.ignore_index != 1):
            return None
        if arguments.get("average") == "macro" and self.ignore_index == 1 and name != "JaccardIndex":
            return None
        if name == "ExactMatch" and task == "multilabel" and self.ignore_index and not EXACT_MATCH_IGNORES:
            return None
        metric = getattr(classification, name)(**arguments)
        by_class = "average" in arguments and arguments["average"] in (None, "none")
        return (
            ClasswiseWrapper(metric, prefix=choice([None, f"{name}/"]))
            if by_class and choice([True, False])
            else metric
        )

    def collection(self):
        members = [each for _ in range(self.choice(range(2, 9))) if (each := self.member()) is not None]
        named = {f"m{index}": each for index, each in enumerate(members) if not isinstance(each, ClasswiseWrapper)}
        wrappers = [each for each in members if isinstance(each, ClasswiseWrapper)]
        named |= {"wrapped": wrappers[0]} if wrappers else {}
        return named and MetricCollection(named, prefix=self.choice([None, "val_"]), compute_groups=False)

    def collection_that_is_not_empty(self):
        return self.collection() or self.collection_that_is_not_empty()

    def batch(self):
        rows, size, generator = 24 if self.complete else self.choice([2, 3, 9]), self.size, self.generator
        shape = (rows, *[size] * (self.task == "multilabel"), *self.positions)
        classes = size if self.task == "multiclass" else 2
        target = torch.randint(classes - (not self.complete and self.choice([0, 1])), shape, generator=generator)
        if self.ignore_index is not None:
            target[1:][torch.rand(shape, generator=generator)[1:] < 0.15] = self.ignore_index
        target[0] *= target[0] != self.ignore_index
        if self.complete:
            target[:classes] = torch.arange(classes).view(-1, *[1] * (target.ndim - 1))
        if self.form == "labels":
            return torch.randint(classes, shape, generator=generator), target
        shape = (rows, size, *self.positions) if self.task == "multiclass" else shape
        logits = torch.randn(shape, generator=generator, dtype=self.dtype)
        logits[0] -= logits[0].max() + torch.rand(
            (), generator=generator
        )  # so that torchmetrics takes every batch for logits
        if self.form == "logits":
            return logits, target
        return logits.softmax(1) if self.task == "multiclass" else logits.sigmoid(), target


# Older releases take a row for wrong if any of its labels is ignored.
EXACT_MATCH_IGNORES = bool(
    classification.MultilabelExactMatch(2, ignore_index=9)(torch.tensor([[1, 0]]), torch.tensor([[1, 9]]))
)


def assert_same(ours, theirs, case):
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        # torchmetrics gives a degenerate MCC as an integer, and an undefined AUROC in the dtype of preds. A
        # ClasswiseWrapper hands that dtype on to the other classes.
        degenerate = (value.ndim == 0 and not value.is_floating_point()) or (
            value.dtype == torch.float64 and ("auroc_" in key or not value.all())
        )
        value = value.float() if degenerate and ours[key].dtype == torch.float32 else value
        torch.testing.assert_close(
            ours[key],
            value,
            equal_nan=True,
            atol=2e-5,
            rtol=0,
            msg=lambda text, key=key: f"{key}: {text}\n{vars(case)}",
        )
