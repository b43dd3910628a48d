"""A distributed loop that counts each sample once: `torchrun --nproc-per-node=2 examples/torchrun_digits.py`."""

import os

import torch
import torch.distributed as dist
from digits import NAMES, datasets, network
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from torch_confmat import ConfusionMetrics, real_rows

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
if on_gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpus else "gloo")

torch.manual_seed(0)
train, val = (DataLoader(data, 32, sampler=DistributedSampler(data)) for data in datasets())
model = DistributedDataParallel(network().to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
metric = ConfusionMetrics(class_names=NAMES).to(device)

for epoch in range(5):
    train.sampler.set_epoch(epoch)
    for images, labels, _ in train:
        optimizer.zero_grad()
        cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()

    metric.reset()
    with torch.inference_mode():
        for batch_idx, (images, labels, _) in enumerate(val):
            metric.update(model.module(images.to(device)), labels.to(device), mask=real_rows(val, batch_idx))
    result = metric.result()  # on every rank, because this is the sync
    if dist.get_rank() == 0:
        print(f"epoch {epoch + 1}  f1 {result.score('f1'):.4f}")

if dist.get_rank() == 0:
    print(result)
dist.barrier()
dist.destroy_process_group()
