"""Connects audio features to a model: how often it runs, and what is kept. The code is templates/audio.c.jinja."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.audio import AudioSpec, Detector, FeatureSpec, MicroSpec
from tinycc.codegen.emit.audio_features import Field, FloatFeatures, IntegerFeatures
from tinycc.codegen.options import CodegenOptions, Hop
from tinycc.codegen.schedule.layers import round_up
from tinycc.codegen.schedule.sliding.window import TimeWindow
from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.data.dataset import is_streaming
from tinycc.errors import TinyccError
from tinycc.targets.target import Target

CODE_BYTES = 5000, 14000
"""The likely size and the greatest."""
OPERATIONS_PER_TAP = 3


def with_audio_fitted(graph: Graph, options: CodegenOptions) -> CodegenOptions:
    """With the frames that the model takes, and a hop that moves along them."""
    if not options.audio:
        return options
    spec, hop = options.audio.fitted_to(graph), options.hop
    shape = _feature_port(graph, spec).shape
    if hop and hop.axis is None and spec.time_last and spec.frames in shape:
        hop = replace(hop, axis=len(shape) - 1 - shape[::-1].index(spec.frames))
    if hop and spec.needs_whole_clip:
        hop = replace(hop, keeps_rows=False)
    return replace(options, audio=spec, hop=hop)


@dataclass(frozen=True)
class AudioFrontEnd:
    spec: AudioSpec
    port: TensorType
    hop_frames: int
    """The new frames in each run of the model."""
    slides: bool
    """Whether they go to NAME_slide, which then holds the older ones."""
    resets: bool
    """Whether the model has a state that only starts a loop over the whole window."""
    detector: Detector | None
    classes: int

    @classmethod
    def feeding(cls, graph: Graph, options: CodegenOptions) -> "AudioFrontEnd | None":
        if not (spec := options.audio):
            return None
        streams = is_streaming(graph)
        hop_frames = spec.frames if streams else 1
        if options.hop:
            hop_frames = _frames_in_hop(graph, spec, options.hop)
        slides = options.hop is not None and options.hop.keeps_rows
        resets = bool(graph.states) and not streams
        classes = _classes(graph.outputs[0].type) if options.detector else 0
        return cls(spec, _feature_port(graph, spec), hop_frames, slides, resets, options.detector, classes)

    @cached_property
    def front(self) -> FloatFeatures | IntegerFeatures:
        if isinstance(self.spec, MicroSpec):
            return IntegerFeatures(self.spec, self.port)
        assert isinstance(self.spec, FeatureSpec)
        return FloatFeatures(self.spec)

    @property
    def kept_frames(self) -> int:
        return self.hop_frames if self.slides else self.spec.frames

    @property
    def hop_samples(self) -> int:
        """At the input rate."""
        return self.hop_frames * self.spec.step * self.spec.factor

    @property
    def period(self) -> float:
        """The seconds from one run to the next."""
        return self.hop_frames * self.spec.step / self.spec.sample_rate

    @cached_property
    def tables(self) -> dict[str, Array]:
        tables = dict(self.front.tables)
        if self.spec.factor > 1:
            tables["low_pass"] = self.spec.low_pass
        if self.detector:
            tables["keywords"] = np.array(self.detector.keywords(self.classes), np.uint32)
        return tables

    @cached_property
    def fields(self) -> list[Field]:
        """Those with the widest elements come first, which leaves no gaps and starts the first int16 on a word."""
        spec, fields = self.spec, self.front.fields
        if not spec.needs_whole_clip:
            fields.append(Field("frames", self.port.dtype.numpy, self.kept_frames * spec.width))
        fields += [Field(name, np.uint16) for name in ("samples_held", "frames_held", "oldest_frame", "frames_due")]
        if spec.factor > 1:
            fields.append(Field("recent", np.int16, 2 * spec.low_pass.size, "twice, so that the filter never wraps"))
            fields += [Field("oldest_recent", np.uint16), Field("skipped", np.uint16)]
        if spec.center == "reflect":
            fields.append(Field("last_dropped", np.int16))
        if self.detector:
            fields += [
                Field("threshold", np.float32, note="yours to change at any time"),
                Field("score", np.float32, note="of the last detection, smoothed"),
                Field("scores", np.float32, self.detector.smoothing * self.tables["keywords"].size),
                Field("runs_held_off", np.uint32),
            ]
        return sorted(fields, key=lambda field: -field.dtype.itemsize)

    @property
    def state_bytes(self) -> int:
        """Of NAME_audio_t."""
        return round_up(sum(field.nbytes for field in self.fields), self.fields[0].dtype.itemsize)

    def cost(self, target: Target) -> float:
        """An estimate of the features' work from one run of the model to the next, in the target's unit."""
        has_fpu = "fpu" in target.chip.features or not target.clock_hz
        operations = self.front.operations(self.hop_frames, has_fpu)
        if self.spec.factor > 1:
            operations += self.hop_frames * self.spec.step * self.spec.low_pass.size * OPERATIONS_PER_TAP
        return operations * target.isa.plain_cost

    def usage(self, name: str) -> list[str]:
        """The lines of C that follow the model's set-up."""
        lines, arguments = (
            [f"static {name}_audio_t audio;", f"{name}_audio_init(&audio);"],
            "&audio, &arena, samples, n",
        )
        if self.detector:
            return [*lines, f"int detected = {name}_audio_detect({arguments});"]
        return [*lines, f"if ({name}_audio_listen({arguments})) use({name}_output0(&arena));"]


def _feature_port(graph: Graph, spec: AudioSpec) -> TensorType:
    types = [value.type for value in graph.inputs]
    lengths = [[length for length in type.shape if length > 1] for type in types]
    expected = [length for length in spec.shape if length > 1]
    fits = lengths in ([expected], [[spec.frames * spec.width]])
    if not fits or not (types[0].dtype == DType.FLOAT32 or (types[0].quant and types[0].dtype.itemsize <= 2)):
        is_turned = not fits and lengths == [expected[::-1]]
        raise TinyccError(
            f"the audio features are {list(spec.shape)}, and the model takes {', '.join(map(str, types))}; "
            f"give the --audio settings that it was trained with{', such as time_last' if is_turned else ''}"
        )
    return types[0]


def _frames_in_hop(graph: Graph, spec: AudioSpec, hop: Hop) -> int:
    window = TimeWindow.of(graph, hop)
    if window.lines != (spec.width if spec.time_last else 1) or window.length % spec.frames:
        raise TinyccError(
            f"axis {window.axis} of {window.type} is not that of the audio frames; "
            "name theirs with --time-axis, or leave out --hop"
        )
    steps_per_frame = window.length // spec.frames
    if hop.steps % steps_per_frame:
        raise TinyccError(f"an audio frame is {steps_per_frame} steps of {window.type}; make --hop a multiple of that")
    return hop.steps // steps_per_frame


def _classes(scores: TensorType) -> int:
    if max(scores.shape, default=1) < scores.size or not (scores.quant or scores.dtype == DType.FLOAT32):
        raise TinyccError(f"the first output, {scores}, is not one score for each class; leave out --audio-threshold")
    return scores.size
