"""Compiles the kernel for a GPU that need not be there, from the arguments that real batches give it."""

import json
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics
from torch_confmat._counting import inputs
from torch_confmat._counting.backends import triton_backend
from torch_confmat._counting.backends.triton_kernels import count

bind = create_function_from_signature(count.signature, count.params, make_backend(GPUTarget("cuda", 90, 32)))


def specialization(metric, preds, target, mask=None):
    """The key under which Triton would cache this launch's kernel."""
    rules = metric._settings.rules
    batch, out = inputs.check(rules, preds.device, preds, target, mask, None), torch.zeros(1, dtype=torch.int64)
    return tuple(bind(**triton_backend.arguments(batch, rules, out, rules.layout.sparse)[1])[1])


def compiled(key, architecture=90):
    pairs = dict(zip(count.arg_names, key, strict=True))
    constants = {name: value for name, (kind, value) in pairs.items() if kind == "constexpr"}
    aligned = {
        (at,): [["tt.divisibility", 16]] for at, (kind, value) in enumerate(key) if kind != "constexpr" and value == "D"
    }
    source = ASTSource(count, {name: kind for name, (kind, _) in pairs.items()}, constants, aligned)
    kernel = triton.compile(source, GPUTarget("cuda", architecture, 32))
    ptx = kernel.asm["ptx"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s", ptx)
    return {
        "target": re.search(r"\.target (\w+)", ptx)[1],
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "divisions": len(re.findall(r"\b(?:div|rem)\.[su]64", ptx)),
        "load_bits": sorted({int(lanes or 1) * int(bits) for lanes, bits in loads}),
        "shuffles": ptx.count("shfl."),
        "uses_float64": ".f64" in ptx,
    }


def launch(form, rows, length, dtype=torch.float32):
    shape = {"rows": (rows, 19), "tokens": (rows, length, 19), "planes": (rows, 19, length + 1)}.get(form)
    target = torch.zeros({"rows": (rows,), "planes": (rows, length + 1)}.get(form, (rows, length)), dtype=torch.int64)
    preds = target if shape is None else torch.zeros(shape, dtype=dtype)
    return specialization(ConfusionMetrics(19, class_dim=-1 if form == "tokens" else 1), preds, target)


scores, masks = torch.zeros(2, 19, 64, 64), torch.zeros(2, 64, 64, dtype=torch.int64)
cities, binary = ConfusionMetrics(19, ignore_index=255), BinaryConfusionMetrics(from_logits=False)
keys = {
    "planes": specialization(cities, scores, masks),
    "planes in bfloat16": specialization(cities, scores.bfloat16(), masks),
    "labels": specialization(cities, masks, masks),
    "binary": specialization(binary, scores[:, :1].contiguous(), masks),
    "channels last": specialization(cities, scores.to(memory_format=torch.channels_last), masks),
    "wide rows, masked": specialization(
        ConfusionMetrics(1000), torch.zeros(8, 1000).half(), torch.zeros(8), torch.ones(8) > 0
    ),
    "multilabel": specialization(
        MultilabelConfusionMetrics(3, from_logits=True), torch.zeros(8, 3), torch.zeros(8, 3) > 0
    ),
    "listed": specialization(ConfusionMetrics(5000), masks, masks),
}
sizes = [(rows, length) for rows in (2, 16, 17, 300) for length in (1, 15, 16, 128, 1023, 4001)]
found = {
    "kernels": {name: compiled(key) for name, key in keys.items()},
    "older": compiled(keys["planes"], 80),
    "variants_over_sizes": {
        form: len({launch(form, *size) for size in sizes}) for form in ("rows", "tokens", "planes", "labels")
    },
}
print(json.dumps(found))
