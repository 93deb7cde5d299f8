"""The steps that a one-minute run takes, alone and beside other work.

python benchmarks/busy.py DATA
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path


def training(data, out):
    return [sys.executable, "-m", "multibox", "train", data, "--out", out, "--minutes", "1"]


def steps_beside(others, data, out):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running = [subprocess.Popen(each, **quiet) for each in others]
    try:
        subprocess.run(training(data, out), check=True)
    finally:
        for each in running:
            each.kill()
            each.wait()
    *_, last = csv.DictReader((out / "metrics.csv").read_text().splitlines())
    return int(last["step"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        loads = {
            "Nothing": [],
            "A second training": [training(data, Path(scratch, "other"))],
            "Four busy loops": [[sys.executable, "-c", "while True: pass"]] * 4,
        }
        steps = {name: steps_beside(others, data, Path(scratch, name)) for name, others in loads.items()}
    print("| Beside | Steps | Share |\n|---|---|---|")
    for name, count in steps.items():
        print(f"| {name} | {count} | {count / steps['Nothing']:.0%} |")
