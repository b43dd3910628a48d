"""A `state_dict` of version 1, as 193c3c9 wrote it."""

from typing import Any

import numpy as np

from torch_confmat._common.layout import FIRST_CELL


def keep_mistakes(slots: np.ndarray, sums: np.ndarray, listed: int, settings: Any) -> int:
    """Infers `keep_mistakes`, which was not stored. A list that lacks some of the errors was full."""
    cells = slots - FIRST_CELL
    errors = sums[(cells >= 0) & (cells % (settings.layout.side + 1) != 0)]
    whole = listed >= (len(errors) if settings.weighted else errors.sum())
    return max(listed, settings.keep_mistakes) if whole else listed
