"""Runs sound through a model's generated features and the model, natively or in an emulator."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinycc.audio import Detection
from tinycc.codegen.emit.sources import Sources
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError, ToolError
from tinycc.targets.toolchain import Count, work_folder
from tinycc.validation.application import RUN_SECONDS, Application
from tinycc.validation.harness import SLOWEST_EMULATION

LONGEST_RUN_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Heard:
    """Each array has a first axis over the runs of the model."""

    seconds: Array
    """When each run's last sample came."""
    outputs: list[Array]
    """With their ports' types."""
    scores: Array
    """The first output, as real numbers in a row."""
    detections: list[Detection]


class Listener:
    def __init__(self, sources: Sources, flags: Sequence[str] = ("-O2",)) -> None:
        if not sources.audio:
            raise TinyccError("to run from sound, say how the features are made with --audio")
        self.sources, self.audio, self.spec, self._flags = sources, sources.audio, sources.audio.spec, flags
        self._application = cache(self._build)

    def run_clips(self, clips: Array) -> list[Array]:
        """Each output, with a first axis over the clips."""
        if self.audio.slides:
            outputs = self._outputs([self.spec.with_tail(clip, self.spec.factor) for clip in clips], streams=True)
        else:
            outputs = self._outputs(list(clips), streams=False)
        if len(outputs[0]) != len(clips):
            raise ToolError(f"the firmware gave {len(outputs[0])} results for {len(clips)} clips")
        return outputs

    def listen(self, samples: Array) -> Heard:
        """From the initial state."""
        if samples.ndim > 1:
            raise TinyccError("listen takes one sound; pass them one at a time")
        audio, type = self.audio, self.sources.outputs[0].type
        outputs = self._outputs([samples], streams=True)
        scores = dequantize(outputs[0], type).reshape(-1, type.size)
        start = self.spec.seconds_to(self.spec.frames)
        detections = audio.detector.detections(scores, audio.period, start) if audio.detector else []
        return Heard(start + audio.period * np.arange(len(scores)), outputs, scores, detections)

    def features_count(self) -> Count:
        """Of one clip of noise."""
        clip = self.spec.clips(np.random.default_rng(0).uniform(-0.5, 0.5, self.spec.clip_samples))
        return self._application(False).run(self._input([clip]), profile=True).counts[0]

    def _outputs(self, sounds: Sequence[Array], streams: bool) -> list[Array]:
        ports, audio = self.sources.outputs, self.audio
        hops = sum(map(len, sounds)) / audio.hop_samples
        cost = hops * (self.sources.program.cost + audio.cost(self.sources.target))
        seconds = min(RUN_SECONDS + cost / SLOWEST_EMULATION, LONGEST_RUN_SECONDS)
        run = self._application(streams).run(self._input(sounds), seconds=seconds)
        records = np.frombuffer(run.output, [(port.role, port.type.dtype.numpy, (port.type.size,)) for port in ports])
        return [records[port.role].reshape(len(records), *port.type.shape).copy() for port in ports]

    def _input(self, sounds: Sequence[Array]) -> bytes:
        blob = [self.sources.blobs[0].data] if self.sources.blobs else []
        return b"".join([*blob, *(struct.pack("<I", len(sound)) + sound.tobytes() for sound in sounds)])

    def _build(self, streams: bool) -> Application:
        folder = work_folder(self, {"listener.c": self.sources.render("listener.c", streams=streams).encode()})
        return Application([folder / "listener.c"], [self.sources], self._flags)
