"""Which default box answers for which object.

N pictures have G objects and P default boxes each. A matcher returns owners [N, P]: the index of each default
box's object, or NOTHING.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from multibox.geometry.boxes import area, centres, intersection, iou
from multibox.network.coding import BoxCoder
from multibox.spec import FeatureMap
from multibox.training.recipe import Matching
from multibox.training.targets import IGNORED, NOTHING, Targets

_NO_OVERLAP = 1e-6
_OVERLAP_POWER = 4
_TIE_BREAK = 1e-9  # where no prediction touches the object, the best fitting default boxes take it


def match_by_overlap(overlaps: Tensor, threshold: float = 0.5) -> Tensor:
    """The original's two stages, on IoUs [N, G, P] between objects and default boxes.

    First the best free pair is joined, again and again, so every object gets a box of its own. Then each box that
    is still free takes its best object, if they overlap by `threshold`.
    """
    best, owners = overlaps.max(1)
    owners[(best < threshold) | (best <= _NO_OVERLAP)] = NOTHING
    free = overlaps.clone()
    objects = torch.arange(overlaps.shape[1], device=overlaps.device)
    # Pairs that are each other's best are exactly those the greedy order would join, so they are joined together.
    while True:
        value, wanted = free.max(2)
        suitors = free.gather(2, wanted[:, None].expand(-1, len(objects), -1)).argmax(1)
        picture, winner = ((suitors == objects) & (value > _NO_OVERLAP)).nonzero(as_tuple=True)
        if not len(picture):
            return owners
        box = wanted[picture, winner]
        owners[picture, box] = winner
        free[picture, winner] = 0
        free[picture, :, box] = 0


def match_by_alignment(
    targets: Targets, offsets: Tensor, logits: Tensor, maps: Sequence[FeatureMap], coder: BoxCoder, settings: Matching
) -> Tensor:
    """Task-aligned assignment (TOOD, Feng et al. 2021): of the boxes near an object, those that predict it best.

    Every object gets the same number however small it is, and the cost does not grow with P.
    """
    objects = targets.boxes_xyxy[:, :, None]

    # The candidates [N, G, K]: the nearby default boxes whose own shape and place fit best.
    nearby, on_map = _nearby_boxes(centres(targets.boxes_xyxy), maps)
    fit = iou(objects, coder.priors_xyxy[nearby]).where(on_map, -1)
    fit, best = fit.topk(min(settings.candidates, fit.shape[2]))
    candidates = nearby.gather(2, best)

    # Alignment joins how well a candidate's prediction overlaps the object with its score for the object's class.
    picture = torch.arange(len(candidates), device=candidates.device)[:, None, None]
    overlap = iou(objects, coder.decode(offsets[picture, candidates], candidates))
    score = logits[picture, candidates, targets.labels.clamp(min=0)[..., None]].float().sigmoid()
    alignment = overlap**_OVERLAP_POWER * score.sqrt() + _TIE_BREAK * fit
    alignment = alignment.where((fit > 0) & (targets.labels >= 0)[..., None], 0)
    alignment, best = alignment.topk(min(settings.positives, candidates.shape[2]))

    # A box that two objects want goes to the one it overlaps more, but an object's first choice outranks both.
    claims = overlap.gather(2, best) + 1
    claims[..., 0] += 1
    return _strongest_claimants(candidates.gather(2, best), claims.where(alignment > 0, 0), offsets.shape[1])


def _strongest_claimants(wanted: Tensor, claims: Tensor, box_count: int) -> Tensor:
    """Owners [N, P], from the default boxes [N, G, K] that each object wants and its claims to them. 0 is no claim."""
    pictures, objects, choices = wanted.shape
    wanted, claims = wanted.flatten(1), claims.flatten(1)
    strongest = claims.new_zeros(pictures, box_count).scatter_reduce_(1, wanted, claims, "amax")
    wins = (claims > 0) & (claims == strongest.gather(1, wanted))
    # As floats, because Apple's GPUs cannot scatter the maximum of 64-bit integers.
    claimants = torch.arange(objects, device=wanted.device, dtype=claims.dtype).repeat_interleave(choices)
    owners = claims.new_full((pictures, box_count), NOTHING)
    return owners.scatter_reduce_(1, wanted, claimants.where(wins, NOTHING), "amax").long()


def _nearby_boxes(centres_xy: Tensor, maps: Sequence[FeatureMap]) -> tuple[Tensor, Tensor]:
    """The default boxes of the 3x3 cells around each centre on every map, and which of them exist."""
    rows, on_map, start = [], [], 0
    around = torch.arange(-1, 2, device=centres_xy.device)
    for each in maps:
        shapes = len(each.shapes_wh)
        x = (centres_xy[..., 0] / each.step_xy[0]).long()[..., None, None] + around
        y = (centres_xy[..., 1] / each.step_xy[1]).long()[..., None, None] + around[:, None]
        inside = (x >= 0) & (x < each.columns) & (y >= 0) & (y < each.rows)
        cells = (y * each.columns + x).where(inside, 0)[..., None]
        rows.append((start + cells * shapes + torch.arange(shapes, device=x.device)).flatten(2))
        on_map.append(inside.flatten(2).repeat_interleave(shapes, 2))
        start += each.box_count
    return torch.cat(rows, 2), torch.cat(on_map, 2)


def labels_of(owners: Tensor, targets: Targets, priors_xyxy: Tensor) -> Tensor:
    """Each default box's class [N, P]: its object's, else IGNORED if it lies mostly in a crowd, else NOTHING."""
    labels = targets.labels.gather(1, owners.clamp(min=0)).where(owners >= 0, NOTHING)
    picture, crowd = (targets.labels == IGNORED).nonzero(as_tuple=True)
    if len(picture):
        covered = intersection(targets.boxes_xyxy[picture, crowd][:, None], priors_xyxy) > area(priors_xyxy) / 2
        in_crowd = torch.zeros_like(labels).index_add_(0, picture, covered.long()) > 0
        labels[in_crowd & (labels == NOTHING)] = IGNORED
    return labels
