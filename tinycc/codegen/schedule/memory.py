"""Turns a schedule into buffers, has them planned, and says where everything lies."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.codegen.schedule.groups import Group
from tinycc.codegen.schedule.layers import Network, Tensor, round_up
from tinycc.codegen.schedule.plan_check import check_plan
from tinycc.codegen.schedule.planner import Buffer, plan
from tinycc.codegen.schedule.streaming import Stream

ARENA_ALIGNMENT = 16
CACHE_LINE_BYTES = 32
"""Kept on every target, since any output folder can be built for a chip with a data cache."""


class Place(NamedTuple):
    offset: int
    slow: bool = False

    def plus(self, nbytes: int) -> "Place":
        return Place(self.offset + nbytes, self.slow)


class Region(NamedTuple):
    """A planned buffer, live from group `first` to group `last`. Time -1 is before the run."""

    name: str
    kind: str
    """state, tensor, overlap, line or working."""
    place: Place
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Layout:
    places: dict[Hashable, Place]
    """Keyed by a root tensor, or by ("scratch" | "sums" | "overwritten", the index of a group)."""
    regions: list[Region]
    state_bytes: int
    arena_bytes: int
    slow_bytes: int
    lower_bound: int


class _Request(NamedTuple):
    name: str
    kind: str
    buffer: Buffer
    slow: bool
    keys: dict[Hashable, int]


class States(NamedTuple):
    places: dict[Tensor, Place]
    end: int
    free_from: int
    """Where the rest of the arena starts."""


def place_states(network: Network, control_bytes: int) -> States:
    places, end = {}, control_bytes
    for tensor in network.state_roots:
        places[tensor] = Place(round_up(end, tensor.alignment))
        end = places[tensor].offset + tensor.footprint
    if network.faces_firmware and end:
        # Invalidating a port's cache lines around a DMA transfer must not lose state, wherever the arena starts.
        return States(places, end, round_up(end, ARENA_ALIGNMENT) + CACHE_LINE_BYTES - ARENA_ALIGNMENT)
    return States(places, end, round_up(end, ARENA_ALIGNMENT))


def lay_out(
    network: Network,
    groups: Sequence[Group],
    streams: Sequence[Stream],
    is_slow: Callable[[Tensor], bool],
    control_bytes: int,
) -> Layout:
    """The arena is `control_bytes`, then the states, then whatever the planner makes of the rest."""
    states, state_bytes, start = place_states(network, control_bytes)
    places = dict[Hashable, Place](states.items())
    regions = [Region(x.value.name, "state", place, x.footprint, -1, len(groups)) for x, place in states.items()]
    requests = _requests(network, groups, streams, is_slow)
    plans = {}
    for slow in (False, True):
        buffers = [request.buffer for request in requests if request.slow == slow]
        plans[slow] = plan(buffers)
        check_plan(buffers, plans[slow])
    for name, kind, buffer, slow, keys in requests:
        offset = plans[slow].offsets[buffer] + (0 if slow else start)
        places |= {key: Place(offset + inside, slow) for key, inside in keys.items()}
        regions.append(Region(name, kind, Place(offset, slow), buffer.size, buffer.first, buffer.last))
    fast = plans[False]
    # C pads the arena's type to its alignment.
    multiple = ARENA_ALIGNMENT if network.faces_firmware else 1
    size, lower_bound = (round_up(start + x, multiple) for x in (fast.size, fast.lower_bound))
    return Layout(places, regions, state_bytes, size, plans[True].size, lower_bound)


def _requests(
    network: Network, groups: Sequence[Group], streams: Sequence[Stream], is_slow: Callable[[Tensor], bool]
) -> list[_Request]:
    time_of = {-1: -1} | dict(enumerate([*(t for t, group in enumerate(groups) for _ in group.layers), len(groups)]))
    overwritten = {group.overlap.tensor for group in groups if group.overlap}
    requests: list[_Request] = []
    buffer_of: dict[Tensor, Buffer] = {}

    def hold(tensor: Tensor, first: int, tie: tuple[Buffer, int] | None = None) -> None:
        last = time_of[tensor.last] - (tensor in overwritten)
        buffer_of[tensor] = Buffer(tensor.footprint, first, last, tensor.alignment, tie)
        if first > last:  # It passes straight from one overlap to the next.
            assert tie
            buffer_of[tensor] = tie[0]
        else:
            requests.append(_Request(tensor.value.name, "tensor", buffer_of[tensor], is_slow(tensor), {tensor: 0}))

    for tensor in network.roots:
        if tensor.first < 0:
            hold(tensor, -1)
    for time, (group, stream) in enumerate(zip(groups, streams, strict=True)):
        sink = group.layers[-1]
        if overlap := group.overlap:
            old, new = overlap.tensor, sink.results[0]
            size = max(overlap.lead + old.footprint, new.footprint)
            tie = None if overlap.moves else (buffer_of[old], -overlap.lead)
            shared = Buffer(size, time, time, max(old.alignment, new.alignment), tie)
            requests.append(
                _Request(new.value.name, "overlap", shared, is_slow(new), {new: 0, ("overwritten", time): overlap.lead})
            )
            hold(new, time + 1, (shared, 0))
        for root in (tensor.root for tensor in sink.results):
            if root not in buffer_of and not root.is_state:
                hold(root, time)
        for tensor, size in stream.capacity.items():
            size = max(size, tensor.alignment)  # Nobody may ask for its rows.
            requests.append(
                _Request(tensor.value.name, "line", Buffer(size, time, time, tensor.alignment), False, {tensor: 0})
            )
        alignment = max(layer.working_alignment for layer in group.layers)
        for name, size in {"scratch": group.scratch_bytes, "sums": group.accumulator_bytes}.items():
            if size:
                requests.append(
                    _Request(name, "working", Buffer(size, time, time, alignment), False, {(name, time): 0})
                )
    return requests
