"""Checks a memory plan, sharing no logic with the planner."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from tinycc.codegen.schedule.planner import Buffer, Plan


def check_plan(buffers: Sequence[Buffer], plan: Plan) -> None:
    """Raise `AssertionError`, which means a fault in tinycc, unless every buffer has its bytes to itself."""
    events = []
    for buffer in buffers:
        start = plan.offsets[buffer]
        if start < 0 or start + buffer.size > plan.size or start % buffer.alignment:
            raise AssertionError(f"a buffer of {buffer.size} bytes is misplaced at {start}")
        if buffer.tie and start != plan.offsets[buffer.tie[0]] + buffer.tie[1]:
            raise AssertionError(f"the buffer at {start} has lost its tie")
        span = start, start + buffer.size
        events += [(buffer.first, True, span), (buffer.last + 1, False, span)]
    live: list[tuple[int, int]] = []
    for time, begins, span in sorted(events):
        index = bisect_left(live, span)
        if not begins:
            del live[index]
            continue
        live.insert(index, span)
        for below, above in pairwise(live[max(index - 1, 0) : index + 2]):
            if above[0] < below[1]:
                raise AssertionError(f"bytes {below} and {above} overlap at time {time}")
