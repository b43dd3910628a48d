"""What torchmetrics' collections and wrappers see of a metric's state.

The counts are written in place, and are not registered with `add_state`. docs/architecture.md says why.
"""

from typing import Any

import torch
from torch import Tensor

# `MetricCollection` makes metrics share one state if their registered states are ever equal, whatever their settings.
# So each metric registers a NaN, which equals nothing.
MARKER = "never_equal"
# A `ClasswiseWrapper` asks whether each attribute that it sets is a state of its metric: these when made or copied.
_SET_BY_CLASSWISE_WRAPPER = ("labels", "_update_signature")


def new_marker() -> Tensor:
    """It stays on the CPU, so that neither a move nor `to_empty` can change it."""
    marker = torch.tensor(float("nan"), device="cpu")
    vars(marker)["is_marker"] = True  # which a copy keeps, and a move does not
    return marker


def would_share(own_marker: Tensor, assigned: Any) -> bool:
    """Judges a value that is assigned to the marker. A wrapper that moves or loads its metric's states does no harm."""
    is_anothers = getattr(assigned, "is_marker", False) and assigned is not own_marker
    return is_anothers or isinstance(assigned, list) or assigned.ndim > 0


class Defaults(dict[str, Any]):
    """A metric's `_defaults`, which notices a `ClasswiseWrapper`.

    That wrapper tells its metric nothing, and would take the keys of a dict of scores for the classes' values.
    """

    is_wrapped_classwise = False

    def __contains__(self, name: object) -> bool:
        self.is_wrapped_classwise |= name in _SET_BY_CLASSWISE_WRAPPER
        return super().__contains__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
