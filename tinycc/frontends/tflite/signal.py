"""The operators of TFLM's Signal library. Its uint32 and uint64 tensors are held as the bits of signed ones."""

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Concat, Signal
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import fourier, shapes
from tinycc.frontends.tflite import custom_options
from tinycc.frontends.tflite.layer import Layer, Lowering
from tinycc.frontends.tflite.model_file import FileOperator, FileTensor

UNSIGNED = ("uint32", "uint64")


def check_unsigned(operator: FileOperator) -> None:
    """Only where their sign makes no difference may other operators take such tensors."""
    tensors = [*operator.operands, *operator.outputs]
    keeps_bits = operator.kind == "CAST" and all(x.element in ("int32", "uint32") for x in tensors)
    if not (keeps_bits or operator.kind == "RESHAPE" or operator.kind in LOWERINGS):
        refuse_unsigned(tensors)


def refuse_unsigned(tensors: list[FileTensor]) -> None:
    for x in tensors:
        require(x.element not in UNSIGNED, f"tensor {x.name!r} holds {x.element}, which tinycc does not compute")


def _options(layer: Layer, *names: str) -> list[int]:
    given = custom_options.numbers(layer.operator)
    for name in names:
        require(0 <= given.get(name, -1) < 1 << 31, f"its {name} is missing or out of range")
    return [int(given[name]) for name in names]


def _flat(layer: Layer, index: int = 0) -> Value:
    return shapes.reshape(layer.builder, layer.input(index), (-1,))


def _resized(layer: Layer, x: Value, before: int, after: int) -> Value:
    """With zeros added at the ends of the last axis, or elements taken off."""
    return shapes.pad_or_crop(layer.builder, x, [*[(0, 0)] * (x.type.rank - 1), (before, after)])


def _window(layer: Layer) -> Value:
    return layer.builder.apply(Signal("window", tuple(_options(layer, "shift"))), layer.input(), layer.input(1))


def _auto_scale(layer: Layer) -> list[Value]:
    x, builder = _flat(layer), layer.builder
    bits = builder.apply(Signal("headroom"), x)
    return [builder.apply(Signal("scale_up"), x, bits), shapes.reshape(builder, bits, ())]


def _real_fft(layer: Layer) -> Value:
    x, builder, (length,) = layer.input(), layer.builder, _options(layer, "fft_length")
    require(x.type.dtype in (DType.INT16, DType.FLOAT32), "only its int16 and float forms are supported")
    require(x.type.rank and x.type.shape[-1] <= length, f"{x.type} does not hold frames of up to {length} samples")
    frames = _resized(layer, x, 0, length - x.type.shape[-1])
    if x.type.dtype == DType.INT16:
        return builder.apply(Signal("fft"), frames)
    parts = fourier.real_transform(builder, shapes.reshape(builder, frames, (-1, length)))
    return shapes.reshape(builder, shapes.transpose(builder, parts, (1, 2, 0)), (*x.type.shape[:-1], -1))


def _energy(layer: Layer) -> Value:
    """TFLM leaves the bins outside the range unwritten. Here they are 0."""
    x, (start, end) = _flat(layer), _options(layer, "start_index", "end_index")
    bins = x.type.size // 2
    require(start < end <= bins, "its range lies outside the spectrum")
    energies = layer.builder.apply(Signal("energies"), _resized(layer, x, -2 * start, 2 * end - x.type.size))
    return _resized(layer, energies, start, bins - end)


def _filter_bank(layer: Layer) -> Value:
    """The file pads each span with zeros, to whole blocks. They are left out."""
    x, (bands,) = _flat(layer), _options(layer, "num_channels")
    tables = [layer.constant(index).array.ravel() for index in range(1, 6)]
    require(all(table.dtype == np.int16 and table.min(initial=0) >= 0 for table in tables), "its tables are damaged")
    lower, upper, firsts, starts, counts = tables
    require(len(lower) == len(upper) and min(map(len, tables[2:])) > bands, "its tables are too short")
    verify_type(TensorType((bands + 2, x.type.size), DType.INT64))  # As the interpreter lays them out.
    pairs, spans, weights = np.stack([lower, upper], axis=1), [], []
    for first, start, count in zip(*(table[: bands + 1].tolist() for table in (firsts, starts, counts)), strict=True):
        require(start + count <= len(pairs), "its tables are too short")
        used = np.flatnonzero(pairs[start : start + count].any(axis=1)).tolist()
        begin, end = (used[0], used[-1] + 1) if used else (0, 0)
        spans.append((first + begin, end - begin))
        weights.append(pairs[start + begin : start + end])
    return layer.builder.apply(Signal("band_sums", spans=tuple(spans)), x, Value.constant(np.concatenate(weights)))


def _square_root(layer: Layer) -> Value:
    return layer.builder.apply(Signal("roots"), _flat(layer), layer.input(1))


def _spectral_subtraction(layer: Layer) -> list[Value]:
    """Gives the bands without their noise, and the noise."""
    x, builder = _flat(layer), layer.builder
    bands, least_share, clamps = _options(layer, "num_channels", "min_signal_remaining", "clamping")
    require(bands == x.type.size, f"it is for {bands} bands, not {x.type.size}")
    bits = _options(layer, "smoothing_bits", "spectral_subtraction_bits")
    names = "smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing"
    smoothing = Value.constant(np.array(_options(layer, *names), np.int32))
    before = layer.variables.read(layer.operator, layer.operator.name, x.type)
    noise = builder.apply(Signal("noise", (*bits, clamps)), x, before, smoothing)
    layer.variables.assign(layer.operator, noise)
    results = [builder.apply(Signal("without_noise", (least_share, *bits)), x, noise), noise]
    return results[: len(layer.operator.outputs)]


def _gain_control(layer: Layer) -> Value:
    op = Signal("gain_control", tuple(_options(layer, "snr_shift")))
    return layer.builder.apply(op, _flat(layer), layer.input(1), layer.input(2))


def _log(layer: Layer) -> Value:
    op = Signal("logarithms", tuple(_options(layer, "input_correction_bits", "output_scale")))
    return layer.builder.apply(op, _flat(layer))


def _after_history(layer: Layer, length: int) -> Value:
    """The first operand, after so many of the samples that came before it. They start as silence."""
    x, builder = layer.input(), layer.builder
    require(x.type.rank and x.type.dtype == DType.INT16, f"{x.type} is not int16 sound")
    if not length:
        return x
    *outer, new = x.type.shape
    history = layer.variables.read(layer.operator, layer.operator.name, x.type.with_shape((*outer, length)))
    joined = builder.apply(Concat(len(outer)), history, x)
    layer.variables.assign(layer.operator, _resized(layer, joined, -new, 0))
    return joined


def _delay(layer: Layer) -> Value:
    (length,) = _options(layer, "delay_length")
    return _resized(layer, _after_history(layer, length), 0, -length)


def _framer(layer: Layer) -> list[Value]:
    """Gives the frames, and whether they are valid."""
    size, step, prefills = _options(layer, "frame_size", "frame_step", "prefill")
    require(0 < step <= size, "its step must be from 1 to the size of a frame")
    require(prefills or step == size, "its first frames would be left unwritten; export it with prefill=True")
    sound = _after_history(layer, size - step)
    require((sound.type.shape[-1] - size) % step == 0, "it must be given whole steps")
    return [fourier.framed(layer.builder, sound, size, step), Value.constant(np.array(True))]


LOWERINGS: dict[str, Lowering] = {
    "CUSTOM:SignalDelay": _delay,
    "CUSTOM:SignalEnergy": _energy,
    "CUSTOM:SignalFftAutoScale": _auto_scale,
    "CUSTOM:SignalFilterBank": _filter_bank,
    "CUSTOM:SignalFilterBankLog": _log,
    "CUSTOM:SignalFilterBankSpectralSubtraction": _spectral_subtraction,
    "CUSTOM:SignalFilterBankSquareRoot": _square_root,
    "CUSTOM:SignalFramer": _framer,
    "CUSTOM:SignalPCAN": _gain_control,
    "CUSTOM:SignalRfft": _real_fft,
    "CUSTOM:SignalWindow": _window,
}
