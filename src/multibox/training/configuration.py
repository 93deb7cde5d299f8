"""Settings in layers: a preset, then a TOML file, then single values."""

import tomllib
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomli_w
from msgspec.structs import replace

from multibox.data.formats.syntax import UnreadableError, read_text
from multibox.errors import UsageError
from multibox.network.presets import preset, resized
from multibox.network.vgg import CONVOLUTIONS_PER_STAGE
from multibox.spec import ModelSpec, Record
from multibox.training.recipe import Recipe, recipe_for

Table = dict[str, Any]
_BUDGETS = ("minutes", "epochs", "iterations")
_NOT_SETTINGS = ("preset", "classes", "category_ids", "unused_logits", "maps", "scores", "format_version")


class _Both(Record, frozen=True):
    model: ModelSpec
    recipe: Recipe


class Settings(NamedTuple):
    spec: ModelSpec
    recipe: Recipe
    given: Table  # only what the user set

    def is_given(self, key: str) -> bool:
        return reduce(lambda table, part: (table or {}).get(part), key.split("."), self.given) is not None  # type: ignore[arg-type,return-value]


def gather(config: Path | None, values: Mapping[str, Any]) -> Table:
    """What a user set, as one table. `values` has dotted keys such as `recipe.solver.rate`, and None sets nothing."""
    try:
        given = tomllib.loads(read_text(config)) if config else {}
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{config} is not valid TOML: {error}.") from error
    except UnreadableError as error:
        raise UsageError(str(error)) from error
    values = {key: value for key, value in values.items() if value is not None}
    if isinstance(given.get("recipe"), dict) and any(f"recipe.{name}" in values for name in _BUDGETS):
        given["recipe"] = {key: value for key, value in given["recipe"].items() if key not in _BUDGETS}
    for key, value in values.items():
        given = _overlay(given, reduce(lambda inner, part: {part: inner}, reversed(key.split(".")), value))
    return given


def resolve(given: Table, base: ModelSpec | None = None) -> Settings:
    """Lay the given settings over their preset, or over the model `base`, and adjust what follows from them."""
    changes = {key: value for key, value in given.items() if key != "preset"}
    base = base or preset(str(given.get("preset", "mobile")))
    try:
        both = msgspec.convert(_overlay(msgspec.to_builtins(_Both(base, recipe_for(base))), changes), _Both)
    except msgspec.ValidationError as error:
        raise UsageError(f"A setting is wrong: {str(error).replace('`$.', '`')}.") from error
    if fixed := [key for key in _NOT_SETTINGS if key in given.get("model", {})]:
        raise UsageError(f"model.{fixed[0]} is not a setting: it follows from the data, the network or the loss.")
    settings = Settings(both.model, both.recipe, given)
    if sum(getattr(settings.recipe, name) is not None for name in _BUDGETS) > 1:
        raise UsageError("Give one budget: minutes, epochs or iterations.")
    if settings.recipe.batch < 2 and settings.spec.network.extra_style == "separable":
        raise UsageError("This model has batch norms, which need a recipe.batch of at least 2.")
    augmentation = settings.recipe.augmentation
    if augmentation.crop and (augmentation.framing, settings.spec.default_boxes.kind) != ("jitter", "fitted"):
        raise UsageError("Training on crops needs the jitter framing and fitted default boxes, as `mobile` has.")
    if settings.spec.input.tiled and not settings.spec.input.trained_scale:
        raise UsageError("model.input.tiled needs model.input.trained_scale, such as 1 for tiles at full resolution.")
    return settings._replace(spec=_follow_through(settings, base))


def _follow_through(settings: Settings, base: ModelSpec) -> ModelSpec:
    spec = settings.spec
    network, rule = spec.network, spec.default_boxes
    is_vgg = network.backbone.partition(".")[0] in CONVOLUTIONS_PER_STAGE
    if is_vgg and base.network.atrous and not network.atrous and not settings.is_given("model.network.extras"):
        network = replace(network, extras=network.extras[1:])  # fc7 has moved into the first extra layer's place
    usual = resized(base, spec.input.size_wh).default_boxes
    if not settings.is_given("model.default_boxes.sizes"):
        rule = replace(rule, sizes=usual.sizes)
    if not settings.is_given("model.default_boxes.steps"):
        rule = replace(rule, steps=usual.steps if rule.kind == usual.kind else ())
    scores = "softmax" if settings.recipe.loss.classes == "softmax" else "sigmoid"
    return replace(spec, network=network, default_boxes=rule, scores=scores)


def without_pretraining(settings: Settings) -> Recipe:
    """Random weights are not worth freezing or sparing."""
    recipe = replace(settings.recipe, frozen_stride=0, frozen_norms=False, frozen_depthwise=False)
    if settings.is_given("recipe.solver.backbone_rate"):
        return recipe
    return replace(recipe, solver=replace(recipe.solver, backbone_rate=1))


def to_toml(spec: ModelSpec, recipe: Recipe) -> str:
    """Every setting of a run, in the form that `--config` reads."""
    model = {key: value for key, value in msgspec.to_builtins(spec).items() if key not in _NOT_SETTINGS}
    return tomli_w.dumps(
        {"preset": spec.preset, "model": _without_none(model), "recipe": _without_none(msgspec.to_builtins(recipe))}
    )


def _without_none(table: Table) -> Table:
    return {
        key: _without_none(each) if isinstance(each, dict) else each for key, each in table.items() if each is not None
    }


def _overlay(under: Table, over: Table) -> Table:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _overlay(under[key], value) if both_tables else value
    return merged
