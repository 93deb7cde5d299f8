"""What each part of `mobile`'s recipe is worth: COCO AP after the same epochs, with one thing changed.

python benchmarks/ablation.py DATA --test-split val --size 320x384 --epochs 15 [--rows NAME...]

The base starts from ImageNet weights, as mobile-voc's layers have learned with every part in place. It has
plain NMS, no mixup, wide jitter, the usual backbone rate and no higher rate for the class predictors.
"""

import argparse
import logging
import tempfile

import multibox

FIXED_RATES = {"recipe.augmentation.mixup_probability": 0, "recipe.solver.backbone_rate": 0.12}
WIDE_JITTER = {"recipe.augmentation.zoom": [0.5, 1.5], "recipe.augmentation.stretch": 1.45}
BASE = {"recipe.pretrained": "imagenet", "model.selection.vote_above": 1, "recipe.solver.class_rate": 1}
BASE |= FIXED_RATES | WIDE_JITTER
CHANGES = {
    "base": {},
    "the paper's scales": {"model.default_boxes.kind": "linear", "model.default_boxes.ratios": [[2, 3]]},
    "no neck": {
        "model.network.neck_channels": 0,
        "model.network.tower_depth": 0,
        "model.network.predictor": "separable",
    },
    "the original matching and loss": {
        "recipe.matching.kind": "overlap",
        "recipe.loss.classes": "softmax",
        "recipe.loss.boxes": "smooth_l1",
    },
    "AdamW": {"recipe.solver.kind": "adamw", "recipe.solver.rate": 2e-3},
    "no mosaic": {"recipe.augmentation.mosaic_probability": 0},
    "voting": {"model.selection.vote_above": None},
    "mixup and the backbone rate that it chooses": dict.fromkeys(FIXED_RATES),
    "the size and crops that it chooses": {"model.input.width": None, "model.input.height": None},
    "starting from mobile-voc": {"recipe.pretrained": True},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--test-split", default="test")
    parser.add_argument("--size", default="320")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", nargs="+", choices=CHANGES, default=list(CHANGES))
    options = parser.parse_args()
    logging.getLogger("multibox").setLevel("ERROR")
    fixed = {"size": options.size, "epochs": options.epochs, "seed": options.seed, "val_split": "none"}
    print("| Change | AP | AP50 |\n|---|---|---|")
    for name in options.rows:
        with tempfile.TemporaryDirectory() as run:
            detector = multibox.train(options.data, run, settings=BASE | CHANGES[name], **fixed)
            scores = multibox.evaluate(detector, options.data, split=options.test_split)
        print(f"| {name} | {scores.ap:.3f} | {scores.ap50:.3f} |", flush=True)
