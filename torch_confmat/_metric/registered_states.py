"""What torchmetrics' collections and wrappers see of a metric's state.

The counts are written in place, and are not registered with `add_state`. docs/architecture.md says why.
"""

from typing import Any

# `MetricCollection` makes metrics share one state if their registered states are ever equal, whatever their settings.
# So each metric registers a NaN, which equals nothing.
MARKER = "never_equal"
# A `ClasswiseWrapper` asks whether each attribute that it sets is a state of its metric: these when made or copied.
_SET_BY_CLASSWISE_WRAPPER = ("labels", "_update_signature")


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
