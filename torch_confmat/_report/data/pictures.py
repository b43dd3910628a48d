"""What `show` gives for the listed mistakes and the worst rows, as thumbnails and text."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torch_confmat._common.extras import require
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._scores.record import Record
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.samples import Samples

MAX_PICTURES = 600
MAX_BYTES = 2_000_000
MAX_CHARACTERS = 400
SIDE = 112
NOTHING_TO_SHOW = (
    "show has no ids to be called with. Give `ids`, and count with keep_mistakes=k or keep_samples=True, or for pixels "
    "and tokens with group_by='sample'."
)

Pictures = dict[str, dict[str, str]]  # by id: an "image" as a data URL, or a "text"


def nothing_to_show(record: Record) -> str:
    if record.asked.made_by == "metric":
        return record.why_left_out(Mistakes) or NOTHING_TO_SHOW
    keeping = "group_by='sample'" if record.wide_rows else "keep_samples=True"
    return f"show has no ids to be called with. {record.asked.how_to_keep(keeping, with_ids=True)}"


def has_ids(record: Record) -> bool:
    """Whether there is anything to call `show` with."""
    return record.groups_are_ids(SAMPLE) or Samples in record.parts or Mistakes in record.parts or record.total == 0


class Gallery:
    """Remembers its last pictures, since most of one epoch's mistakes are those of the epoch before."""

    def __init__(self, show: Callable[[Any], Any]) -> None:
        if not callable(show):
            raise TypeError(f"show must be a function from an id to a picture or a text, but is {show!r}.")
        self._show = show
        self._last: dict[Any, dict[str, str]] = {}

    def of(self, ids: Sequence[Any], wide: bool) -> Pictures:
        """Draws the first of these ids, as many as fit. A `wide` picture has room for an image and two masks."""
        found, failures, room = {}, [], MAX_BYTES
        for key in list(dict.fromkeys(ids))[:MAX_PICTURES]:
            try:
                found[key] = (
                    self._last[key] if key in self._last else _shown(self._show(key), 3 * SIDE if wide else SIDE)
                )
            except Exception as error:
                failures.append(f"{key!r} ({type(error).__name__}: {error})")
                continue
            if (room := room - sum(map(len, found[key].values()))) < 0:
                break
        if failures:
            warnings.warn(
                f"show gave no picture for {len(failures):,} of the samples, such as {failures[0]}.", stacklevel=2
            )
        self._last = found
        return {str(key): picture for key, picture in found.items() if picture}


def _shown(sample: Any, width: int) -> dict[str, str]:
    if sample is None:
        return {}
    if isinstance(sample, str):
        return {"text": sample if len(sample) <= MAX_CHARACTERS else f"{sample[: MAX_CHARACTERS - 1]}…"}
    images, operations = require("PIL.Image", "report"), require("PIL.ImageOps", "report")
    if isinstance(sample, images.Image) and sample.mode[0] not in "IF":
        image = operations.exif_transpose(sample).convert("RGBA")  # a copy, so the user's stays as it is
    else:
        image = images.fromarray(_bytes(sample)).convert("RGBA")
    image.thumbnail((width, SIDE))
    image.save(
        file := io.BytesIO(), "WEBP", lossless=image.height <= SIDE // 2 and image.width <= width // 2, quality=75
    )
    return {"image": f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"}


def _bytes(sample: Any) -> np.ndarray:
    """Converts to uint8 pixels, channels last. Values outside [0, 1] are stretched to fill it."""
    if isinstance(sample, torch.Tensor):
        sample = sample.detach().cpu().as_subclass(torch.Tensor)
        sample = sample.float() if sample.is_floating_point() else sample
    array = np.asarray(sample)
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim == 3 and len(array) <= 4 and (isinstance(sample, torch.Tensor) or array.shape[2] > 4):
        array = np.moveaxis(array, 0, -1)
    if array.dtype.kind not in "biuf" or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise TypeError(
            f"a {type(sample).__name__} of shape {array.shape} is no image of up to 4 channels, and no text"
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint8 and array.max() > 1:
        return array
    array = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    low, high = array.min(), array.max()
    if low < 0 or high > 1:
        array = (array - low) / ((high - low) or 1)
    return (255 * array).round().astype(np.uint8)
