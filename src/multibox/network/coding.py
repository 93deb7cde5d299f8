"""Boxes as offsets from default boxes, and back. Everything is in input pixels."""

from math import log

import torch
from torch import Tensor, nn

from multibox.geometry.boxes import centres, cxcywh_to_xyxy, from_centres, sizes_wh
from multibox.spec import Coding

# An untrained network must not overflow the exponential. torchvision has the same bound.
_MAX_LOG_GROWTH = log(1000 / 16)


class BoxCoder(nn.Module):
    """Codes [..., P, 4] boxes against all P default boxes, or [..., 4] boxes against those that `rows` picks."""

    priors_cxcywh: Tensor
    priors_xyxy: Tensor
    variances: Tensor

    def __init__(self, priors_cxcywh: Tensor, coding: Coding, size_wh: tuple[int, int]) -> None:
        super().__init__()
        self.kind = coding.kind
        # Caffe's plain corner offsets are shares of the picture, not pixels.
        unit = torch.tensor(size_wh * 2) if coding.kind == "corner" else 1
        self.register_buffer("priors_cxcywh", priors_cxcywh, persistent=False)
        self.register_buffer("priors_xyxy", cxcywh_to_xyxy(priors_cxcywh), persistent=False)
        self.register_buffer("variances", torch.tensor(coding.variances) * unit, persistent=False)

    def encode(self, boxes_xyxy: Tensor, rows: Tensor | None = None) -> Tensor:
        centre, size, corners = self._priors(rows)
        if self.kind == "centre_size":
            shift = torch.cat([(centres(boxes_xyxy) - centre) / size, (sizes_wh(boxes_xyxy) / size).log()], -1)
        elif self.kind == "corner_size":
            shift = (boxes_xyxy - corners) / torch.cat([size, size], -1)
        else:
            shift = boxes_xyxy - corners
        return shift / self.variances

    def decode(self, offsets: Tensor, rows: Tensor | None = None) -> Tensor:
        centre, size, corners = self._priors(rows)
        shift = offsets.float() * self.variances
        if self.kind == "centre_size":
            return from_centres(centre + shift[..., :2] * size, size * shift[..., 2:].clamp(max=_MAX_LOG_GROWTH).exp())
        if self.kind == "corner_size":
            return corners + shift * torch.cat([size, size], -1)
        return corners + shift

    def _priors(self, rows: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        priors, corners = self.priors_cxcywh, self.priors_xyxy
        if rows is not None:
            priors, corners = priors[rows], corners[rows]
        return priors[..., :2], priors[..., 2:], corners
