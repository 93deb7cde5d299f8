"""What a probe of the training pictures found, as plain values for the rules to judge."""

from typing import NamedTuple


class Swap(NamedTuple):
    """Two classes whose objects, once changed, pass for each other more often than not."""

    labels: tuple[int, int]
    before: float  # how often the probe ranks one of each the right way round: the area under the ROC curve
    after: float
    deviations: float  # the fall, in standard deviations of chance


class Effect(NamedTuple):
    """Of one way of mirroring or turning.

    The numbers are near 0 where changed objects are just like real ones, and near 1 where such objects never occur.
    They are NaN where no class has objects from two scenes.
    """

    swaps: tuple[Swap, ...] = ()
    new_looks: float = 0
    new_places: float = 0


class Evidence(NamedTuple):
    pictures: int
    objects: int
    flip_x: Effect = Effect()
    flip_y: Effect = Effect()
    quarter_turn: Effect = Effect()
    hue_swaps: tuple[Swap, ...] = ()
