"""Takes a model through the compiler: import, compression, passes and code generation."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinycc import answers, audio, frontends, passes
from tinycc.codegen.emit import c_text
from tinycc.codegen.emit.budgets import generate
from tinycc.codegen.emit.dump import kernel_ir, machine_code
from tinycc.codegen.emit.sources import Sources
from tinycc.codegen.emit.updates import update_warnings
from tinycc.codegen.options import CodegenOptions, Hop, Objective, parse_size
from tinycc.codegen.schedule.search import KnownKernels
from tinycc.codegen.schedule.text import memory_text, schedule_text
from tinycc.compiler.graph import Graph
from tinycc.compiler.text import to_text
from tinycc.compression.options import Compression, Limits, parse_pins
from tinycc.data.ranges import check_ranges
from tinycc.data.reader import DataReader, parse_numbers
from tinycc.data.tables import Layout
from tinycc.errors import TinyccError
from tinycc.frontends.importing import ImportOptions
from tinycc.options import Options
from tinycc.output_files import write_folder
from tinycc.progress import quietly
from tinycc.targets.boards import Board
from tinycc.targets.registry import find_target
from tinycc.targets.target import Target
from tinycc.validation import golden
from tinycc.validation.loops import is_quantized
from tinycc.vision.feed import Feed
from tinycc.vision.frames import Camera

if TYPE_CHECKING:
    from tinycc.compression.outcome import Compressed
    from tinycc.validation.accuracy import Evaluation

log = logging.getLogger("tinycc")


class Compilation:
    """What each stage made of the model. All options are checked before the model is read."""

    def __init__(self, options: Options, warns: bool = True, pixel_scaling: Sequence[Any] = ()) -> None:
        """`pixel_scaling` stands in for the options' scale and offset, where only pictures given later need them."""
        self.options, self.importing = options, _import_options(options)
        name, target = _c_name(options), find_target(options.target)
        codegen, compression = _codegen_options(options, target), _compression(options)
        limits, searches = Limits.parse(options.max_drop, options.min_accuracy), options.max_drop is not None
        scaling = pixel_scaling or (options.data_scale, options.data_offset)
        self._scale, self._offset = map(parse_numbers, ("--data-scale", "--data-offset"), scaling)
        camera = None if options.camera is None else Camera.parse(options.camera)
        progress, skipped = options.progress or quietly, options.skip_pass or ()

        self.imported = frontends.load(options.model, self.importing)
        layout = Layout(options.data_columns, options.data_label, options.data_hop)
        features = codegen.audio.fitted_to(self.imported) if codegen.audio else None
        feed = Feed.of(self.imported, self._scale, self._offset, camera, "a camera's frame") if camera else None
        decoder = answers.decoder_for(self.imported, options)
        codegen = replace(
            codegen, camera=feed, boxes=decoder, labels=answers.labels_for(self.imported, options, decoder)
        )
        reader = DataReader(self.imported, self._scale, self._offset, features, layout, feed, has_boxes=bool(decoder))
        self.compressed: Compressed | None = None
        self.evaluation: Evaluation | None = None
        data, scoring = (options.calibration, options.finetune, options.data), None
        if compression != Compression() or searches or any(source is not None for source in data):
            # Imported here, so that a plain compile does not wait for them.
            from tinycc.compression.datasets import Datasets
            from tinycc.compression.search import Compressor
            from tinycc.validation import gate
            from tinycc.validation.accuracy import evaluate

            datasets = Datasets.read(reader, *data, compression.needs_data, searches)
            reader.check_layout_was_used()
            scoring = datasets.scoring
            gate.check_labels(self.imported, scoring, limits)
            named = (x.class_names for x in vars(datasets).values() if x and x.class_names)
            codegen = replace(codegen, labels=answers.labels_for(self.imported, options, decoder, next(named, ())))
            self.compressed = Compressor(self.imported, datasets, progress, skipped, gate.quality).run(
                compression, limits, gate.goal(name, target, codegen)
            )
        else:
            reader.check_layout_was_used()
        self.real_integers = reader.real_integers
        if self.compressed and scoring:
            # The calibration may have missed some extremes, and what that costs is for the evaluation to show.
            check_ranges(self.standard, scoring, margin=1)

        self.stages: list[tuple[str, Graph]] = []
        graph = self._optimized = passes.optimize(self.standard, self._keep_stage, skipped, codegen.updatable)
        self._kernels: KnownKernels = {}
        self.sources: Sources = generate(graph, name, target, codegen, self.standard, self._kernels)
        if codegen.updatable and warns:
            for warning in update_warnings(self.sources, passes.optimize(self.standard, skip=skipped)):
                log.warning("Warning: %s.", warning)

        wants_test = options.self_test or options.self_test_from
        self.self_test = golden.self_test(self.sources, options.self_test_from) if wants_test else {}
        if scoring:
            self.evaluation = evaluate(self.imported, graph, scoring, progress, self.sources)
            gate.check_accuracy(self.evaluation, limits)
        if self.compressed and warns:
            drifts = [measured.drift for measured in (self.evaluation, self.compressed) if measured]
            self.compressed.warn([] if searches else drifts)
        if options.dump_ir:
            write_folder(Path(options.dump_ir), self._stage_files())

    def rebuilt(self, **changes: Any) -> Sources:
        """The same graph, under other options for code generation."""
        name, target = self.sources.name, self.sources.target
        codegen, known = _codegen_options(replace(self.options, **changes), target), self.sources.options
        codegen = replace(codegen, camera=known.camera, boxes=known.boxes, labels=known.labels)
        kernels = self._kernels if codegen.updatable == known.updatable else {}
        return generate(self._optimized, name, target, codegen, self.standard, kernels)

    @cached_property
    def feed(self) -> Feed:
        """How pictures become the first input."""
        return self.sources.options.camera or Feed.of(self.imported, self._scale, self._offset, None, "the picture")

    @property
    def standard(self) -> Graph:
        """What the generated code is held to: the model as imported, or as compressed."""
        return self.compressed.graph if self.compressed else self.imported

    @property
    def simulating_stages(self) -> list[Graph]:
        """Those in which integer layers take the place of float ones, and may round the other way."""
        return [graph for _, graph in self.stages if _simulates_integers(graph)]

    def _keep_stage(self, name: str, graph: Graph) -> None:
        # Each stage can hold a copy of the weights, so only those that will be read are kept.
        if self.options.dump_ir or _simulates_integers(graph):
            self.stages.append((name, graph))

    def _stage_files(self) -> Mapping[str, bytes]:
        program = self.sources.program
        graphs = [*self.stages, ("encode", program.encoded_graph())]
        texts = [(name, to_text(graph, weights=False)) for name, graph in graphs]
        texts += [("schedule", schedule_text(program)), ("memory", memory_text(program))]
        texts += [("kernels", kernel_ir(self.sources.module)), ("machine", machine_code(self.sources.module))]
        return {f"{index:02}-{name}.txt": text.encode() for index, (name, text) in enumerate(texts)}


def _simulates_integers(graph: Graph) -> bool:
    return graph.simulates_quantization and is_quantized(graph)


def _c_name(options: Options) -> str:
    if options.name is not None:
        return c_text.check_name(options.name)
    model = options.model
    return c_text.default_name(Path(model).stem if isinstance(model, str | os.PathLike) else getattr(model, "name", ""))


def _import_options(options: Options) -> ImportOptions:
    return ImportOptions(
        input_shapes={str(key): tuple(shape) for key, shape in (options.input_shape or {}).items()},
        input_values={str(key): value for key, value in (options.input_value or {}).items()},
        trust_model=options.trust_model,
    )


def _compression(options: Options) -> Compression:
    return Compression(
        quantize=options.quantize,
        codebook=options.codebook,
        float_ports=options.float_ports,
        prune=options.prune,
        prune_pattern=options.prune_pattern,
        epochs=options.epochs,
        learning_rate=options.learning_rate,
        pins=parse_pins(options.precision or ()),
    )


def _detector(options: Options) -> audio.Detector | None:
    if options.audio_threshold is None:
        return None
    background = parse_numbers("--audio-background", options.audio_background)
    classes = () if background is None else tuple(background.tolist())
    return audio.Detector(options.audio_threshold, options.audio_smoothing, options.audio_hold_off, classes)


def _codegen_options(options: Options, target: Target) -> CodegenOptions:
    if options.updatable and (options.self_test or options.self_test_from):
        raise TinyccError("a self-test has one model's outputs in its code; leave out it or --updatable")
    section = options.weights_section
    if isinstance(target, Board) and section is None and not (options.weights_blob or options.updatable):
        section = target.weights_section
    return CodegenOptions(
        optimize=Objective.named(options.optimize),
        ram=parse_size("--ram", options.ram),
        flash=parse_size("--flash", options.flash),
        slow_ram=parse_size("--slow-ram", options.slow_ram),
        stream_input=options.stream_input,
        keep_input=options.keep_input,
        yielding=options.yielding,
        hop=Hop(options.hop, options.time_axis) if options.hop else None,
        cores=options.cores,
        weights_section=section,
        weights_blob=options.weights_blob or options.updatable,
        updatable=options.updatable,
        weights_in_ram=parse_size("--weights-in-ram", options.weights_in_ram),
        audio=None if options.audio is None else audio.spec(options.audio, options.audio_rate),
        detector=_detector(options),
    )
