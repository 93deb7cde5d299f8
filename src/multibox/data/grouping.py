"""Groups of samples that are tied together in pairs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf

from multibox.data.dataset import Sample

Link = tuple[Sample, Sample]


class UnionFind:
    """A link that would make a group larger than `most` is passed over."""

    def __init__(self, links: Iterable[Link], most: float = inf) -> None:
        self._parents: dict[Sample, Sample] = {}
        self._sizes: dict[Sample, int] = {}
        self._most = most
        for link in links:
            self.unite(link)

    def root(self, sample: Sample) -> Sample:
        while sample in self._parents:
            sample = self._parents[sample]
        return sample

    def size(self, sample: Sample) -> int:
        return self._sizes.get(self.root(sample), 1)

    def unite(self, link: Link) -> bool:
        """Whether two groups became one."""
        small, large = sorted(map(self.root, link), key=self.size)
        size = self.size(small) + self.size(large)
        if small is large or size > self._most:
            return False
        self._parents[small], self._sizes[large] = large, size
        return True


def groups(samples: Sequence[Sample], links: Iterable[Link], most: float = inf) -> list[list[Sample]]:
    union, members = UnionFind(links, most), defaultdict(list)
    for sample in samples:
        members[union.root(sample)].append(sample)
    return list(members.values())
