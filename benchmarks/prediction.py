"""JPEG file to detections, beside torchvision and, if it is installed, ultralytics.

python benchmarks/prediction.py [PHOTO]

Every model has 20 classes and, but for mobile-voc, random weights. All get the same 640x480 file and threshold.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import common
import cv2
import onnx
import torch
from PIL import Image
from torchvision.models import detection
from torchvision.transforms.functional import pil_to_tensor

import multibox
from multibox.exchange.int8 import quantise
from multibox.exchange.onnx_export import save_model
from multibox.inference.loading import PACKAGED_FOLDER
from multibox.network.presets import preset
from multibox.network.ssd import SSD, DetectionGraph
from multibox.runs.folder import load_network
from multibox.training.rounding import round_to_bfloat16

TORCHVISION_PROCESS = """
import sys, torch
from PIL import Image
from torchvision.models.detection import ssdlite320_mobilenet_v3_large as build
from torchvision.transforms.functional import pil_to_tensor
model = build(weights=None, weights_backbone=None, num_classes=21, score_thresh=0.5).eval()
model.load_state_dict(torch.load(sys.argv[1]))
with torch.inference_mode():
    print(len(model([pil_to_tensor(Image.open(sys.argv[2])) / 255])[0]["boxes"]), flush=True)
"""


def read(photo):
    return pil_to_tensor(Image.open(photo).convert("RGB")) / 255


@torch.no_grad()
def save_mobile(folder, photo):
    model = SSD(preset("mobile")).eval()
    pixels = 255 * torch.nn.functional.interpolate(read(photo)[None], (320, 320))
    common.settle_norms(model, lambda: model(torch.cat([pixels, pixels.flip(2), pixels.flip(3)])))
    for layers in model.class_predictors.layers:
        layers[-1].weight *= 20
    biases = [layers[-1].bias for layers in model.class_predictors.layers]
    common.make_sparse(biases, lambda: (DetectionGraph(model)(pixels)[1] > common.THRESHOLD).sum())
    round_to_bfloat16(model)  # as training leaves it
    save_model(model, folder)


def torchvision_job(model, photo):
    return torch.inference_mode()(lambda: model([read(photo)]))


def multibox_job(model, photo, engine="auto"):
    detector = multibox.load(model, engine=engine, device="cpu")
    return lambda: detector(photo, common.THRESHOLD)


def ultralytics_jobs(photo, scratch):
    """Untrained, these find nothing, which spares them NMS."""
    threads = torch.get_num_threads(), cv2.getNumThreads()
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    jobs = {}
    with contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr):
        for name in ("yolo11n", "yolo26n"):
            for kind in ("openvino", "onnx"):
                source = YOLO(f"{name}.yaml")
                settings, source.model = source.model.args, DetectionModel(f"{name}.yaml", nc=20, verbose=False)
                source.model.args, source.model.task = settings, "detect"
                common.settle_norms(source.model, lambda source=source: source.model(torch.rand(2, 3, 320, 320)))
                model = YOLO(Path(source.export(format=kind, imgsz=320)).absolute(), task="detect")
                jobs[f"{name}, {kind}"] = lambda model=model: model(
                    photo, imgsz=320, conf=common.THRESHOLD, verbose=False
                )
                jobs[f"{name}, {kind}"]()
    torch.set_num_threads(threads[0]), cv2.setNumThreads(threads[1])  # it lowers both, which would slow the others
    return jobs


def seconds_to_first_line(*arguments):
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, env=common.ENVIRONMENT
    ) as process:
        assert process.stdout.readline()
        return time.perf_counter() - start


def main(scratch, source):
    torch.manual_seed(0)
    (scratch / "photos").mkdir()
    photo = common.write_photo(scratch / "photos/0.jpg", (640, 480), source)
    peers = {name: common.torchvision_detector(name, read(photo)[None]) for name in common.TORCHVISION}
    for name, peer in peers.items():
        torch.save(peer.state_dict(), scratch / f"{name}.pth")
        multibox.import_checkpoint(scratch / f"{name}.pth", scratch / name)
    # Not through `export`, which would refuse random weights for the accuracy that they lose.
    calibration = [cv2.resize(cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB), (300, 300))]
    onnx.save(quantise(load_network(scratch / "ssd300"), calibration), scratch / "ssd300-int8.onnx")
    calibration = [cv2.resize(calibration[0], (320, 320))]
    onnx.save(quantise(load_network(PACKAGED_FOLDER), calibration), scratch / "mobile-voc-int8.onnx")
    save_mobile(scratch / "mobile", photo)
    two_stage = detection.fasterrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, num_classes=21, box_score_thresh=0.5
    )
    common.settle_norms(two_stage.eval(), lambda: two_stage.backbone(read(photo)[None]))

    jobs = {
        "torchvision Faster R-CNN": torchvision_job(two_stage, photo),
        **{f"torchvision {name}": torchvision_job(peer, photo) for name, peer in peers.items()},
        **(ultralytics_jobs(photo, scratch) if find_spec("ultralytics") else {}),
        "multibox ssd300": multibox_job(scratch / "ssd300", photo),
        "multibox ssd300, int8": multibox_job(scratch / "ssd300-int8.onnx", photo),
        "multibox ssdlite320": multibox_job(scratch / "ssdlite320", photo),
        "multibox mobile": multibox_job(scratch / "mobile", photo),
        "multibox mobile-voc": multibox_job("mobile-voc", photo),
        "multibox mobile-voc, int8": multibox_job(scratch / "mobile-voc-int8.onnx", photo),
        "multibox mobile, onnxruntime": multibox_job(scratch / "mobile", photo, "onnxruntime"),
    }
    times = common.median_seconds(jobs, rounds=4)
    detector = multibox.load(scratch / "mobile", device="cpu")
    for number in range(1, 200):
        shutil.copy(photo, photo.with_stem(str(number)))
    folder = common.median_seconds({"": lambda: list(detector.stream(photo.parent, common.THRESHOLD))}, rounds=2)
    times["multibox mobile, a folder"] = folder[""] / 200
    rows = [
        [name, f"{1000 * each:.1f}", *(f"{times[f'torchvision {peer}'] / each:.2f}" for peer in peers)]
        for name, each in times.items()
    ]
    common.print_table(["Model", "ms", *(f"Speed against torchvision {peer}" for peer in peers)], rows)

    starts = [
        (
            seconds_to_first_line("-c", TORCHVISION_PROCESS, scratch / "ssdlite320.pth", photo),
            seconds_to_first_line("-m", "multibox", "predict", scratch / "mobile", photo, "--device", "cpu"),
        )
        for _ in range(4)
    ]
    large = common.write_photo(scratch / "large.jpg", (4000, 3000), source)
    decoding = common.median_seconds({"peer": lambda: Image.open(large).load(), "ours": lambda: detector(large)}, 3)
    cases = {
        "A new process's first result, against torchvision ssdlite320": map(min, zip(*starts, strict=True)),
        "Detections in a 12-megapixel JPEG, against Pillow only decoding it": decoding.values(),
    }
    rows = [[name, f"{1000 * a:.0f}", f"{1000 * b:.0f}", f"{a / b:.1f}"] for name, (a, b) in cases.items()]
    common.print_table(["Case", "Peer, ms", "multibox mobile, ms", "Speed"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1] if len(sys.argv) > 1 else None)
