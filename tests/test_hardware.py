"""Busy CPUs, containers, and as much of the GPU path as a CPU can show. benchmarks/gpu.py has the rest."""

import multiprocessing
import sys
from contextlib import nullcontext

import pytest
import torch
from conftest import QUICK
from msgspec.structs import replace
from test_train import before_step

import multibox
from multibox import machine
from multibox.data.loading import load_dataset
from multibox.errors import UsageError
from multibox.network import devices
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.runs import run
from multibox.runs.start import build_trainer
from multibox.training import acceleration
from multibox.training.distributed import process_group
from multibox.training.input import cache, feeding
from multibox.training.input.batches import Batches
from multibox.training.recipe import RECIPES
from multibox.training.threads import Threads

pytestmark = pytest.mark.quick
CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize("cores", [2, 16])
def test_threads_follow_the_free_cores_and_lose_little_in_trials(monkeypatch, cores):
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    threads = Threads(cores)
    for free in (cores, cores // 2, 1, cores):
        clock, steps = 0, 0
        while clock < 600:  # a step is 0.2 s of work, and six times slower where threads wait for a core
            wall = 0.2 / min(threads.count, free) * (6 if threads.count > free else 1)
            threads.note(wall, wall * min(threads.count, free))
            clock, steps = clock + wall, steps + 1
        assert steps > 0.85 * 600 / (0.2 / free)


@pytest.mark.parametrize(("budget", "adapts"), [({"epochs": 1}, False), ({"epochs": None, "minutes": 0.01}, True)])
def test_only_a_budget_in_minutes_changes_its_threads(
    few_shapes, tmp_path, monkeypatch, without_export, budget, adapts
):
    notes = []
    monkeypatch.setattr(Threads, "note", lambda *_: notes.append(torch.get_num_threads()))
    multibox.train(few_shapes, tmp_path, threads=2, val_split="none", **QUICK | budget)
    assert set(notes) == ({2} if adapts else set())


def test_threads_are_limited_for_the_run_alone(few_shapes, tmp_path, monkeypatch, without_export):
    seen, before = set(), torch.get_num_threads()
    monkeypatch.setattr("multibox.workflows.train.load", lambda *_, **__: None)
    before_step(monkeypatch, lambda _: seen.add(torch.get_num_threads()))
    multibox.train(few_shapes, tmp_path, threads=before + 1, **QUICK)
    assert (seen, torch.get_num_threads()) == ({before + 1}, before)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000", "a/cpu.max": "30000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000", "other/cpu.max": "1 1"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, expected):
    for name, text in (files | {"own": "0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.usable_cores() == expected


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [("runs", True, "cuda"), ("too old", False, "cpu"), ("", True, "mps")]
)
def test_auto_takes_a_gpu_that_pytorch_can_run_on(monkeypatch, cuda, mps, expected):
    def run_kernel(device):
        if device.type == "cuda" and cuda == "too old":
            raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "_run_kernel", run_kernel)
    assert devices.choose_device().type == expected
    with pytest.raises(UsageError, match="no kernel image") if cuda == "too old" else nullcontext():
        devices.choose_device("cuda")


def test_the_named_card_becomes_the_current_one(monkeypatch):
    current = []
    monkeypatch.setattr(devices, "_run_kernel", lambda _: None)
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext(current.append(device)))
    with process_group("cuda:1") as (_, device):
        assert current == [device] == [torch.device("cuda:1")]


@pytest.fixture
def small(few_shapes):
    dataset = load_dataset(few_shapes)
    model, recipe = SSD(preset("mobile", dataset.classes, (64, 64))), replace(RECIPES["mobile"], batch=4)
    return model, recipe, Batches(dataset.samples, model.spec.input, recipe)


def test_a_step_needs_no_foreach_kernels(small, monkeypatch):
    """Apple's GPUs have none."""
    model, recipe, batches = small
    for check in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, check, lambda *_: False)
    assert build_trainer(model, recipe, CPU).step([batches.batch(0)], 0.5)


def test_a_failed_compile_changes_nothing(small, monkeypatch, capsys):
    def broken(forward, **_):
        def compiled(pixels):
            forward(pixels)
            raise RuntimeError("no compiler")

        return compiled

    model, recipe, batches = small
    monkeypatch.setattr(torch, "compile", broken)
    plain, tried = (build_trainer(model, recipe, CPU) for _ in range(2))
    tried.compile(batches.batch(1))
    assert "no compiler" in capsys.readouterr().err
    assert tried.step([batches.batch(0)], 0.5) == plain.step([batches.batch(0)], 0.5)
    torch.testing.assert_close(tried.ema.state_dict(), plain.ema.state_dict(), rtol=0, atol=0)


def test_compiling_comes_before_the_schedules_clock(few_shapes, tmp_path, monkeypatch, without_export):
    events, budget = [], run.Budget
    monkeypatch.setattr(torch, "compile", lambda forward, **_: lambda x: events.append("compiled") or forward(x))
    monkeypatch.setattr(run, "Budget", lambda *arguments: events.append("clock") or budget(*arguments))
    multibox.train(few_shapes, tmp_path, **QUICK | {"settings": {"recipe.compile": True}})
    assert events[:3] == ["compiled", "clock", "compiled"]


@pytest.mark.skipif(sys.platform != "linux", reason="Worker processes are forked")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_share_one_picture_cache(small, monkeypatch):
    batches = small[2]
    expected = Batches(batches.samples, small[0].spec.input, replace(batches.recipe, cache_megabytes=0)).batch(0)
    worker = multiprocessing.get_context("fork").Process(target=batches.batch, args=(0,))
    worker.start()
    worker.join()
    monkeypatch.setattr(cache, "read_picture", lambda *_, **__: pytest.fail("decoded again"))
    assert batches.batch(0).pixels.equal(expected.pixels)


@pytest.mark.parametrize(("processes", "expected"), [(1, 12), (4, 3)])
def test_workers_are_divided_among_processes_and_not_among_cards(monkeypatch, processes, expected):
    monkeypatch.setattr(feeding, "usable_cores", lambda: 16)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    assert feeding.worker_count(RECIPES["mobile"], CUDA) == expected


def test_a_gpu_run_leaves_malloc_alone(monkeypatch):
    monkeypatch.setattr(acceleration.ctypes, "CDLL", lambda _: pytest.fail("malloc was set"))
    with acceleration.reusing_memory(CUDA):
        pass
