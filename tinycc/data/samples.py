"""Inputs for a model: seeded random ones, or the user's arrays made to fit its ports."""

import logging
import reprlib
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tinycc.arguments import COUNT, SEED
from tinycc.compiler import limits
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array, DType, Shape, TensorType
from tinycc.data.ranges import real_range
from tinycc.errors import TinyccError

LARGEST_INDEX = 9
"""Wide integers with no scale are usually tokens or indices, which must stay small."""


def random_samples(inputs: Sequence[Value], count: int, seed: int = 0) -> list[list[Array]]:
    """Their amplitude falls from one to the next, so that not all of them saturate the model."""
    COUNT.check("--samples", count)
    SEED.check("--seed", seed)
    sample_bytes = sum(value.type.nbytes for value in inputs)
    most = min(limits.RANDOM_SAMPLES, limits.ARENA_BYTES // max(sample_bytes, 1))
    if count > max(most, 1):
        raise TinyccError(f"--samples takes at most {most:,} for this model, not {count:,}")
    random = np.random.default_rng(seed)

    def draw(value: Value, amplitude: float) -> Array:
        type = value.type
        spread = random.uniform(-amplitude, amplitude, type.shape)
        if type.dtype == DType.BOOL:
            return np.asarray(spread > 0)
        if not type.dtype.is_float:
            least, greatest = type.dtype.bounds if type.quant or type.dtype.itemsize <= 2 else (0, LARGEST_INDEX)
            spread = np.floor(least + (spread + 1) / 2 * (greatest - least + 1))
        return np.asarray(spread).astype(type.dtype.numpy)

    return [[draw(value, 0.5 ** (index % 4)) for value in inputs] for index in range(count)]


def is_stored(array: Array, type: TensorType) -> bool:
    """Whether it holds a quantized port's own integers."""
    return type.quant is not None and array.dtype.name == type.dtype.numpy.name


def fit_samples(
    inputs: Sequence[Value], arrays: Sequence[ArrayLike], real_integers: Collection[tuple[int, str]] = ()
) -> list[tuple[Array, ...]]:
    """One array for each input, holding one sample or a first axis of them, as a list of samples.

    `real_integers` has the positions and types of the integer arrays that the model's data gave as real values.
    """
    if len(arrays) != len(inputs):
        names = ", ".join(repr(value.name) for value in inputs)
        raise TinyccError(f"give one array for each of the model's inputs ({names}): {len(inputs)}, not {len(arrays)}")
    columns = []
    for index, (value, array) in enumerate(zip(inputs, map(_as_array, inputs, arrays), strict=True)):
        if value.type.quant and array.dtype.kind in "iu":
            was_real = (index, array.dtype.name) in real_integers
            columns.append(_fit(value, _with_one_meaning(value, array, was_real)))
        else:
            columns.append(_fit(value, array))
    if len({len(column) for column in columns}) > 1:
        raise TinyccError(f"the inputs hold {[len(column) for column in columns]} samples; give as many for each")
    return list(zip(*columns, strict=True)) if columns else [()]


def holds_one_sample(value: Value, array: ArrayLike) -> bool:
    return _fits(np.shape(array), value.type.shape)


def shaped_as_given(results: Sequence[Array], one_sample: bool) -> Array | list[Array]:
    """Outputs with a first axis of samples, which goes if one was given and otherwise replaces a batch of 1."""
    shaped = [x[0] if one_sample else x[:, 0] if x.shape[1:2] == (1,) else x for x in results]
    return shaped[0] if len(shaped) == 1 else shaped


def _as_array(value: Value, given: ArrayLike) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        raise TinyccError(f"input {value.name!r} takes an array, and these rows differ in length") from None
    if array.dtype.kind not in "biuf":
        found = array.dtype if array.ndim else reprlib.repr(given)
        raise TinyccError(f"input {value.name!r} takes numbers, not {found}; give a NumPy array or a list")
    return array


def _with_one_meaning(value: Value, integers: Array, was_real: bool) -> Array:
    """Lists and NumPy's default integers are as often stored values as real ones, so they must rule one out."""
    type = value.type
    stored = integers.astype(type.dtype.numpy, copy=False)
    if is_stored(integers, type):
        if not was_real:
            return integers
    elif was_real or not np.can_cast(stored.dtype, integers.dtype) or not np.array_equal(stored, integers):
        return integers
    elif _is_far_out_of_range(integers, type):
        return stored
    as_stored = "" if was_real else f", or {stored.dtype} for stored ones"
    raise TinyccError(
        f"input {value.name!r} is quantized, and these {integers.dtype} integers may be real or stored values; "
        f"give floats for real values{as_stored}"
    )


def _fit(value: Value, array: Array) -> Array:
    type = value.type
    if not (_fits(array.shape, type.shape) or _fits(array.shape[1:], type.shape)):
        raise TinyccError(
            f"input {value.name!r} is {type}, which an array of shape {list(array.shape)} does not fit; "
            "give that shape, or a first axis of such samples"
        )
    if type.quant and not is_stored(array, type):
        if np.isnan(array).any():
            raise TinyccError(f"input {value.name!r} is quantized and cannot take NaN; fill in the missing values")
        _check_range(value, array)
        return quantize(array, type).reshape(-1, *type.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        stored = array.astype(type.dtype.numpy, copy=False)
    if not type.dtype.is_float and not np.array_equal(stored, array):
        raise TinyccError(f"input {value.name!r} is {type}, which cannot hold these {array.dtype} values; convert them")
    return stored.reshape(-1, *type.shape)


def _is_far_out_of_range(reals: Array, type: TensorType) -> bool:
    least, greatest = real_range(type)
    margin = greatest - least
    return bool(np.any((reals < least - margin) | (reals > greatest + margin)))


def _check_range(value: Value, reals: Array) -> None:
    """As when pixels of 0 to 255 are given to a model that was trained on 0 to 1. The device would clip floats too."""
    if not _is_far_out_of_range(reals, value.type):
        return
    least, greatest = real_range(value.type)
    holds = f"input {value.name!r} holds {least:.3g} to {greatest:.3g}"
    given = f"{reals.dtype} values of {reals.min():.3g} to {reals.max():.3g}"
    if reals.dtype.kind != "f":
        raise TinyccError(f"{holds}, and cannot hold these {given}; scale them as in training")
    logging.getLogger("tinycc").warning(f"Warning: {holds}, so these {given} are clipped; scale them as in training.")


def _fits(given: Shape, port: Shape) -> bool:
    """Axes of length 1 may be left out, and a sample may be flat, but another layout is never guessed."""
    lengths, wanted = ([length for length in shape if length != 1] for shape in (given, port))
    return lengths in (wanted, [np.prod(port)])
