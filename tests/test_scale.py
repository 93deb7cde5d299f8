"""Runs that are killed, and runs of several processes."""

import csv
import os
import runpy
import socket
import sys
from pathlib import Path

import pytest
import torch
from conftest import python, weights

import multibox
from multibox.data.loading import load_dataset
from multibox.network.presets import preset
from multibox.network.storage import read_tensors
from multibox.training.distributed import ProcessGroup
from multibox.training.input.batches import Batches
from multibox.training.recipe import Recipe

SCRIPTS = Path(__file__).parent / "scripts"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These fork, and name the loopback interface")


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    group = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return python("-m", "torch.distributed.run", *group, *arguments, env=environment, timeout=120)


def columns(folder, *names):
    return [[row[name] for name in names] for row in csv.DictReader((folder / "metrics.csv").read_text().splitlines())]


def test_ten_kills_change_no_weight(few_shapes, tmp_path):
    done = python(SCRIPTS / "killed_runs.py", few_shapes, tmp_path, timeout=400)
    assert done.status == 0, done.err
    assert len(set(done.out.split())) > 3
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)
    assert columns(tmp_path / "broken", "epoch", "step", "loss") == columns(tmp_path / "whole", "epoch", "step", "loss")


def test_two_processes_get_the_gradient_of_the_joined_batch(few_shapes, tmp_path):
    done = torchrun(SCRIPTS / "group_gradient.py", few_shapes, tmp_path)
    assert done.status == 0, done.err
    expected = runpy.run_path(SCRIPTS / "group_gradient.py")["gradients"](few_shapes)
    assert expected["backbone.conv_stem.weight"].norm() > 1e-3
    floor = 1e-5 * max(each.norm() for each in expected.values())
    for rank in range(2):
        found = read_tensors(tmp_path / f"{rank}.safetensors")[0]
        assert found.keys() == expected.keys()
        assert all((found[name] - each).norm() < 1e-2 * each.norm() + floor for name, each in expected.items())


def test_a_process_group_restarts_ends_together_and_scores_each_picture_once(few_shapes, tmp_path):
    options = ["--out", tmp_path / "run", "--minutes", 100, "--size", 64, "--device", "cpu"]
    settings = ["--set", "recipe.pretrained=false", "--set", "recipe.batch=4"]
    done = torchrun(
        "--max-restarts=1", SCRIPTS / "failing_member.py", tmp_path, "train", few_shapes, *options, *settings
    )
    assert done.status == 0, done.err
    assert done.err.count("Resuming at step") == done.err.count("Saved the model") == 1

    steps = [(tmp_path / f"steps-1-{rank}").read_text().split() for rank in range(2)]
    assert steps[0] == steps[1] == [str(step) for step in range(4, 10)]
    scored = [(tmp_path / f"scored-1-{rank}").read_text().splitlines()[-1].split() for rank in range(2)]
    assert all(scored)
    assert sorted(scored[0] + scored[1]) == sorted(each.name for each in load_dataset(few_shapes).splits["val"])
    assert {path.name for path in tmp_path.glob("wrote-*")} == {"wrote-0-0", "wrote-1-0"}
    assert "on 3 pictures" in (tmp_path / "run/report.html").read_text()
    assert multibox.load(tmp_path / "run").classes


def test_the_processes_share_each_batch_out(few_shapes):
    arguments = load_dataset(few_shapes).samples, preset("ssd300").input, Recipe(batch=7)
    whole = Batches(*arguments).batch(2)
    for rank in range(3):
        assert torch.equal(Batches(*arguments, ProcessGroup(rank, 3)).batch(2).pixels, whole.pixels[rank::3])
