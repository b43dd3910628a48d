"""Compiles the kernel for a GPU that need not be there, from the arguments that real batches give it."""

import json
import re
import sys

import torch
import triton
from torch_confmat._counting.triton_kernels import count
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from tests.counting.every_metric import EVERY_METRIC, build
from torch_confmat import ConfusionMetrics
from torch_confmat._counting import inputs, triton_backend

TARGET = GPUTarget("cuda", int(sys.argv[1]), 32)
bind = create_function_from_signature(count.signature, count.params, make_backend(TARGET))


def specialization(metric, preds, target, mask=None, weight=None, ids=None):
    """The key under which Triton would cache this launch's kernel."""
    rules = metric._rules
    batch = inputs.check(rules, preds.device, preds, target, mask, weight)
    listed = rules.weighted or rules.layout.sparse or ids is not None
    return tuple(bind(**triton_backend.arguments(batch, rules, torch.zeros(1, dtype=torch.int64), listed)[1])[1])


def compile_for_target(key):
    pairs = dict(zip(count.arg_names, key, strict=True))
    constants = {name: value for name, (kind, value) in pairs.items() if kind == "constexpr"}
    kernel = triton.compile(ASTSource(count, {name: kind for name, (kind, _) in pairs.items()}, constants), TARGET)
    ptx = kernel.asm["ptx"]
    return {
        "target": re.search(r"\.target (\w+)", ptx)[1],
        "cubin_bytes": len(kernel.asm["cubin"]),
        "uses_float64": ".f64" in ptx,
    }


def launch(form, rows, length, dtype=torch.float32):
    shape = {"rows": (rows, 19), "tokens": (rows, length, 19), "planes": (rows, 19, length + 1)}.get(form)
    target = torch.zeros({"rows": (rows,), "planes": (rows, length + 1)}.get(form, (rows, length)), dtype=torch.int64)
    preds = target if shape is None else torch.zeros(shape, dtype=dtype)
    return specialization(ConfusionMetrics(19, class_dim=-1 if form == "tokens" else 1), preds[1:], target[1:])


keys = {}
for name in EVERY_METRIC:
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        metric, batch, extra = build(name, "cpu", dtype=dtype)
        keys.setdefault(specialization(metric, *batch, **extra), f"{name} {dtype}")
keys[specialization(ConfusionMetrics(150), torch.zeros(2, 150, 9), torch.zeros(2, 9))] = "float target, no mask"

sizes = [(2, 1), (2, 16), (17, 15), (33, 128), (300, 4001)]
found = {
    "kernels": {name: compile_for_target(key) for key, name in keys.items()},
    "variants_over_sizes": {
        form: len({launch(form, *size) for size in sizes}) for form in ("rows", "tokens", "planes", "labels")
    },
    "variants_over_dtypes": len({launch("rows", 2, 1, dtype) for dtype in (torch.float32, torch.float16)}),
}
print(json.dumps(found))
