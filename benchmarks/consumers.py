"""COCO AP of a `mobile` model's exports, each through the runtime that it is for, beside multibox's with plain NMS.

python benchmarks/consumers.py RUN DATA [--opencv PROGRAM] [--mediapipe PYTHON] [--browser NODE_MODULES]

DATA has `train` and `test`. PROGRAM is examples/opencv.cpp, built. PYTHON has mediapipe, and is run without a network,
as MediaPipe reports its use. NODE_MODULES holds onnxruntime-web, and `chromium` must be on the PATH.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import common
import numpy as np
from msgspec.structs import replace

import multibox
from multibox.data.loading import load_dataset
from multibox.evaluation.scores import score_results
from multibox.exchange import ncnn
from multibox.exchange.onnx_export import save_model
from multibox.runs.folder import load_network
from multibox.runs.scoring import tabulate

LEAST_SCORE = 0.01
EXAMPLE = Path(__file__).parents[1] / "examples" / "browser"
# Each outside program gives a list for each picture, of rows that hold a label, a score and four corners.
MEDIAPIPE = """
import json, sys
import mediapipe
from mediapipe.tasks.python import BaseOptions, vision
model, least, names, *paths = json.load(sys.stdin)
options = vision.ObjectDetectorOptions(BaseOptions(model), score_threshold=least)
with vision.ObjectDetector.create_from_options(options) as detector:
    def row(box, kind):
        x, y = box.origin_x, box.origin_y
        return names.index(kind.category_name), kind.score, x, y, x + box.width, y + box.height
    def rows(path):
        found = detector.detect(mediapipe.Image.create_from_file(path)).detections
        return [row(each.bounding_box, kind) for each in found for kind in each.categories]
    print(json.dumps(list(map(rows, paths))))
"""
PAGE = """<script type="module">
import { detect } from "./detect.js";
const found = [];
for (let number = 0; number < COUNT; number++) {
  const picture = await createImageBitmap(await (await fetch(String(number))).blob());
  found.push((await detect(picture)).map(({ label, score, box }) => [label, score, ...box]));
}
fetch("/", { method: "POST", body: JSON.stringify(found) });
</script>"""
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def in_opencv(program, model, size_wh, paths):
    command = [program, model, *map(str, (*size_wh, LEAST_SCORE)), *paths]
    found = {path: [] for path in paths}
    for line in subprocess.check_output(command, text=True).splitlines():
        *row, path = line.split(" ", 6)
        found[path].append(row)
    return list(found.values())


def in_mediapipe(python, model, classes, paths):
    command = ["unshare", "--net", "--map-root-user", python, "-c", MEDIAPIPE]
    given = json.dumps([str(model), LEAST_SCORE, classes, *paths])
    return json.loads(subprocess.check_output(command, input=given, text=True))


def in_browser(modules, model, paths):
    site, found = shutil.copytree(EXAMPLE, model.with_name("site"), ignore=lambda *_: ["node_modules"]), []
    shutil.copy(model, site / "model.onnx")
    for name, target in [("node_modules", modules), *enumerate(paths)]:
        (site / str(name)).symlink_to(Path(target).absolute())
    (site / "index.html").write_text(PAGE.replace("COUNT", str(len(paths))))

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            found.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *_):
            pass

    def give_up():
        raise TimeoutError("The page asked for nothing in a minute.")

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        server.timeout, server.handle_timeout = 60, give_up
        flags = ["--headless", "--no-first-run", "--remote-debugging-port=0", f"--user-data-dir={site}/profile"]
        flags += OFFLINE + ["--no-sandbox"] * (os.geteuid() == 0)
        address = f"http://127.0.0.1:{server.server_port}/"
        with subprocess.Popen(["chromium", *flags, address], stderr=subprocess.DEVNULL) as browser:
            try:
                while not found:
                    server.handle_request()
            finally:
                browser.terminate()
    return found


def ncnn_detector(layers, spec):
    network = ncnn.open_network(layers)
    engine = SimpleNamespace(name="ncnn", spec=spec, batch=1, streams=1)
    engine.run = lambda pixels, *_: ncnn.run(network, pixels)
    return multibox.Detector(engine)


def measure(options, scratch):
    network, dataset = load_network(options.run), load_dataset(options.data)
    network.spec = spec = replace(network.spec, selection=replace(network.spec.selection, vote_above=1))
    assert dataset.classes == spec.classes
    save_model(network, scratch / "plain")
    samples = dataset.splits["test"]
    paths = [str(each.path) for each in samples]

    def export(name, **keywords):
        return multibox.export(scratch / "plain", scratch / name, **keywords)

    def evaluate(model):
        return multibox.evaluate(model, options.data, split="test").ap

    def score(found):
        tables = [np.array(rows, float).reshape(-1, 6) for rows in found]
        results = tabulate(samples, [(each[:, 0].astype(int), each[:, 2:], each[:, 1]) for each in tables])
        return score_results(*results, spec.classes).ap

    yield "multibox", evaluate(scratch / "plain")
    if options.opencv:
        yield "OpenCV, C++", score(in_opencv(options.opencv, export("a.onnx"), spec.input.size_wh, paths))
    if options.browser:
        model = export("nms.onnx", profile="nms", threshold=LEAST_SCORE)
        yield "onnxruntime-web", score(in_browser(options.browser, model, paths))
    yield "ncnn", evaluate(ncnn_detector(export("a.param", profile="ncnn"), spec))
    for name, calibration in (("float", None), ("int8", options.data)):
        model = export(f"{name}.tflite", profile="tflite", int8=calibration)
        yield f"LiteRT, {name}", evaluate(model)
        if options.mediapipe:
            yield f"MediaPipe, {name}", score(in_mediapipe(options.mediapipe, model, spec.classes, paths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for argument in ("run", "data", "--opencv", "--mediapipe", "--browser"):
        parser.add_argument(argument, type=Path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        rows = [[name, f"{ap:.4f}"] for name, ap in measure(parser.parse_args(), Path(temporary))]
    common.print_table(["Runtime", "AP"], rows)
