"""The entry point of each process that `processes.on_ranks` starts."""

import importlib
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[2])
    torch.save(importlib.import_module(sys.argv[1]).main(folder), folder / f"rank{os.environ['RANK']}.pt")
    if dist.is_initialized():
        dist.barrier()
        # In torch 2.4 a gloo thread needs the GIL to let go of its last tensor, and the next call holds the GIL while
        # it waits for that thread.
        time.sleep(0.2)
        dist.destroy_process_group()
