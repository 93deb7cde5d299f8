"""The processes that train one model together under `torchrun`. A plain run is a team of one."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4

import torch
from torch import distributed

from multibox.errors import MultiboxError, UsageError
from multibox.network.devices import choose_device
from multibox.notices import log

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """Every process must call the methods that exchange values, and in the same order."""

    rank: int = 0
    size: int = 1
    group: Any = None  # on the CPU, so that agreeing never waits for a GPU

    @property
    def leads(self) -> bool:
        """Whether this is the one process that reads and writes the run folder."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def pool(self, *numbers: float) -> list[list[float]]:
        """For each of the numbers, every process's value of it. Quick enough for each step."""
        rows = [torch.tensor(numbers, dtype=torch.float64) for _ in range(self.size)]
        if self.size > 1:
            distributed.all_gather(rows, rows[self.rank].clone(), self.group)
        return torch.stack(rows).T.tolist()

    def from_leader(self, work: Callable[[], T]) -> T:
        """The result of `work` in the leader, or its error. Machines need not share a disk."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except (MultiboxError, OSError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, 0, self.group)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


ALONE = Team()


def restarts() -> int:
    """How often `torchrun` has started this job again after a failure."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@contextmanager
def joining(device: str) -> Iterator[tuple[Team, torch.device]]:
    """This process's place in the team that `torchrun` describes, and its own device. Only the leader speaks."""
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE, choose_device(device)
        return
    if device in ("auto", "cuda") and torch.cuda.is_available():
        local, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local >= gpus:
            raise UsageError(f"This machine has {gpus} GPUs. Start one process for each: --nproc-per-node={gpus}.")
        torch.cuda.set_device(local)
        device = f"cuda:{local}"
    where, level, ours = choose_device(device), log.level, not distributed.is_initialized()
    if ours:
        store, rank, size = next(distributed.rendezvous("env://"))
        store = distributed.PrefixStore(_name_attempt(store, rank, size), store)
        distributed.init_process_group(
            "nccl" if where.type == "cuda" else "gloo", store=store, rank=rank, world_size=size
        )
    team = Team(distributed.get_rank(), distributed.get_world_size(), distributed.new_group(backend="gloo"))
    log.setLevel(level if team.leads else logging.ERROR)
    try:
        yield team, where
    finally:
        log.setLevel(level)
        if ours:
            distributed.destroy_process_group()


def _name_attempt(store: distributed.Store, rank: int, size: int) -> str:
    """A new name that all the processes share, to keep their addresses apart from an earlier attempt's.

    `torchrun` keeps its store over restarts, and a process that finds a dead one's address there waits for ever.
    Machines may count restarts differently, so the leader tells each process the name under a key that it made up.
    """
    mine = uuid4().hex
    if rank == 0:
        store.set("multibox/attempt", mine)
        for other in range(1, size):
            store.set(store.get(f"{mine}/{other}").decode(), mine)
        return mine
    while not store.check([mine]):
        store.set(f"{store.get('multibox/attempt').decode()}/{rank}", mine)
        time.sleep(0.05)
    return store.get(mine).decode()
