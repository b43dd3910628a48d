"""Student's t distribution."""

import math
import sys
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

SMALLEST_P = sys.float_info.min  # a p-value that underflows is still not 0


def p_value(t: Any, df: Any = math.inf) -> Any:
    """Two-sided, of numbers or of arrays."""

    found = np.clip(2 * stdtr(np.minimum(df, 1e9), -np.abs(t)), SMALLEST_P, 1)
    return found if found.ndim else float(found)


def critical(level: float, df: float = math.inf) -> float:
    """The t whose p-value is 1 - level."""
    if df >= 1e9:
        return NormalDist().inv_cdf((1 + level) / 2)

    return -float(stdtrit(df, (1 - level) / 2))
