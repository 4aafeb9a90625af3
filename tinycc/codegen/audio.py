"""The tables of the streaming audio front end, whose code is templates/audio.c.jinja."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.audio import FeatureSpec
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array, DType
from tinycc.errors import TinyccError

CODE_BYTES = 3000
"""Estimated."""


@dataclass(frozen=True)
class AudioFrontEnd:
    spec: FeatureSpec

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
        return cls(spec)

    @cached_property
    def bins(self) -> range:
        """Those that some band weighs."""
        used = np.flatnonzero(self.spec.mel_weights.any(axis=1))
        return range(used[0], used[-1] + 1) if len(used) else range(1, 2)

    @cached_property
    def tables(self) -> dict[str, Array]:
        spec, points = self.spec, self.spec.fft // 2
        order = np.arange(points).reshape([2] * (points.bit_length() - 1)).T.ravel()
        turns = np.exp(-2j * np.pi * np.arange(spec.fft * 3 // 4) / spec.fft).astype(np.complex64)
        # Between two centres, a bin gives a share to the rising band above and the rest to the falling one below.
        positions = spec.mel_positions[self.bins]
        below = np.clip(np.floor(positions), 0, spec.mel_bands)
        tables = {
            # Halved, because the real signal's spectrum comes out doubled.
            "window": (spec.hann / 2).astype(np.float32),
            "order": (2 * order).astype(np.uint16),
            "turns": turns.view(np.float32),
            "rising": (positions - below).astype(np.float32),
            "ends": (self.bins.start + np.searchsorted(below, np.arange(spec.mel_bands + 1), "right")).astype(
                np.uint16
            ),
        }
        if spec.coefficients:
            tables["dct"] = spec.dct.T.astype(np.float32)
        if spec.factor > 1:
            tables["low_pass"] = spec.low_pass
        return tables

    @property
    def flash_bytes(self) -> int:
        return CODE_BYTES + sum(table.nbytes for table in self.tables.values())
