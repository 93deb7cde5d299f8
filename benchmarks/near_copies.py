"""How `check` and the start of `train` scale with photos, a tenth of which are near-copies of others.

python benchmarks/near_copies.py [--folder DIR]

It draws 50,000 photos (about 7 GB): 60% at 640x480, 30% at 1280x960 and 10% at 2048x1536. With --folder they are kept
for the next run. The copies are smaller and saved again, and their names give nothing away.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import numpy as np

SIZES, SHARES = [(640, 480), (1280, 960), (2048, 1536)], [0.6, 0.3, 0.1]
COMMAND = [sys.executable, "-m", "multibox"]
# Ends the process as the first training step ends.
FIRST_STEP = """
import os, multibox.cli.app, multibox.training.trainer as module
step = module.Trainer.step
module.Trainer.step = lambda *args, **keywords: (step(*args, **keywords), os._exit(0))
multibox.cli.app.main()
"""


@cache
def grain(size_wh):
    return np.random.default_rng(0).integers(0, 18, (*size_wh[::-1], 3), np.uint8)


def write_photo(folder, number):
    """Every tenth is a copy of the one before."""
    is_copy = number % 10 == 9
    rng = np.random.default_rng(number - is_copy)
    size = SIZES[rng.choice(len(SIZES), p=SHARES)]
    coarse, fine = (cv2.resize(rng.integers(0, 238, (n, n, 3), np.uint8), (320, 240)) for n in (8, 80))
    pixels = cv2.add(cv2.resize(cv2.addWeighted(coarse, 0.7, fine, 0.3, 0), size), grain(size))
    if is_copy:
        pixels = cv2.resize(pixels, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA)
    rows = [
        f"{rng.integers(3)} {x:.4f} {y:.4f} {w / 3:.4f} {h / 3:.4f}" for x, y, w, h in rng.uniform(0.2, 0.8, (3, 4))
    ]
    (folder / f"{number}.txt").write_text("\n".join(rows))
    cv2.imwrite(str(folder / f"{number}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 75 if is_copy else 85])


def data_set(root, count, with_validation):
    """Links to the first `count` photos. With validation, the copies make up `val`."""
    folder = root / f"{count}-{'split' if with_validation else 'unsplit'}"
    if not folder.exists():
        (photos := root / "photos").mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            missing = [number for number in range(count) if not (photos / f"{number}.jpg").exists()]
            list(pool.map(lambda number: write_photo(photos, number), missing))
        for number in range(count):
            place = folder / ("val" if with_validation and number % 10 == 9 else "train")
            place.mkdir(parents=True, exist_ok=True)
            for name in (f"{number}.jpg", f"{number}.txt"):
                (place / name).hardlink_to(photos / name)
        (folder / "classes.txt").write_text("a\nb\nc")
    return folder


def timed(*command):
    start, used = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return f"{time.perf_counter() - start:.1f} | {sum(os.times()[2:4]) - used:.1f}", done.stdout


def main(root, checked, trained):
    print(
        "| Command | Pictures | GB | Validation | Seconds | CPU seconds | Copies found |\n|---|---|---|---|---|---|---|"
    )
    for command, counts in (("check", checked), ("train, to the first step", trained)):
        for count, given in ((count, given) for count in counts for given in (True, False)):
            data, found = data_set(root, count, given), "-"
            if command == "check":
                seconds, output = timed(*COMMAND, "check", data, "--json")
                report = json.loads(output)
                crossing = sum(each["kind"] == "near_copy" for each in report["problems"])
                found = f"{crossing if given else report['near_copies']['groups']:,} of {count // 10:,}"
            else:
                with tempfile.TemporaryDirectory() as out:
                    seconds, _ = timed(sys.executable, "-c", FIRST_STEP, "train", data, "--out", out, "--minutes", "30")
            gigabytes = sum(path.stat().st_size for path in data.rglob("*.jpg")) / 1e9
            cells = command, f"{count:,}", f"{gigabytes:.1f}", "given" if given else "cut", seconds, found
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--check", type=int, nargs="*", default=[2_000, 20_000], metavar="PICTURES")
    parser.add_argument("--train", type=int, nargs="*", default=[2_000, 50_000], metavar="PICTURES")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.folder or Path(scratch), options.check, options.train)
