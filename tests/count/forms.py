"""The dtypes and memory layouts that a batch may come in."""

import torch
from hypothesis import HealthCheck, settings

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
LAYOUTS = {
    "contiguous": lambda x: x,
    "classes last in memory": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "rows last in memory": lambda x: x.movedim(0, -1).contiguous().movedim(-1, 0),
    "every other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "cropped": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
}

seeded = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
