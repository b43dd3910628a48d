"""A metric's settings as its attributes. Each can be read, and an assignment takes effect or raises."""

import inspect
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from torchmetrics import Metric

from torch_confmat._metric.settings import Settings
from torch_confmat._scores.arguments import one_or_each

_FIELDS = {
    field.name: field.name for field in fields(Settings) if field.name not in ("task", "names_were_mapped", "from_user")
}
_FIELDS["num_labels"] = "num_classes"


class SettingAttributes(Metric):
    if TYPE_CHECKING:
        _settings: Settings
        num_classes: int
        class_names: tuple[str, ...] | None
        threshold: Any

    @property
    def higher_is_better(self) -> bool | None:  # type: ignore[override]
        """For a metric with a single score; None with several."""
        names = self._settings.names
        return next(iter(names.values())).higher_is_better if len(names) == 1 else None

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS or "_settings" not in self.__dict__:
            return super().__getattr__(name)
        value = getattr(self._settings, _FIELDS[name])
        return one_or_each(value) if name == "threshold" else dict(value) if isinstance(value, dict) else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _FIELDS or "_settings" not in self.__dict__ or isinstance(value, Metric):
            super().__setattr__(name, value)
            return
        ours = self._public_class()
        if name not in inspect.signature(ours).parameters:
            if ours is type(self):
                raise AttributeError(f"{ours.__name__} has no setting {name!r}, so assigning it would change nothing.")
            super().__setattr__(name, value)  # a subclass's own attribute
            return
        self._reconfigure(name, replace(self._settings, **{_FIELDS[name]: value}))

    def _public_class(self) -> type:
        """The one of the four metrics that this is, or derives from."""
        return next(kind for kind in type(self).__mro__ if kind.__module__.startswith("torch_confmat."))

    def _reconfigure(self, name: str, settings: Settings) -> None:
        raise NotImplementedError
