"""Other projects' SSD checkpoints, recognised by their keys. Converting one only renames its tensors."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from multibox.errors import ModelError, UsageError
from multibox.network.presets import VOC_CLASSES, WIDE_LITE_BACKBONE, preset
from multibox.network.ssd import SSD
from multibox.network.storage import read_tensors
from multibox.notices import log
from multibox.spec import ModelSpec

State = dict[str, Tensor]

# By category id, from 1. A dash is an id that COCO does not use.
_COCO_WORDS = """
person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant - stop_sign parking_meter
bench bird cat dog horse sheep cow elephant bear zebra giraffe - backpack umbrella - - handbag tie suitcase
frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle -
wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair
couch potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave oven
toaster sink refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush
"""
_COCO_BY_ID = [word.replace("_", " ") for word in _COCO_WORDS.split()]
_COCO_IDS = {name: number for number, name in enumerate(_COCO_BY_ID, 1) if name != "-"}
_KNOWN_CLASSES = {21: ("VOC", VOC_CLASSES), 81: ("COCO", tuple(_COCO_IDS)), 91: ("COCO", tuple(_COCO_BY_ID))}
_UNUSED_NAMES = ("-", "N/A")
_COCO_SIZES = {
    "ssd300": (21, 45, 99, 153, 207, 261, 315),
    "ssd512": (20.48, 51.2, 133.12, 215.04, 296.96, 378.88, 460.8, 542.72),
}


class _Origin(NamedTuple):
    """Key prefixes, in the order of our own layers."""

    name: str
    trunk: tuple[str, ...]
    boxes: str
    classes: str


_TORCHVISION_HEADS = "head.regression_head.module_list", "head.classification_head.module_list"
_ORIGINS = (
    _Origin("amdegroot", ("vgg", "L2Norm", "extras"), "loc", "conf"),
    _Origin(
        "lufficc",
        ("backbone.vgg", "backbone.l2_norm", "backbone.extras"),
        "box_head.predictor.reg_headers",
        "box_head.predictor.cls_headers",
    ),
    _Origin(
        "torchvision", ("backbone.features", "backbone.extra.0", "backbone.l2", "backbone.extra"), *_TORCHVISION_HEADS
    ),
    _Origin("torchvision", ("backbone.features", "backbone.extra"), *_TORCHVISION_HEADS),
)


def read_state(path: Path) -> State:
    """The tensors in a checkpoint. Nothing in the file is ever run."""
    if not path.is_file():
        raise ModelError(f"{path} is not a file.")
    try:
        is_pickle = path.suffix.lower() != ".safetensors"
        content = torch.load(path, map_location="cpu", weights_only=True) if is_pickle else read_tensors(path)[0]
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, ValueError) as error:
        raise ModelError(
            f"{path} is damaged, or holds Python objects, which could run code when loaded. If you trust it, "
            "load it yourself and save only the weights: torch.save(model.state_dict(), FILE)."
        ) from error
    for key in ("model", "state_dict", "model_state_dict"):
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    tensors = content.items() if isinstance(content, dict) else ()
    renamed = {re.sub(r"^((module|_orig_mod|model)\.)+", "", str(key)): each for key, each in tensors}
    return {
        key.replace("backbone.scale_weight", "backbone.l2.weight"): each
        for key, each in renamed.items()
        if isinstance(each, Tensor)
    }


def convert(state: State, file: Path, classes: Sequence[str] | None = None, boxes: str | None = None) -> SSD:
    """The model that `state` belongs to. `boxes` says whether a VGG port has the "voc" or the "coco" box sizes."""
    if boxes not in (None, "voc", "coco"):
        raise UsageError(f"--boxes is voc or coco, not {boxes!r}.")
    origin = next((each for each in _ORIGINS if all(_layers(state, part) for part in (*each.trunk, *each[2:]))), None)
    if origin is None:
        raise ModelError(f"{file} is not an SSD checkpoint of torchvision, amdegroot/ssd.pytorch or lufficc/SSD.")
    model = SSD(_spec(state, origin, file, classes, boxes))
    theirs = list(dict.fromkeys(layer for part in (*origin.trunk, *origin[2:]) for layer in _layers(state, part)))
    ours = [(name, layer) for name, layer in model.named_modules() if _holds_tensors(layer)]
    if len(ours) != len(theirs):
        raise ModelError(f"{file} has {len(theirs)} layers, where {origin.name}'s {model.spec.preset} has {len(ours)}.")
    for (_, layer), name in zip(ours, theirs, strict=True):
        for key, tensor in layer.state_dict().items():
            source = state.get(f"{name}.{key}", tensor if key == "num_batches_tracked" else None)
            if source is None or source.shape != tensor.shape:
                raise ModelError(f"{name}.{key} in {file} is missing or has not the shape {tuple(tensor.shape)}.")
            tensor.copy_(source)
    return model.eval()


def _holds_tensors(layer: nn.Module) -> bool:
    return next(layer.parameters(recurse=False), None) is not None


def _layers(state: State, prefix: str) -> list[str]:
    names = {key.rpartition(".")[0] for key in state if key.startswith(f"{prefix}.")}
    return sorted(names, key=lambda name: [part.zfill(4) for part in name.split(".")])


def _spec(state: State, origin: _Origin, file: Path, classes: Sequence[str] | None, boxes: str | None) -> ModelSpec:
    # The last layers of the two heads have 4 and C outputs for each default box.
    box_outputs, class_outputs = (len(state[f"{_layers(state, head)[-1]}.weight"]) for head in origin[2:])
    logits = 4 * class_outputs // box_outputs
    is_lite = len(origin.trunk) == 2
    spec = preset("ssdlite320" if is_lite else "ssd512" if len(_layers(state, origin.boxes)) == 7 else "ssd300")
    spec = _with_classes(spec, logits, classes, file)
    rule, selection = spec.default_boxes, spec.selection
    if is_lite:
        log.info("Recognised torchvision's %s.", spec.preset)
        is_wide = len(state.get("backbone.features.1.3.0.weight", ())) == 960
        return replace(spec, network=replace(spec.network, backbone=WIDE_LITE_BACKBONE)) if is_wide else spec

    # torchvision builds COCO's boxes whatever the classes, amdegroot for any count but VOC's, and lufficc by data set.
    has_cocos = {"torchvision": True, "amdegroot": logits != 21, "lufficc": logits in (81, 91)}[origin.name]
    boxes = boxes or ("coco" if has_cocos else "voc")
    log.info(
        "Recognised %s's %s. Assuming %s's default boxes; --boxes changes that.",
        origin.name,
        spec.preset,
        boxes.upper(),
    )
    rule = replace(rule, sizes=_COCO_SIZES[spec.preset] if boxes == "coco" else rule.sizes, clip="centre_size")
    if origin.name == "torchvision":
        rule, selection = replace(rule, clip="size"), replace(selection, clip_before_nms=True)
    elif origin.name == "amdegroot":
        selection = replace(selection, top_k=200, max_detections=200 * len(spec.classes))
    else:
        selection = replace(selection, top_k=25_000, max_detections=100)  # it has no limit for each class
    return replace(spec, default_boxes=rule, selection=selection)


def _with_classes(spec: ModelSpec, logits: int, classes: Sequence[str] | None, file: Path) -> ModelSpec:
    if classes is None:
        if logits not in _KNOWN_CLASSES:
            raise UsageError(f"{file} has {logits - 1} classes. Name them with --classes FILE, one on each line.")
        source, classes = _KNOWN_CLASSES[logits]
        log.info("It has %d outputs with the background: assuming %s's class names.", logits, source)
    elif len(classes) == logits and re.fullmatch(r"_*(background|bg)_*", classes[0], re.IGNORECASE):
        classes = classes[1:]
    names = tuple(name for name in classes if name not in _UNUSED_NAMES)
    if len(classes) != logits - 1 or len(set(names)) < len(names):
        raise UsageError(f"{file} needs {logits - 1} different class names, and --classes has {len(set(classes))}.")
    unused = tuple(column for column, name in enumerate(classes, 1) if name in _UNUSED_NAMES)
    ids = tuple(_COCO_IDS.values()) if names == tuple(_COCO_IDS) else ()
    return replace(spec, classes=names, unused_logits=unused, category_ids=ids)
