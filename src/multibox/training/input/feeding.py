"""Making batches ahead of the training step."""

import os
import sys
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from multibox.machine import usable_cores
from multibox.training.distributed import processes_on_this_machine
from multibox.training.input.batches import Batch, Batches
from multibox.training.recipe import Recipe

Order = tuple[int, bool]  # the arguments of `Batches.batch`
_MOST_WORKERS = 12


def worker_count(recipe: Recipe, device: torch.device) -> int:
    if recipe.workers is not None:
        return recipe.workers
    cores = usable_cores() // processes_on_this_machine()
    # On a CPU the network wants every core, and one worker fills its pauses.
    return min(max(1, 1 + cores // 16 if device.type == "cpu" else cores - 1), _MOST_WORKERS)


def feed(batches: Batches, orders: Iterable[Order], device: torch.device) -> Generator[Batch, None, None]:
    """The same batches whatever makes them, as each depends on its order alone."""
    workers = worker_count(batches.recipe, device)
    # Threads would contend for the interpreter, which a GPU needs for launching its kernels.
    # Only Linux can start processes without a `__main__` guard in the user's script.
    if device.type == "cuda" and sys.platform == "linux" and workers:
        return from_processes(batches, orders, workers, pinned=True)
    return from_threads(batches, orders, workers, pinned=device.type == "cuda")


def from_threads(batches: Batches, orders: Iterable[Order], workers: int, pinned: bool) -> Generator[Batch, None, None]:
    """OpenCV frees the interpreter while it works."""

    def make(order: Order) -> Batch:
        batch = batches.batch(*order)
        return batch._replace(pixels=batch.pixels.pin_memory()) if pinned else batch

    if not workers:
        yield from map(make, orders)
        return
    with ThreadPoolExecutor(workers) as pool:
        ahead: deque[Future[Batch]] = deque()
        for order in orders:
            ahead.append(pool.submit(make, order))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        yield from (each.result() for each in ahead)


def from_processes(
    batches: Batches, orders: Iterable[Order], workers: int, pinned: bool
) -> Generator[Batch, None, None]:
    def begin(_: int) -> None:
        os.setpgrp()  # a signal to the whole job, such as Ctrl-C, is for the training loop to act on
        cv2.setNumThreads(0)

    options: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": "fork", "worker_init_fn": begin}
    yield from DataLoader(_ByOrder(batches), batch_size=None, sampler=orders, pin_memory=pinned, **options)


class _ByOrder(Dataset[Batch]):
    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __getitem__(self, order: Order) -> Batch:
        return self._batches.batch(*order)
