"""multibox's network, matcher and loss in a loop of your own: python examples/own_loop.py DATA OUT [STEPS]"""

import sys

import numpy as np
import torch

from multibox.data.loading import load_dataset
from multibox.data.pictures import read_picture
from multibox.exchange.onnx_export import save_model
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.training.augmentation import Augmenter, Example
from multibox.training.losses import MultiBoxLoss
from multibox.training.recipe import RECIPES
from multibox.training.targets import Targets

dataset, recipe, rng = load_dataset(sys.argv[1]), RECIPES["mobile"], np.random.default_rng(0)
model = SSD(preset("mobile", dataset.classes, size_wh=(128, 128)))  # pretrained=True starts from ImageNet weights
criterion = MultiBoxLoss(model, recipe.matching, recipe.loss)  # with the model alone, the original's
augment = Augmenter(recipe.augmentation, model.spec.input)
optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3)

for step in range(int(sys.argv[3]) if len(sys.argv) > 3 else 1000):
    samples = rng.choice(dataset.splits.get("train", dataset.samples), 8)
    examples = [augment(Example(read_picture(s.path).pixels, s.boxes_xyxy, s.labels), rng) for s in samples]
    pixels, boxes, labels, _ = zip(*examples, strict=True)
    offsets, logits = model(torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2))
    loss = criterion(offsets, logits, Targets.pad(boxes, labels)).total
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"step {step}: loss {loss.item():.3f}")

save_model(model, sys.argv[2])
