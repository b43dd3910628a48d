"""Student's t distribution, for any number of degrees of freedom from 1 up."""

import functools
import math
import sys
from statistics import NormalDist

import numpy as np

_AS_GOOD_AS_NORMAL = 10**6
SMALLEST_P = sys.float_info.min  # a p-value that underflows is still not 0


@functools.cache
def _nodes() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(128)
    return (nodes + 1) / 2, weights / 2


def p_value(t: float, df: float = math.inf) -> float:
    """Two-sided. With t = sqrt(df) * tan(angle), the density is a power of the cosine."""
    if df >= _AS_GOOD_AS_NORMAL:
        return max(SMALLEST_P, math.erfc(abs(t) / math.sqrt(2)))
    nodes, weights = _nodes()
    start = math.atan(abs(t) / math.sqrt(df))
    length = min(math.pi / 2 - start, 12 / math.sqrt(df))  # beyond that the density is negligible
    area = length * weights @ np.cos(start + length * nodes) ** (df - 1)
    scale = 2 * math.exp(math.lgamma((df + 1) / 2) - math.lgamma(df / 2)) / math.sqrt(math.pi)
    return float(np.clip(scale * area, SMALLEST_P, 1))


@functools.lru_cache(maxsize=1024)
def critical(level: float, df: float = math.inf) -> float:
    """The t whose p-value is 1 - level."""
    low = NormalDist().inv_cdf((1 + level) / 2)
    if df >= _AS_GOOD_AS_NORMAL:
        return low
    high = math.tan(math.pi * level / 2)  # that of one degree of freedom
    for _ in range(50):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if p_value(middle, df) > 1 - level else (low, middle)
    return high
