"""What a metric does by itself inside a Lightning step, and how it is logged there as one object."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torchmetrics import Metric

from torch_confmat._common.devices import send
from torch_confmat._common.torch_internals import eager
from torch_confmat._inputs.batch import Batch
from torch_confmat._metric.torchmetrics_overrides import LOOK, Lifecycle
from torch_confmat._steps import lightning_internals as internals
from torch_confmat._steps.trainer_link import TrainerLink, warn_once


class InLightning(Lifecycle):
    def _enter_step(self) -> internals.Step | None:
        """The Trainer is looked for at an epoch's first batch. Without one, nothing more is done until the next."""
        link: Any = None if self._link is LOOK else self._link
        step: Any = link and link.step()
        if step is None:
            link = self._link = TrainerLink.find() or link
            step = link and link.step()
        if link is not None:
            link.training = step is not None and step.training
        if step is None:
            return None
        if link.ranks.size > 1 and self.sync_on_compute and not self.distributed_available_fn():
            raise RuntimeError(
                f"The Trainer runs {link.ranks.size} processes without torch.distributed, as on XLA, so each would "
                "score only its own share. Pass dist_sync_fn and distributed_available_fn, or sync_on_compute=False."
            )
        if link.loader_index not in (None, step.loader_index):
            self._start_loader(link.trainer)
        link.loader_index = step.loader_index
        return step

    def _without_padding(self, step: internals.Step, batch: Batch) -> Batch:
        target = batch.target
        real = self._link.real_rows(step, len(target), self.sync_on_compute) if self._settings.drop_padding else None
        if real is None:
            return batch
        real = send(real, target.device).view(-1, *[1] * (target.ndim - 1)).expand(target.shape)
        return batch._replace(mask=real if batch.mask is None else real & batch.mask)

    def _refuse_rounded_weights(self, weight: Tensor) -> None:
        if weight.dtype in (torch.float16, torch.bfloat16) and self._link.trainer.precision.endswith("16-true"):
            raise ValueError(
                f"precision={self._link.trainer.precision!r} casts the whole batch, so `weight` has been rounded to "
                "about three digits. Look the weights up in the step, by id, or use mixed precision. To count the "
                "rounded ones, pass weight.float()."
            )

    def _start_loader(self, trainer: Any) -> None:
        """Lightning gives each loader keys of its own, but does not reset a metric between them."""
        logged = internals.metrics_logged_by_loader(trainer)
        if any(part is self or getattr(part, "owner", None) is self for each in logged for part in each.modules()):
            self.__dict__["_of_loader"] = self._empty_copy()

    def _compute_for_log(self, loader_index: int | None) -> Any:
        """All keys share one `compute`. Lightning reads them together on every rank, and then resets the metric."""
        moment = loader_index, self._update_count
        if self._logged is None or self._logged[0] != moment:
            self.__dict__["_logged"] = moment, self.compute()
        return self._logged[1]

    @eager
    def items(self) -> list[tuple[str, Metric]]:
        """Each key of `compute` with a metric for that score alone, which is what `LightningModule.log_dict` takes.

        In a class's key, characters that the Trainer's loggers would reject are replaced.

        >>> from torch_confmat import ConfusionMetrics
        >>> [key for key, score in ConfusionMetrics(3, scores=["accuracy", "f1"], prefix="val_").items()]
        ['val_accuracy', 'val_f1']
        """
        trainer, scores, settings = self._trainer(), self._key_metrics(), self._settings
        keys = list(scores)
        if any(each.index is not None for each in scores.values()):
            from torch_confmat._steps import log_keys

            labels = log_keys.class_keys(settings.empty.all_names(), trainer.loggers if trainer else ())
            keys = [
                each.score if each.index is None else f"{each.score}/{labels[each.index]}" for each in scores.values()
            ]
        items: list[tuple[str, Metric]] = list(zip(map(settings.full_key, keys), scores.values(), strict=True))
        # Lightning keeps the metric itself, and logging one key again would cost it ten times an update.
        logged = internals.logged_for_the_epoch(trainer) if trainer else {}
        return [(key, score) for key, score in items if logged.get(key) is not score]

    @eager
    def __getitem__(self, key: Any) -> Any:
        """A metric for one key of `compute`, with or without its prefix, as in `self.log("f1", metric["f1"])`."""
        if not isinstance(key, str):
            return super().__getitem__(key)
        scores, settings = self._key_metrics(), self._settings
        bare = key if key in scores else key.removeprefix(settings.prefix).removesuffix(settings.postfix)
        if bare not in scores:
            known = ", ".join(list(scores)[:20])
            raise KeyError(f"This metric has no key {key!r}. It has {known}; for another score, add it to scores=.")
        return scores[bare]

    def _trainer(self) -> Any:
        trainer = self._link.trainer if isinstance(self._link, TrainerLink) else None
        return trainer if trainer and trainer.state.status == "running" else internals.running_trainer()

    def _key_metrics(self) -> dict[str, "OneKey"]:
        """Made on first use. Lightning takes only metrics that are submodules, so it is told to look again."""
        if self._by_key is None:
            settings, scores = self._settings, dict[str, OneKey]()
            for key, name in settings.names.items():
                each = range(settings.num_classes) if name.per_class(settings.layout.kind) else None
                places = {key: None} if each is None else settings.empty.keyed_by_class(key, each)
                scores |= {full: OneKey(self, key, full, index) for full, index in places.items()}
            self.keyed_scores = torch.nn.ModuleList(scores.values())
            self.__dict__["_by_key"] = scores
            if trainer := self._trainer():
                internals.find_metrics_again(trainer)
        return self._by_key


class OneKey(Metric):
    """One key of another metric, its `owner`. It holds no state."""

    if TYPE_CHECKING:
        owner: InLightning

    def __init__(self, owner: InLightning, score: str, key: str, index: int | None) -> None:
        super().__init__()
        del self.compute  # the base class's, which caches and syncs
        self.__dict__["owner"] = owner  # not as a submodule, which would make a circle
        self.score, self.key, self.index = score, key, index

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        del self.compute

    def _pick(self, scores: Any) -> Tensor:
        if isinstance(scores, Tensor):
            return scores if self.index is None else scores[self.index]
        return scores[self.owner._settings.full_key(self.key)]

    @property
    def _forward_cache(self) -> Any:
        """What Lightning logs for a step."""
        scores = self.owner._forward_cache
        return None if scores is None else self._pick(scores)

    @_forward_cache.setter
    def _forward_cache(self, value: None) -> None:
        """The base class clears it."""

    def update(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"metric[{self.key!r}] only reads a score. Give the batch to the metric itself.")

    def forward(self, *args: Any, **kwargs: Any) -> None:
        self.update()

    @eager
    def compute(self) -> Tensor:
        entry = internals.entry_being_read()
        return self._pick(self.owner.compute() if entry is None else self.owner._compute_for_log(entry.loader_index))

    def reset(self) -> None:
        owner, entry = self.owner, internals.entry_being_read()
        if entry and not entry.on_epoch and owner.update_count and owner._forward_cache is None:
            warn_once(
                owner._trainer(),
                "The scores were logged only on_step, but update gives none for a step, so nothing was logged. Call "
                "metric(preds, target), or log with on_step=False, on_epoch=True.",
            )
        if owner.update_count or owner._logged:  # once for all keys
            owner.reset()

    def _apply(self, *args: Any, **kwargs: Any) -> "OneKey":
        return self

    def to(self, *args: Any, **kwargs: Any) -> "OneKey":
        """Lightning calls this at every step."""
        return self
