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

from benchmarks.device_work import recorded_kernels
from torch_confmat import BinaryConfusionMetrics, ConfusionMetrics, MultilabelConfusionMetrics

BACKEND = make_backend(GPUTarget("cuda", 90, 32))


def specializations(metric, preds, target, mask=None):
    """For each launch of an update, its kernel and the key under which Triton would cache it."""
    with recorded_kernels() as launches:
        metric.backend = "triton"
        metric.update(preds, target, mask=mask)
    return [
        (kernel, tuple(create_function_from_signature(kernel.signature, kernel.params, BACKEND)(*arguments)[1]))
        for kernel, arguments in launches
    ]


def specialization(*update):
    [only] = specializations(*update)
    return only


def compiled(function, key, architecture=90):
    pairs = dict(zip(function.arg_names, key, strict=True))
    constants = {name: value for name, (kind, value) in pairs.items() if kind == "constexpr"}
    aligned = {
        (at,): [["tt.divisibility", 16]] for at, (kind, value) in enumerate(key) if kind != "constexpr" and value == "D"
    }
    source = ASTSource(function, {name: kind for name, (kind, _) in pairs.items()}, constants, aligned)
    kernel = triton.compile(source, GPUTarget("cuda", architecture, 32), {"enable_fp_fusion": False})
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
        "widest_loads": sum(int(lanes or 1) * int(bits) == 128 for lanes, bits in loads),
        "shuffles": ptx.count("shfl."),
        "uses_float64": ".f64" in ptx,
    }


def launch(form, rows, length):
    """Of a slice, whose address is not aligned unless its rows are."""
    shape = {"rows": (19,), "wide rows": (150,), "tokens": (length, 19), "multilabel": (19,)}
    shape = (shape | {"planes": (19, length), "wide planes": (150, length)}).get(form)
    positions = {"rows": (), "wide rows": (), "multilabel": (19,)}.get(form, (length,))
    target = torch.zeros(rows + 1, *positions, dtype=torch.int64)[1:]
    preds = target if shape is None else torch.zeros(rows + 1, *shape)[1:]
    metric = ConfusionMetrics(150 if "wide" in form else 19, class_dim=-1 if form == "tokens" else 1)
    metric = MultilabelConfusionMetrics(19, from_logits=True) if form == "multilabel" else metric
    return specialization(metric, preds, target, torch.ones(rows) > 0)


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
tallies = ["top5_accuracy", "ece", "log_loss"]
for name, batch in {"planes": (scores, masks), "vocabulary": (torch.zeros(2, 50_257), masks[:, 0, 0])}.items():
    metric = ConfusionMetrics(batch[0].shape[1], from_logits=True, scores=tallies)
    keys |= {f"{name} with tallies, launch {at}": each for at, each in enumerate(specializations(metric, *batch))}
probabilities = ConfusionMetrics(19, from_logits=False, scores="log_loss", group_by="sample")
keys["probabilities by image"] = specializations(probabilities, scores, masks)[0]

sizes = [(rows, length) for rows in (1, 2, 16, 17, 300) for length in (1, 15, 16, 128, 1023)]
forms = "rows", "wide rows", "tokens", "planes", "wide planes", "labels", "multilabel"
found = {
    "kernels": {name: compiled(*key) for name, key in keys.items()},
    "older": compiled(*keys["planes"], 80),
    "variants_over_sizes": {form: len({launch(form, *size)[1] for size in sizes}) for form in forms},
}
print(json.dumps(found))
