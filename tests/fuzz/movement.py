"""Steps that move elements, keep them between runs, or loop over them."""

import math

import numpy as np

from tests.fuzz.draft import Draft
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Broadcast, Concat, Gather, Pad, Resize, Scan, Slice, Transpose
from tinycc.compiler.operators.base import row_axis


def _axis(draft, x):
    """Often the one along which views cost nothing."""
    return draft.pick(row_axis(x.type.shape) or 0, x.type.rank - 1, draft.count(0, max(x.type.rank - 1, 0)))


def _resized(shape, axis, length):
    return (*shape[:axis], length, *shape[axis + 1 :])


def _random_shape(draft, size, rank):
    shape = []
    for _ in range(rank - 1):
        shape.append(draft.pick(*(n for n in range(1, min(size, 64) + 1) if size % n == 0)))
        size //= shape[-1]
    return (*shape, size)


def reshape(draft, x):
    size, depth = x.type.size, (x.type.shape or (1,))[-1]
    image = (1, *_random_shape(draft, size // depth, 2), depth)
    squeezed = tuple(length for length in x.type.shape if length > 1)
    return draft.reshape(
        x, draft.pick(image, image, squeezed, (1, size), _random_shape(draft, size, draft.count(1, 5)))
    )


def transpose(draft, x):
    order = tuple(draft.random.permutation(x.type.rank).tolist())
    if x.type.rank == 4:
        order = draft.pick(order, (0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3))
    return draft.apply(Transpose(order), x)


def _part(draft, x, axis, start, count):
    shape, rank = x.type.shape, x.type.rank
    return draft.apply(Slice(_resized((0,) * rank, axis, start), _resized(shape, axis, count), (1,) * rank), x)


def crop(draft, x):
    ranges, chosen = [], _axis(draft, x)
    for axis, length in enumerate(x.type.shape):
        step, start = draft.pick(1, 1, 1, 1, 2, 3, -1, -2), draft.count(0, length // 2)
        count = draft.pick(most := (length - 1 - start) // abs(step) + 1, draft.count(1, most))
        cut = (start if step > 0 else length - 1 - start, count, step)
        ranges.append(cut if axis == chosen or draft.chance(0.1) else (0, length, 1))
    return draft.apply(Slice(*zip(*ranges, strict=True)), x) if ranges else None


def concat(draft, x):
    if not x.type.rank:
        return None
    axis, parts = _axis(draft, x), [x]
    for _ in range(draft.pick(1, 1, 1, 2, 3)):
        shape = _resized(x.type.shape, axis, draft.pick(x.type.shape[axis], draft.count(1, 8)))
        parts.append(draft.operand(x.type.with_shape(shape)))
    return draft.apply(Concat(axis), *draft.random.permutation(parts))


def pad(draft, x):
    if not x.type.rank:
        return None
    axes = (1, 2) if x.type.rank == 4 and draft.chance(0.6) else (_axis(draft, x), _axis(draft, x))
    pads = tuple((draft.count(0, 3), draft.count(0, 3)) if axis in axes else (0, 0) for axis in range(x.type.rank))
    mode = draft.pick(*["constant"] * 4, "reflect", "symmetric", "edge")
    fill = draft.pick(x.type.zero_point, x.type.zero_point, x.type.dtype.bounds[0] if x.type.quant else -1.5, 3)
    return draft.apply(Pad(pads, fill if mode == "constant" else 0, mode), x)


def broadcast(draft, x):
    return draft.apply(Broadcast(tuple(length if length > 1 else draft.pick(1, 1, 3) for length in x.type.shape)), x)


def gather(draft, x):
    if not x.type.rank:
        return None
    length = x.type.shape[axis := _axis(draft, x)]
    scattered = draft.random.integers(-length, length, draft.pick((), (length,), (3,), (2, 2)))
    indices = draft.pick(scattered, scattered, np.arange(length)[:: draft.pick(1, 2, -1)])
    return draft.apply(Gather(axis), x, Value.constant(np.asarray(indices, draft.pick("int32", "int64"))))


def resize(draft, x):
    if x.type.rank != 4:
        return None
    size = tuple(
        draft.pick(length, 2 * length, 2 * length, 3 * length, draft.count(1, 12)) for length in x.type.shape[1:3]
    )
    sampling = draft.pick((False, False), (True, False), (False, True))
    return draft.apply(Resize(draft.pick("nearest", "bilinear"), size, *sampling), x)


def branch(draft, x):
    """A few layers beside `x`, for a later step to join."""
    return draft.converted(draft.grow(draft.count(1, 2)), x.type) if draft.values[-1] is x else None


def remember(draft, x):
    """The last rows of `x` from earlier runs in front of it, or any tensor of the run before."""
    if draft.in_loop or not x.type.rank:
        return None
    axis, rows = _axis(draft, x), draft.count(1, 5)
    type = draft.pick(x.type, x.type.with_shape(_resized(x.type.shape, axis, rows)))
    state = draft.state("state", type, draft.data(type))
    if type == x.type:
        mixed = draft.elementwise("maximum", x, state.value)
        later = draft.elementwise("minimum", x, mixed)
        state.update = draft.pick(x, draft.operand(type), mixed, later)
        return draft.pick(state.value, mixed, later)
    joined = draft.apply(Concat(axis), state.value, x)
    state.update = _part(draft, joined, axis, x.type.shape[axis], rows)
    return joined


def _fitted(draft, x, type):
    """Some elements of `x`, repeated if need be, as that type."""
    flat = draft.reshape(x, (x.type.size,))
    if x.type.size != type.size:
        flat = draft.apply(Gather(0), flat, Value.constant(np.arange(type.size, dtype=np.int32) % x.type.size))
    return draft.converted(draft.reshape(flat, type.shape), type)


def loop(draft, x):
    if not x.type.rank or (draft.in_loop and draft.chance(0.7)):
        return None
    length = draft.pick(*(n for n in range(1, 7) if math.prod(x.type.shape[:-1]) % n == 0))
    shape = (1, *x.type.shape[1:]) if x.type.shape[0] == length else (1, -1, 1, x.type.shape[-1])
    x = draft.reshape(x, np.empty(x.type.shape).reshape(length, *shape).shape)
    step = x.type.with_shape(x.type.shape[1:])
    carried = [draft.operand(draft.pick(step, step.with_shape(step.shape[-1:]))) for _ in range(draft.count(0, 2))]
    whole = [draft.operand(step) for _ in range(draft.count(0, 1))]
    body = Draft(draft.random, draft.steps, in_loop=True)
    given = [body.port(type) for type in (*(value.type for value in carried), step, *(value.type for value in whole))]
    body.values.append(body.elementwise("add", given[len(carried)], body.pick(*given)))
    last = body.grow(draft.count(1, 3))
    following = [_fitted(body, body.pick(last, *body.values), value.type) for value in carried]
    graph = body.finish(*following, last, *[body.pick(*body.values)] * body.chance(0.2))
    results = draft.apply_all(Scan(graph, length, len(carried), 1, draft.chance(0.3)), *carried, x, *whole)
    draft.values += results
    return draft.pick(*results)
