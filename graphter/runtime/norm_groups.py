"""`pretrain.norm_group`: BatchNorm's statistics within fixed groups of a batch, whichever workers hold them.

A worker that holds whole groups needs no other's statistics. Kernels take a worker's clouds in `parts` of equal
size, and give the sums of each part. A `Grouping` turns those into the sums of each group, and back.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from graphter.runtime import workers

_current: ContextVar["Groups | None"] = ContextVar("groups", default=None)


class Groups(NamedTuple):
    """A `batch` of clouds in groups of `size`, of which the last may be smaller."""

    batch: int
    size: int

    @property
    def number(self) -> int:
        return -(-self.batch // self.size)

    @property
    def are_split(self) -> bool:
        """Whether workers share groups, because there are too few to give each its own."""
        return self.number < workers.count()

    @property
    def share(self) -> slice:
        """This worker's clouds."""
        if self.are_split:
            return workers.share(self.batch)
        own = workers.share(self.number)
        return slice(own.start * self.size, min(self.batch, own.stop * self.size))


EVERYONES = Groups(0, 0)  # for a batch that every worker holds whole


class Grouping(NamedTuple):
    """How the statistics of one layer's input are taken."""

    parts: int = 1
    is_shared: bool = True  # whether other workers add to them
    members: Tensor | None = None  # float64 (groups, parts), unless each part is a group
    owners: Tensor | None = None  # float64 (parts, groups): whose statistics each part gets

    @property
    def is_simple(self) -> bool:
        """Whether each part is a whole group."""
        return self.members is None and not (self.is_shared and workers.count() > 1)

    def totals(self, sums: Tensor) -> Tensor:
        """Add up float64 (parts, …) to (groups, …)."""
        if self.members is not None:
            sums = (self.members @ sums.flatten(1)).unflatten(1, sums.shape[1:])
        return workers.summed(sums) if self.is_shared else sums

    def for_parts(self, values: Tensor) -> Tensor:
        """Hand each part its group's row of (groups, C). The product is in float64, which no GPU rounds."""
        return values if self.owners is None else (self.owners @ values.double()).to(values.dtype)


@contextmanager
def in_groups(groups: Groups | None) -> Iterator[None]:
    """Take statistics within these groups during the block. Outside one, they cover all workers' clouds."""
    token = _current.set(groups)
    try:
        yield
    finally:
        _current.reset(token)


def grouping_of(values: Tensor) -> Grouping:
    """Return the grouping for a layer's input. Unless that has a row for each cloud, it is one group on all workers."""
    if (groups := _current.get()) is None:
        return Grouping()
    if groups is EVERYONES:
        return Grouping(is_shared=False)
    share, size = groups.share, min(groups.size, groups.batch)
    clouds, is_by_cloud = share.stop - share.start, len(values) == share.stop - share.start
    if not groups.are_split:
        if not is_by_cloud:
            return Grouping()
        if clouds % size == 0 or clouds < size:
            return Grouping(max(1, clouds // size), False)
    wanted = (0, groups.number) if groups.are_split else (share.start // size, -(-share.stop // size))
    numbers = torch.arange(*wanted, device=values.device)[:, None]
    if not (clouds and is_by_cloud):  # a worker without clouds cannot tell the two apart, so both send as much
        members = torch.ones_like(numbers, dtype=torch.float64)
        return Grouping(1, True, members, (numbers == 0).double().T)
    members = (torch.arange(share.start, share.stop, device=values.device) // size == numbers).double()
    return Grouping(clouds, groups.are_split, members, members.T)


def partners(device: torch.device) -> Tensor | None:
    """Deal the batch out into other groups, if it has several, and return the places that this worker then has."""
    if (groups := _current.get()) is None or groups.number < 2:
        return None
    return (torch.arange(groups.batch, device=device) % groups.size).argsort(stable=True)[groups.share]


def own_groups(values: Tensor) -> tuple[Tensor, ...] | None:
    """Split a layer's input into its groups, if this worker has them whole."""
    if (groups := _current.get()) and not grouping_of(values).is_shared:
        return values.split(groups.size or len(values))
    return (values,) if workers.count() == 1 else None
