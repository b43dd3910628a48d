"""What earlier releases stored, and the scores that it should give."""

import numpy as np

from tests.support import archive

LATER = "95ec0bf", "487d6c1"
RELEASES = {name: archive(name) for name in ("fd66fb7", *LATER)}
STORED = RELEASES["fd66fb7"]


def calibration_error(confidence, hit, weight=1.0):
    gaps = np.bincount((confidence * 15).astype(int).ravel(), (weight * (hit - confidence)).ravel())
    return np.abs(gaps).sum() / np.broadcast_to(weight, hit.shape).sum()
