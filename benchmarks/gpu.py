"""Everything that needs a GPU, in one command and with no download.

python benchmarks/gpu.py [DATA --train-split trainval]

It runs the tests, trains `mobile`, compares its half-precision AP with the CPU's, checks the choice of card, compiling,
validation and loading, and times `ssd300` beside torchvision's, both with mixed precision and random weights. Without
DATA it draws the demo's pictures.
`--device cpu --batch 2 --steps 1` only tries the script out.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import common
import torch
from msgspec.structs import replace
from torch.utils.data import DataLoader, RandomSampler
from torchvision.io import decode_image

import multibox
from multibox.data.loading import load_dataset
from multibox.data.shapes import draw_dataset
from multibox.data.splits import named_split
from multibox.machine import usable_cores
from multibox.network.devices import can_compile, choose_device, fastest_precision
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.runs.start import build_trainer
from multibox.runs.validation import validate
from multibox.training.acceleration import fastest_convolutions
from multibox.training.distributed import process_group
from multibox.training.input.batches import Batches
from multibox.training.input.feeding import feed, worker_count
from multibox.training.recipe import RECIPES


def accuracy(options, scratch):
    start, budget = time.monotonic(), {"minutes": options.minutes, "train_split": options.train_split}
    on_device = multibox.train(options.data, scratch / "mobile", device=options.device, **budget)
    seconds = time.monotonic() - start
    on_cpu = multibox.load(scratch / "mobile", engine="torch", device="cpu")
    scores = [f"{multibox.evaluate(each, options.data).ap:.4f}" for each in (on_device, on_cpu)]
    header = ["`mobile` trains in", f"AP on {options.device}", "AP on the CPU, in float32"]
    common.print_table(header, [[f"{seconds:.0f} s", *scores]])


def mechanics(samples, classes, device, options):
    """What the tests can only imitate on a CPU."""
    recipe, model = replace(RECIPES["mobile"], batch=options.batch), SSD(preset("mobile", classes))
    batches = Batches(samples, model.spec.input, recipe)
    rows = [["`auto` takes", choose_device()], ["Loader workers", worker_count(recipe, device)]]

    def seconds(job):
        start = time.perf_counter()
        job()
        return f"{time.perf_counter() - start:.3f}"

    for name in [f"cuda:{torch.cuda.device_count() - 1}"] if device.type == "cuda" else []:
        with process_group(name):
            rows.append([f"The current card under --device {name}", torch.cuda.current_device()])
    trainer, batch = build_trainer(model, recipe, device), batches.batch(0)
    if can_compile(device):
        rows.append(["Seconds to compile", seconds(lambda: trainer.compile(batch))])
    steps = [seconds(lambda: trainer.step([batch], 0.5)) for _ in range(3)]
    rows.append(["Seconds of the first steps, which compiling must not be among", ", ".join(steps)])
    validations = [seconds(lambda: validate(trainer, samples[:32])) for _ in range(3)]
    rows.append(["Seconds of three validations: only the first should search for algorithms", ", ".join(validations)])
    steps_an_epoch = -(-len(samples) // options.batch)
    with closing(feed(batches, ((number, False) for number in count()), device)) as stream:
        epochs = [seconds(lambda: sum(1 for _ in islice(stream, steps_an_epoch))) for _ in range(2)]
    rows.append(["Seconds to load two epochs: the second comes from the workers' shared cache", ", ".join(epochs)])
    common.print_table(["Check", "Result"], rows)


def pictures_a_second(step, batches, options):
    """`step` returns its loss as a number, so the device has finished by then. A first stretch is not counted."""
    for _ in range(2):
        start = time.perf_counter()
        for batch in islice(batches, options.steps):
            step(batch)
    return options.steps * options.batch / (time.perf_counter() - start)


class PeerPictures:
    def __init__(self, samples):
        self.samples, self.transform = samples, common.original_augmentation()

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        sample = self.samples[index]
        pixels = decode_image(sample.path, "RGB")
        return self.transform(common.torchvision_example(pixels, sample.boxes_xyxy, sample.labels + 1))


def training_speeds(samples, classes, device, options):
    """Both decode a JPEG for every picture, as they would with data too large to keep in memory."""
    workers = min(12, max(1, usable_cores() - 1))
    peer = common.TORCHVISION["ssd300"](weights=None, weights_backbone=None, num_classes=len(classes) + 1).to(device)
    optimiser, precision = torch.optim.SGD(peer.parameters(), 1e-9, 0.9), fastest_precision(device)
    order = RandomSampler(samples, replacement=True, num_samples=10**8)
    settings = {"num_workers": workers, "collate_fn": list, "pin_memory": device.type == "cuda"}

    def peer_step(examples):
        examples = [{key: value.to(device, non_blocking=True) for key, value in each.items()} for each in examples]
        with torch.autocast(device.type, precision):
            loss = sum(peer([each.pop("image") / 255 for each in examples], examples).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    loader = DataLoader(PeerPictures(samples), options.batch, sampler=order, **settings)
    theirs = pictures_a_second(peer_step, iter(loader), options)
    recipe = replace(RECIPES["ssd300"], batch=options.batch, cache_megabytes=0, workers=workers)
    model = SSD(preset("ssd300", classes))
    trainer = build_trainer(model, replace(recipe, solver=replace(recipe.solver, rate=1e-9)), device)
    orders = ((number, False) for number in count())
    with closing(feed(Batches(samples, model.spec.input, recipe), orders, device)) as stream:
        return theirs, pictures_a_second(lambda batch: trainer.step([batch], 0), stream, options)


def prediction_speeds(scratch, device, options):
    """From JPEG files to detections in the CPU's memory."""
    photo = common.write_photo(scratch / "photo.jpg", (640, 480))
    peer = common.torchvision_detector("ssd300", decode_image(photo)[None] / 255)
    torch.save(peer.state_dict(), scratch / "ssd300.pth")
    multibox.import_checkpoint(scratch / "ssd300.pth", scratch / "ssd300")
    ours, peer = multibox.load(scratch / "ssd300", engine="torch", device=options.device), peer.to(device)

    @torch.inference_mode()
    def peer_job(batch, batches):
        for _ in range(batches):
            with torch.autocast(device.type):
                found = peer([decode_image(photo).to(device) / 255 for _ in range(batch)])
            [value.cpu() for each in found for value in each.values()]

    batches = min(8, options.steps)
    many = batches * options.batch
    jobs = [lambda: peer_job(1, 1), lambda: ours(photo, common.THRESHOLD)]
    jobs += [lambda: peer_job(options.batch, batches), lambda: list(ours.stream([photo] * many, common.THRESHOLD))]
    seconds = list(common.median_seconds(dict(enumerate(jobs)), rounds=3).values())
    return [1 / each for each in seconds[:2]], [many / each for each in seconds[2:]]


def main(options, scratch):
    device = torch.device(options.device)
    if device.type == "cuda":
        print(torch.cuda.get_device_name(device), f"with {usable_cores()} cores\n")
    if not options.data:
        options.data = scratch / "shapes"
        draw_dataset(options.data, {"train": 800, "val": 50, "test": 100})
    accuracy(options, scratch)
    dataset = load_dataset(options.data)
    samples = [sample for sample in named_split(dataset, options.train_split) if sample.has_objects]
    with fastest_convolutions():
        mechanics(samples, dataset.classes, device, options)
        speeds = {f"Training, batch {options.batch}": training_speeds(samples, dataset.classes, device, options)}
    speeds["Predicting, batch 1"], speeds["Predicting, in batches"] = prediction_speeds(scratch, device, options)
    rows = [[name, f"{peer:.4g}", f"{ours:.4g}", f"{ours / peer:.1f}"] for name, (peer, ours) in speeds.items()]
    common.print_table(["`ssd300`, pictures a second", "torchvision", "multibox", "Speed"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--train-split", default="train")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--no-tests", action="store_true")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA GPU.")
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments, Path(temporary))
    if not arguments.no_tests:  # they train and predict on a GPU wherever there is one
        sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q"], cwd=Path(__file__).parents[1]))
