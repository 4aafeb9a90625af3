"""The tables of the streaming audio front end, whose code is templates/audio.c.jinja."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.audio import FeatureSpec
from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array, DType
from tinycc.errors import TinyccError

CODE_BYTES = 5000, 12000
"""The likely size and the greatest."""


@dataclass(frozen=True)
class AudioFrontEnd:
    spec: FeatureSpec
    feature_bytes: int
    """Of one element of the model's input."""

    DCT_BLOCK = 10
    """The coefficients that are summed at once, each in a register."""

    @classmethod
    def feeding(cls, graph: Graph, spec: FeatureSpec) -> "AudioFrontEnd":
        types = [value.type for value in graph.inputs]
        lengths = [[length for length in type.shape if length > 1] for type in types]
        fits = lengths in ([[length for length in spec.shape if length > 1]], [[spec.frames * spec.width]])
        if not fits or not (types[0].dtype == DType.FLOAT32 or (types[0].quant and types[0].dtype.itemsize <= 2)):
            raise TinyccError(
                f"the audio features are {list(spec.shape)}, and the model takes {', '.join(map(str, types))}; "
                "give the --audio settings that it was trained with"
            )
        return cls(spec, types[0].dtype.itemsize)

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
    def tables(self) -> dict[str, Array]:
        spec, groups = self.spec, self.spec.fft // 8
        bit_reversed = np.arange(groups).reshape([2] * (groups.bit_length() - 1)).T.ravel()
        quarters = np.pad(spec.hann, (0, spec.fft - spec.window)).reshape(4, groups, 2)
        turns = np.exp(-2j * np.pi * np.arange(spec.fft * 3 // 4) / spec.fft).astype(np.complex64)
        # Between two centres, a bin gives a share to the rising band above and the rest to the falling one below.
        positions = spec.mel_positions[self.weighed]
        below = np.clip(np.floor(positions), 0, spec.mel_bands)
        ends = np.searchsorted(below, np.arange(spec.mel_bands + 1), "right")
        tables = {
            # Halved, because the real signal's spectrum comes out doubled.
            "window": (quarters[[0, 2, 1, 3]].transpose(1, 0, 2) / 2).astype(np.float32),
            "places": (8 * bit_reversed).astype(np.uint16),
            "turns": turns.view(np.float32),
            "rising": (positions - below).astype(np.float32),
            "ends": (ends + self.weighed.start - self.bins.start).astype(np.uint16),
        }
        if spec.coefficients:
            blocks = np.split(spec.dct, range(self.DCT_BLOCK, spec.coefficients, self.DCT_BLOCK), axis=1)
            tables["dct"] = np.concatenate([block.ravel() for block in blocks]).astype(np.float32)
        if spec.factor > 1:
            tables["low_pass"] = spec.low_pass
        return tables

    @property
    def state_bytes(self) -> int:
        """Of NAME_audio_t, field by field as in templates/audio.h.jinja."""
        spec = self.spec
        floats = spec.fft + 2 + len(self.bins) + spec.mel_bands
        if spec.normalize:
            history = spec.frames * (4 * spec.mel_bands + 2)
        else:
            history = spec.frames * spec.width * self.feature_bytes
        halfwords = spec.fft + 3
        if spec.factor > 1:
            halfwords += 2 * spec.low_pass.size + 2
        return 4 * floats + round_up(history, 4) + round_up(2 * halfwords, 4)
