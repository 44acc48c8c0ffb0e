"""Distributed data-parallel training, in the processes that `torchrun` starts."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import distributed

Value = TypeVar("Value")


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank. The defaults describe a single process."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0


@contextmanager
def join_process_group(device: torch.device) -> Iterator[DistributedContext]:
    """Join `torchrun`'s process group, if there is one. `LOCAL_RANK` then selects the GPU."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def broadcast_from_rank_zero(context: DistributedContext, compute: Callable[[], Value]) -> Value:
    """Call `compute` on rank 0 only, and return its result in every process.

    Rounding differs between GPUs, so separate calls could reach different results.
    """
    values = [compute() if context.is_rank_zero else None]
    if context.world_size > 1:
        distributed.broadcast_object_list(values)
    return cast(Value, values[0])
