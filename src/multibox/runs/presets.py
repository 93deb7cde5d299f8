"""What a preset's name stands for."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from multibox.errors import UsageError
from multibox.inference.loading import PACKAGED_FOLDER
from multibox.network.compatibility import has_same_trunk
from multibox.network.presets import preset as design
from multibox.runs.rules import SIZES, Rule, backbone_rate, input_size
from multibox.spec import ModelSpec
from multibox.training.recipe import RECIPES, Recipe


class Preset(NamedTuple):
    spec: ModelSpec
    recipe: Recipe
    rules: tuple[Rule, ...] = ()  # its own, which come before those that every plan follows
    start: Path | None = None  # a model whose layers it starts from; without one, ImageNet weights
    cost: float = 1  # of a training step, for the rules that were tuned on `mobile`

    def start_for(self, spec: ModelSpec, recipe: Recipe) -> Path | None:
        """`start`, if the recipe wants it and its layers fit."""
        return self.start if recipe.pretrained is True and has_same_trunk(self.spec, spec) else None

    def recipe_for(self, spec: ModelSpec) -> Recipe:
        """With a class loss that suits the kind of scores that `spec` has."""
        loss = self.recipe.loss
        if (loss.classes == "softmax") != (spec.scores == "softmax"):
            loss = replace(loss, classes="softmax" if spec.scores == "softmax" else "focal")
        return replace(self.recipe, loss=loss)


DEFAULT, AUTO = "mobile", "auto"  # the second stands for whichever of the sizes suits the budget
_PRESETS = {name: Preset(design(name), recipe) for name, recipe in RECIPES.items()}
for _name, _size in SIZES.items():
    _PRESETS[_name] = _PRESETS[_name]._replace(
        rules=(input_size, backbone_rate), start=PACKAGED_FOLDER, cost=_size.cost
    )


def preset(name: str) -> Preset:
    try:
        return _PRESETS[design(name).preset]
    except UsageError as error:
        raise UsageError(f"{error} Or let {AUTO} pick a size for the budget.") from None
