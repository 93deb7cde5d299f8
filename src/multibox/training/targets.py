"""What the network should find in a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from multibox.data.dataset import Mark, Sample

# Labels below zero. Among objects they mean padding and a crowd; among default boxes, background and left out.
NOTHING, IGNORED = -1, -2


def target_labels(sample: Sample) -> np.ndarray:
    return np.where(sample.marks == Mark.CROWD, IGNORED, sample.labels)


class Targets(NamedTuple):
    """The objects of N pictures, padded to G each: corners [N, G, 4] in input pixels, and class indices [N, G]."""

    boxes_xyxy: Tensor
    labels: Tensor

    @staticmethod
    def pad(boxes_xyxy: Sequence[ArrayLike], labels: Sequence[ArrayLike]) -> "Targets":
        """From one array of boxes and one of labels for each picture."""
        most = max(1, *(np.size(each) for each in labels))
        all_boxes = np.zeros((len(labels), most, 4), np.float32)
        all_labels = np.full((len(labels), most), NOTHING, np.int64)
        for index, (corners, classes) in enumerate(zip(boxes_xyxy, labels, strict=True)):
            corners, classes = np.asarray(corners).reshape(-1, 4), np.asarray(classes)
            order = np.lexsort((classes, *corners.T))  # so that ties never depend on the order of annotation
            all_boxes[index, : len(order)], all_labels[index, : len(order)] = corners[order], classes[order]
        return Targets(torch.from_numpy(all_boxes), torch.from_numpy(all_labels))

    def to(self, device: torch.device) -> "Targets":
        return Targets(self.boxes_xyxy.to(device, non_blocking=True), self.labels.to(device, non_blocking=True))
