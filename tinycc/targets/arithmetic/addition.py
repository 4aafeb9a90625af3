"""The cheapest exact forms of an 8-bit add, subtract or multiply, proved on all 65,536 pairs of inputs.

`a` and `b` are the stored integers. Each form includes the result's zero point, and is then held within `bounds`.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Elementwise, Signature
from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.requantization.lines import UNBOUNDED

SEARCH_RADIUS = 3
"""How far from the nearest integer a factor is sought."""
LEAST_SHIFT = 12
"""Factors with fewer binary places are too coarse to be worth a search."""

_BYTES = np.arange(-128, 128)


@dataclass(frozen=True)
class Affine:
    """`(a * a_factor + b * b_factor + offset) >> shift`, which stays in 32 bits at every step."""

    a_factor: int
    b_factor: int
    offset: int
    shift: int
    bounds: tuple[int, int]


@dataclass(frozen=True)
class Product:
    """`p = (a - a_zero) * (b - b_zero)`, and then `(p * factor + offset) >> shift` in 64 bits.

    `negative_offset` replaces `offset` where `p < 0`; they are equal where that is possible. `factor` is below 2**31,
    and `shift` is 32, which leaves just the high word, or more. The offsets end in as many zero bits as they can.
    """

    a_zero: int
    b_zero: int
    factor: int
    offset: int
    negative_offset: int
    shift: int
    bounds: tuple[int, int]


def affine_form(node: Node, factor_bits: int = 32) -> Affine | None:
    """For an int8 add or subtract, with factors that fit that many signed bits.

    None for any other node, or if rounding once cannot give TFLM's bits: the operator's own steps must then be used.
    """
    found = _int8_binary(node, ("add", "sub"))
    return found and _affine(*found, factor_bits)


def product_form(node: Node) -> Product | None:
    """For an int8 multiply that scales its product by less than a half."""
    found = _int8_binary(node, ("mul",))
    return found and _product(*found)


def _int8_binary(node: Node, functions: tuple[str, ...]) -> tuple[Elementwise, Signature] | None:
    op, types = node.op, [value.type for value in (*node.inputs, *node.outputs)]
    if not isinstance(op, Elementwise) or op.function not in functions:
        return None
    a, b, output = (type.with_shape(()) for type in types)
    return (op, Signature((a, b), (output,))) if all(x.dtype == DType.INT8 and x.quant for x in types) else None


def _results(op: Elementwise, signature: Signature) -> Array:
    """In pieces, whose intermediate arrays are small enough for the allocator to reuse without asking the system."""
    return np.concatenate([op.evaluate(NUMPY, [a[:, None], _BYTES], signature) for a in np.split(_BYTES, 4)])


def _offset_limits(results: Array, totals: Array, shift: int, bounds: tuple[int, int]) -> tuple[Array, Array]:
    """The least and the greatest offset that gives each result."""
    least = (results << shift) - totals
    greatest = least + (1 << shift) - 1
    return np.where(results > bounds[0], least, -UNBOUNDED), np.where(results < bounds[1], greatest, UNBOUNDED)


@lru_cache(maxsize=1024)
def _affine(op: Elementwise, signature: Signature, factor_bits: int) -> Affine | None:
    (a, b), output = signature.inputs, signature.output
    slopes = a.scale / output.scale, b.scale / output.scale * (-1 if op.function == "sub" else 1)
    intercept = output.zero_point + 0.5 - slopes[0] * a.zero_point - slopes[1] * b.zero_point
    reach = 128 * (abs(slopes[0]) + abs(slopes[1])) + abs(intercept) + 1
    largest_factor = (1 << factor_bits - 1) - SEARCH_RADIUS - 2
    shift = math.floor(math.log2(min(2**31 / reach, largest_factor / max(map(abs, slopes)))))
    if shift < LEAST_SHIFT:
        return None
    results, bounds = _results(op, signature), stored_bounds(op.clamp, output)
    rows, columns = _near_ties(slopes[0] * _BYTES[:, None] + (slopes[1] * _BYTES + intercept), shift)
    nudges = list(product(range(-SEARCH_RADIUS, SEARCH_RADIUS + 1), repeat=2))
    factors = np.array(nudges) + [round(slope * 2**shift) for slope in slopes]
    totals = factors[:, :1] * _BYTES[rows] + factors[:, 1:] * _BYTES[columns]
    least, greatest = _offset_limits(results[rows, columns], totals, shift, bounds)
    # The ideal offset's neighbourhood stands in for the pairs that are far from any tie.
    ideal, slack = round(intercept * 2**shift), 256 * (SEARCH_RADIUS + 1)
    least, greatest = least.max(axis=1, initial=ideal - slack), greatest.min(axis=1, initial=ideal + slack)
    best = (greatest - least).argmax()
    (a_factor, b_factor), offset = factors[best].tolist(), int(least[best] + greatest[best]) // 2
    sums = a_factor * _BYTES[:, None] + (b_factor * _BYTES + offset)
    fits = 128 * (abs(a_factor) + abs(b_factor)) + abs(offset) < 1 << 31
    exact = np.array_equal(np.clip(sums >> shift, *bounds), results)
    return Affine(a_factor, b_factor, offset, shift, bounds) if fits and exact else None


def _near_ties(real: Array, shift: int) -> tuple[Array, Array]:
    """The pairs that decide the search. Where a row has many they lie on a line, whose ends are enough."""
    rows, columns = np.nonzero(np.abs(real - np.rint(real)) < 512 * (SEARCH_RADIUS + 1) / 2**shift + 2**-16)
    ends = (np.diff(rows, prepend=-1) != 0) | (np.diff(rows, append=256) != 0)
    return (rows[ends], columns[ends]) if len(rows) > 2048 else (rows, columns)


@lru_cache(maxsize=1024)
def _product(op: Elementwise, signature: Signature) -> Product | None:
    (a, b), output = signature.inputs, signature.output
    mantissa, exponent = Multiplier.of(a.scale * b.scale / output.scale)
    if not -20 <= exponent < 0:
        return None
    results, bounds = _results(op, signature), stored_bounds(op.clamp, output)
    products = (_BYTES[:, None] - a.zero_point) * (_BYTES - b.zero_point)
    # The second try is TFLM's own multiplier, for which offsets always exist.
    for shift in (32, 31 - exponent):
        factor = round(math.ldexp(mantissa, shift - 31 + exponent))
        least, greatest = _offset_limits(results, products * factor, shift, bounds)
        ideal = (2 * output.zero_point + 1) << shift - 1
        limits = ideal - (1 << shift), ideal + (1 << shift)
        positive, negative, either = (
            _roundest(int(least.max(where=side, initial=limits[0])), int(greatest.min(where=side, initial=limits[1])))
            for side in (products >= 0, products < 0, True)
        )
        if positive is not None and negative is not None:
            offsets = (positive, negative) if either is None else (either, either)
            return Product(a.zero_point, b.zero_point, factor, *offsets, shift, bounds)
    return None


def _roundest(low: int, high: int) -> int | None:
    """The number from `low` to `high` that ends in the most zero bits."""
    return next((high >> bits << bits for bits in range(62, -1, -1) if high >> bits << bits >= low), None)
