"""TFLite's model metadata, as MediaPipe's ObjectDetector reads it.

MediaPipe's own writer would bring a second OpenCV and a runtime that reports its use to Google.
"""

import io
import zipfile
from typing import Any

import flatbuffers
import numpy as np

from multibox.data.formats.writers import class_list_file
from multibox.files import LABELS_FILE
from multibox.inference.engines.litert import SPEC_FILE
from multibox.spec import ModelSpec

# Each table's fields in the order of metadata_schema.fbs, as far as they are used. A union is two fields.
_FIELDS = {
    "ModelMetadata": ("name", "description", "version", "subgraph_metadata"),
    "SubGraphMetadata": ("name", "description", "input_tensor_metadata", "output_tensor_metadata"),
    "TensorMetadata": (
        *("name", "description", "dimension_names", "content"),
        *("process_units", "stats", "associated_files"),
    ),
    "Content": ("content_properties_type", "content_properties", "range"),
    "ValueRange": ("min", "max"),
    "FeatureProperties": (),
    "ImageProperties": ("color_space",),
    "BoundingBoxProperties": ("index", "type"),
    "ProcessUnit": ("options_type", "options"),
    "ScoreThresholdingOptions": ("global_score_threshold",),
    "AssociatedFile": ("name", "description", "type"),
}
_FEATURE, _IMAGE, _BOUNDING_BOX = map(np.uint8, (1, 2, 3))
_RGB, _BOUNDARIES, _SCORE_THRESHOLDING, _TENSOR_VALUE_LABELS = map(np.uint8, (1, 1, 3, 3))

Table = dict[int, Any]  # by slot


def describe(spec: ModelSpec) -> bytes:
    along_last_axis = _table("ValueRange", min=np.int32(2), max=np.int32(2))

    def tensor(name: str, kind: np.uint8, properties: Table, axes: Table | None = None, **more: Any) -> Table:
        content = _table("Content", content_properties_type=kind, content_properties=properties, range=axes)
        return _table("TensorMetadata", name=name, content=content, **more)

    feature = _FEATURE, _table("FeatureProperties")
    corners = _table("BoundingBoxProperties", index=np.array([1, 0, 3, 2], np.uint32), type=_BOUNDARIES)
    labels = _table("AssociatedFile", name=LABELS_FILE, type=_TENSOR_VALUE_LABELS)
    least = _table("ScoreThresholdingOptions", global_score_threshold=np.float32(min(spec.thresholds)))
    threshold = _table("ProcessUnit", options_type=_SCORE_THRESHOLDING, options=least)
    graph = _table(
        "SubGraphMetadata",
        input_tensor_metadata=[tensor("image", _IMAGE, _table("ImageProperties", color_space=_RGB))],
        output_tensor_metadata=[  # MediaPipe finds them by these names
            tensor("location", _BOUNDING_BOX, corners, along_last_axis),
            tensor("category", *feature, along_last_axis, associated_files=[labels]),
            tensor("score", *feature, along_last_axis, process_units=[threshold]),
            tensor("number of detections", *feature),
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, _table("ModelMetadata", name="ObjectDetector", subgraph_metadata=[graph])), b"M001")
    return bytes(builder.Output())


def with_files(model: bytes, spec: ModelSpec) -> bytes:
    """The files that belong to a model follow it, as an uncompressed zip."""
    packed = io.BytesIO(model)
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), class_list_file(spec.classes))
        archive.writestr(zipfile.ZipInfo(SPEC_FILE), spec.to_json())
    return packed.getvalue()


def _table(kind: str, /, **fields: Any) -> Table:
    return {_FIELDS[kind].index(name): value for name, value in fields.items() if value is not None}


def _write(builder: flatbuffers.Builder, value: Any) -> int:
    """Returns its offset. Whatever a table or a vector points to must be written before it."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_write(builder, each) for each in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {slot: _write(builder, each) for slot, each in value.items() if not isinstance(each, np.generic)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, each in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            getattr(builder, f"Prepend{each.dtype.name.capitalize()}Slot")(slot, each.item(), 0)
    return builder.EndObject()
