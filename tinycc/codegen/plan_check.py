"""Checks a memory plan, sharing no logic with the planner."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from tinycc.codegen.planner import Buffer, Plan


def check_plan(buffers: Sequence[Buffer], plan: Plan) -> None:
    """Raise `AssertionError`, which means a fault in tinycc, unless every buffer has its bytes to itself."""
    spans_at = defaultdict(list)
    for buffer in buffers:
        start = plan.offsets[buffer]
        if start < 0 or start + buffer.size > plan.size or start % buffer.alignment:
            raise AssertionError(f"a buffer of {buffer.size} bytes is misplaced at {start}")
        if buffer.tie and start != plan.offsets[buffer.tie[0]] + buffer.tie[1]:
            raise AssertionError(f"the buffer at {start} has lost its tie")
        for time in range(buffer.first, buffer.last + 1):
            spans_at[time].append((start, start + buffer.size))
    for time, spans in spans_at.items():
        for below, above in pairwise(sorted(spans)):
            if above[0] < below[1]:
                raise AssertionError(f"bytes {below} and {above} overlap at time {time}")
