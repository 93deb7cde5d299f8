"""What a preset's name stands for."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from multibox.inference.loading import PACKAGED_FOLDER
from multibox.network.presets import preset as design
from multibox.runs.rules import Rule, backbone_rate, input_size
from multibox.spec import ModelSpec
from multibox.training.recipe import RECIPES, Recipe


class Preset(NamedTuple):
    spec: ModelSpec
    recipe: Recipe
    rules: tuple[Rule, ...] = ()  # its own, which come before those that every plan follows
    start: Path | None = None  # a model whose layers it starts from; without one, ImageNet weights

    def recipe_for(self, spec: ModelSpec) -> Recipe:
        """With a class loss that suits the kind of scores that `spec` has."""
        loss = self.recipe.loss
        if (loss.classes == "softmax") != (spec.scores == "softmax"):
            loss = replace(loss, classes="softmax" if spec.scores == "softmax" else "focal")
        return replace(self.recipe, loss=loss)


DEFAULT = "mobile"
_PRESETS = {name: Preset(design(name), recipe) for name, recipe in RECIPES.items()}
_PRESETS["mobile"] = _PRESETS["mobile"]._replace(rules=(input_size, backbone_rate), start=PACKAGED_FOLDER)


def preset(name: str) -> Preset:
    return _PRESETS[design(name).preset]  # which refuses an unknown name
