"""The start of a run: the model to train and the recipe it will follow."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from msgspec.structs import replace

from multibox.data.dataset import Sample
from multibox.data.sizing import choose_crop, choose_input, with_trained_scale
from multibox.inference.loading import WEIGHTS_FILE
from multibox.network.presets import preset
from multibox.network.ssd import SSD
from multibox.network.storage import load_weights
from multibox.network.transfer import has_same_trunk, shares_classes, transfer
from multibox.notices import log
from multibox.report.progress import clock_time
from multibox.spec import ModelSpec
from multibox.training import planning
from multibox.training.configuration import Settings, without_pretraining
from multibox.training.recipe import Recipe
from multibox.training.team import Team
from multibox.workflows.models import PACKAGED_FOLDER, PACKAGED_MODEL

_FOCUS_ON_CROPS = 0.6  # most windows of a large picture would otherwise be empty


class Plan(NamedTuple):
    recipe: Recipe
    speed: float  # pictures a second
    seconds: float


def build_model(settings: Settings, start: SSD | None) -> SSD:
    """The network with its starting weights."""
    spec, pretrained = settings.spec, settings.recipe.pretrained
    packaged = _packaged_start(spec) if pretrained is True and start is None else None
    if packaged:
        spec = replace(spec, input=replace(spec.input, mean=packaged.spec.input.mean, std=packaged.spec.input.std))
    torch.manual_seed(settings.recipe.seed)
    model = SSD(spec, pretrained=bool(pretrained) and not (start or packaged))
    if start:
        transfer(start, model)
    elif packaged:
        log.info("Starting from the layers of %s.", PACKAGED_MODEL)
        transfer(packaged, model, predictors=False)  # they belong to its default boxes, and ours are fitted anew
    size = sum(parameter.numel() for parameter in model.parameters())
    log.info("%s, %.1f M parameters.", spec.describe(), size / 1e6)
    if spec.input.tiled:
        log.info("  The objects are small for their pictures, which are tiled at scale %g.", spec.input.trained_scale)
    for each in model.spec.maps if spec.default_boxes.kind == "fitted" else ():
        shapes = "  ".join(f"{width:.0f}x{height:.0f}" for width, height in each.shapes_wh)
        log.info("  Default boxes on the %dx%d map: %s", each.columns, each.rows, shapes)
    return model


def _packaged_start(spec: ModelSpec) -> SSD | None:
    """The packaged detector, unless the design's backbone or extra layers are others."""
    return load_weights(PACKAGED_FOLDER / WEIGHTS_FILE) if has_same_trunk(preset("mobile"), spec) else None


def fit_to_data(settings: Settings, classes: tuple[str, ...], samples: Sequence[Sample], start: SSD | None) -> Settings:
    """The settings for these classes, with whatever the user left open chosen from the training labels."""
    ids = samples[0].category_ids or {}
    category_ids = tuple(ids[name] for name in classes) if set(classes) <= set(ids) else ()
    spec = replace(settings.spec, classes=classes, category_ids=category_ids, unused_logits=())
    spec, augmentation = planning.with_room_for_crowds(spec, samples), settings.recipe.augmentation

    def is_open(*keys: str) -> bool:
        return not any(map(settings.is_given, keys))

    if is_open("model.selection.threshold"):
        spec = replace(spec, selection=replace(spec.selection, threshold=0.5))
    keeps_boxes = start is not None and shares_classes(start.spec, classes)
    if (
        spec.preset == "mobile"
        and augmentation.framing == "jitter"
        and not keeps_boxes
        and is_open("model.input.width", "model.input.height", "model.input.tiled")
    ):
        spec = replace(spec, input=choose_input(spec.input, samples, settings.recipe.minutes))
    if (augmentation.framing, spec.default_boxes.kind) == ("jitter", "fitted") and not augmentation.crop:
        augmentation = replace(augmentation, crop=choose_crop(spec.input, samples, settings.recipe.minutes))
    if augmentation.crop and is_open("recipe.augmentation.focus"):
        augmentation = replace(augmentation, focus=_FOCUS_ON_CROPS)
    spec = replace(spec, input=with_trained_scale(spec.input, samples))
    if spec.default_boxes.kind == "fitted" and not keeps_boxes and is_open("model.default_boxes.shapes"):
        if is_open("model.network.maps"):
            spec = replace(spec, network=replace(spec.network, maps=()))
        spec = planning.fit_default_boxes(replace(spec, default_boxes=replace(spec.default_boxes, shapes=())), samples)
    if augmentation.mosaic_probability and is_open("recipe.augmentation.mosaic_probability"):
        augmentation = replace(augmentation, mosaic_probability=planning.mosaic_probability(samples))
    solver = settings.recipe.solver
    if spec.preset == "mobile" and is_open("recipe.solver.backbone_rate"):
        solver = replace(solver, backbone_rate=planning.backbone_rate(samples, solver.backbone_rate))
    recipe = replace(settings.recipe, augmentation=augmentation, solver=solver)
    return settings._replace(spec=spec, recipe=_with_mixup(settings, recipe, samples, passes=0))


def _with_mixup(settings: Settings, recipe: Recipe, samples: Sequence[Sample], passes: float) -> Recipe:
    if recipe.augmentation.framing != "jitter" or settings.is_given("recipe.augmentation.mixup_probability"):
        return recipe
    chance = planning.mixup_probability(samples, passes)
    return replace(recipe, augmentation=replace(recipe.augmentation, mixup_probability=chance))


def settle_recipe(
    settings: Settings, model: SSD, samples: Sequence[Sample], device: torch.device, team: Team, from_weights: bool
) -> Plan:
    """Decide the budget, and what follows from it."""
    has_learned = settings.recipe.pretrained or from_weights
    recipe = settings.recipe if has_learned else without_pretraining(settings)
    if not (recipe.minutes or recipe.epochs or recipe.iterations):
        recipe = replace(recipe, epochs=planning.default_epochs(len(samples)))
    speed = sum(team.gather(planning.measure_speed(model, recipe, samples, device)))
    pictures = 60 * recipe.minutes * speed if recipe.minutes else (recipe.epochs or inf) * len(samples)
    if not settings.is_given("recipe.batch"):
        fitted = planning.fit_batch(recipe, pictures, team.size)
        recipe = replace(fitted, solver=recipe.solver) if settings.is_given("recipe.solver.rate") else fitted
    seconds = planning.expected_seconds(recipe, len(samples), speed)
    if has_learned:
        passes = seconds * speed / len(samples) / planning.crops_per_picture(model.spec, recipe, samples)
        recipe = _with_mixup(settings, recipe, samples, passes)
    length = f"{recipe.iterations} iterations" if recipe.iterations else f"{recipe.epochs} epochs"
    budget = f"{recipe.minutes:g} min" if recipe.minutes else f"{length}, about {clock_time(seconds)}"
    where = f"{device.type} in {team.size} processes" if team.size > 1 else device
    log.info("Budget: %s, at batch %d on %s.", budget, recipe.pictures_per_step, where)
    log.info("Rate: %g, and %g of that in the backbone.", recipe.solver.rate, recipe.solver.backbone_rate)
    log.info("Augmentation: %s.", recipe.augmentation.describe())
    return Plan(recipe, speed, seconds)
