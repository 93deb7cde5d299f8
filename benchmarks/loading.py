"""Loading an annotation file the size of COCO, and a tenth of it, beside pycocotools.

python benchmarks/loading.py

The files have boxes and no polygons, which is the case that favours pycocotools. Each load is a new process.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

LOADERS = {
    "pycocotools": "from pycocotools.coco import COCO as load",
    "multibox": "from multibox.data.loading import load_dataset as load",
}
MEASURE = """
import sys, time
{}
start = time.perf_counter()
loaded = load(sys.argv[1])
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_annotations(path, pictures, boxes):
    rng = np.random.default_rng(0)
    images = [{"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in range(pictures)]
    columns = rng.integers(pictures, size=boxes), rng.integers(1, 81, boxes), rng.uniform(2, 230, (boxes, 4)).round(2)
    annotations = [
        {"id": i, "image_id": image, "category_id": kind, "bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}
        for i, (image, kind, box) in enumerate(zip(*(column.tolist() for column in columns), strict=True))
    ]
    categories = [{"id": i, "name": f"class {i}"} for i in range(1, 81)]
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def measure(loader, path):
    command = [sys.executable, "-c", MEASURE.format(LOADERS[loader]), path]
    runs = [subprocess.check_output(command, text=True).splitlines()[-1].split() for _ in range(3)]
    return min(float(seconds) for seconds, _ in runs), min(int(kilobytes) for _, kilobytes in runs) / 1024


if __name__ == "__main__":
    print("| Pictures | Boxes | pycocotools | multibox | Speed | Memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for pictures, boxes in ((12_000, 86_000), (120_000, 860_000)):
            file = Path(scratch, str(pictures), "annotations/instances.json")
            write_annotations(file, pictures, boxes)
            theirs, ours = (measure(loader, file) for loader in LOADERS)
            cells = " | ".join(f"{seconds:.3f} s, {megabytes:.0f} MB" for seconds, megabytes in (theirs, ours))
            print(f"| {pictures:,} | {boxes:,} | {cells} | {theirs[0] / ours[0]:.1f} | {ours[1] / theirs[1]:.2f} |")
