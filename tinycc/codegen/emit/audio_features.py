"""The tables, working memory and cost of each kind of audio features."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tinycc.audio import FeatureSpec, MicroSpec
from tinycc.codegen.plain import signal
from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler import signal_math
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.types import Array, TensorType

SOFT_FLOAT_OPERATIONS = 35
"""How many times more operations the floating-point features take on a chip that has no FPU."""


class Field(NamedTuple):
    """Of NAME_audio_t. One with no length is a scalar."""

    name: str
    element: DTypeLike
    length: int = 0
    note: str = ""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.element)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * max(self.length, 1)


@dataclass(frozen=True)
class FloatFeatures:
    spec: FeatureSpec

    template: ClassVar = "audio_spectra.jinja"
    header: ClassVar = "tinycc_fft.h"
    DCT_BLOCK: ClassVar = 10
    """The coefficients that are summed at once, each in a register."""

    @cached_property
    def weighed(self) -> range:
        """The bins that some band weighs."""
        used = np.flatnonzero(self.spec.mel_weights.any(axis=1))
        return range(used[0], used[-1] + 1) if len(used) else range(1, 2)

    @property
    def bins(self) -> range:
        """Those that are computed, four at a time."""
        count = round_up(len(self.weighed), 4)
        start = min(self.weighed.start, self.spec.fft // 2 + 1 - count)
        return range(start, start + count)

    @cached_property
    def passes(self) -> list[tuple[int, int]]:
        """Those after the first: how many transforms each joins, and the floats in one of them."""
        passes, span = [], 8
        for radix in (4, 2, 3, 5):
            while self.spec.fft // span % radix == 0:
                passes.append((radix, span))
                span *= radix
        return passes

    @property
    def decibels_per_neper(self) -> float:
        return self.spec.decibels_per_decade / math.log(10)

    @property
    def tables(self) -> dict[str, Array]:
        spec, groups = self.spec, self.spec.fft // 8
        # A pass of four takes its transforms in the order that two passes of two would.
        digits = [digit for radix, _ in self.passes for digit in ([2, 2] if radix == 4 else [radix])]
        places = np.arange(groups).reshape(digits[::-1]).T.ravel()
        quarters = np.pad(spec.hann, (0, spec.fft - spec.window)).reshape(4, groups, 2)
        turn_count = spec.fft * 4 // 5 if spec.fft % 5 == 0 else spec.fft * 3 // 4
        turns = np.exp(-2j * np.pi * np.arange(turn_count) / spec.fft).astype(np.complex64)
        # Between two centres, a bin gives a share to the rising band above and the rest to the falling one below.
        positions = spec.mel_positions[self.weighed]
        below = np.clip(np.floor(positions), 0, spec.mel_bands)
        ends = np.searchsorted(below, np.arange(spec.mel_bands + 1), "right")
        tables = {
            # Halved, because the real signal's spectrum comes out doubled.
            "window": (quarters[[0, 2, 1, 3]].transpose(1, 0, 2) / 2).astype(np.float32),
            "places": (8 * places).astype(np.uint16),
            "turns": turns.view(np.float32),
            "rising": (positions - below).astype(np.float32),
            "ends": (ends + self.weighed.start - self.bins.start).astype(np.uint16),
        }
        if spec.equal_areas:
            tables["heights"] = spec.band_heights.astype(np.float32)
        if spec.coefficients:
            blocks = np.split(spec.dct, range(self.DCT_BLOCK, spec.coefficients, self.DCT_BLOCK), axis=1)
            tables["dct"] = np.concatenate([block.ravel() for block in blocks]).astype(np.float32)
        return tables

    @property
    def fields(self) -> list[Field]:
        spec = self.spec
        fields = [
            Field("samples", np.int16, spec.fft, "a window, then zeros"),
            Field("spectrum", np.float32, spec.fft + 2),
            Field("levels", np.float32, len(self.bins)),
            Field("bands", np.float32, spec.mel_bands),
        ]
        if spec.needs_whole_clip:
            fields.append(Field("frames", np.float32, spec.frames * spec.mel_bands, "bands, which wait for the peak"))
        if spec.normalize:
            fields.append(Field("peaks", np.int16, spec.frames))
        return fields

    def operations(self, hop_frames: int, has_fpu: bool) -> float:
        """Simple operations of compiled C, from one run of the model to the next."""
        spec = self.spec
        transform = spec.fft * (7 + sum({2: 7, 3: 13, 4: 8, 5: 16}[radix] for radix, _ in self.passes))
        bands = len(self.bins) * (40 if spec.power else 58) + 20 * spec.mel_bands
        finish = spec.mel_bands * ((6 if spec.scale == "linear" else 36) + 3.5 * spec.coefficients) + 38 * spec.width
        finished_frames = spec.frames if spec.needs_whole_clip else hop_frames
        operations = hop_frames * (transform + bands) + finished_frames * finish
        return operations if has_fpu else operations * SOFT_FLOAT_OPERATIONS


@dataclass(frozen=True)
class IntegerFeatures:
    spec: MicroSpec
    port: TensorType

    template: ClassVar = "audio_micro.jinja"
    header: ClassVar = signal.HEADER

    @property
    def bins(self) -> range:
        spans = self.spec.filter_bank.spans
        return range(spans[0][0], sum(spans[-1]))

    @cached_property
    def tables(self) -> dict[str, Array]:
        spec = self.spec
        features = quantize(spec.feature_of_log, self.port)
        tables = {
            "window": spec.hann,
            "turns": signal_math.fft_turns(spec.fft),
            "sources": signal_math.fft_sources(spec.fft),
            "spans": np.array(spec.filter_bank.spans, np.uint16),
            "weights": spec.filter_bank.weights,
            "smoothing": spec.smoothing,
            "log_corrections": signal_math.log_corrections(),
            "feature_of_log": features[: features.argmax() + 1],
        }
        return tables | {"gains": spec.gains} if spec.pcan else tables

    @property
    def fields(self) -> list[Field]:
        spec = self.spec
        return [
            Field("spectrum", np.int16, spec.fft + 2),
            Field("windowed", np.int16, spec.fft, "a window, then zeros"),
            Field("samples", np.int16, spec.window),
            Field("sums", np.uint64, spec.mel_bands),
            Field("levels", np.uint32, spec.mel_bands),
            Field("noise", np.uint32, spec.mel_bands),
        ]

    def operations(self, hop_frames: int, has_fpu: bool) -> float:
        spec = self.spec
        lengths = dict.fromkeys(signal.OPERATIONS, spec.mel_bands)
        lengths |= dict.fromkeys(("window", "headroom", "scale_up"), spec.window)
        lengths |= {"fft": spec.fft, "energies": 2 * len(self.bins), "band_sums": len(self.bins)}
        return hop_frames * sum(signal.operations(step, length) for step, length in lengths.items())
