"""The Python API. The command line is a thin layer over it, with the same verbs and option names."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tinycc import frontends, passes
from tinycc.audio import FeatureSpec
from tinycc.audio import spec as audio_spec
from tinycc.codegen import c_text
from tinycc.codegen.build_files import with_build_files
from tinycc.codegen.folder import write_file, write_folder
from tinycc.codegen.options import CodegenOptions, Objective, parse_size
from tinycc.codegen.sources import Port, Sources, generate
from tinycc.compiler.graph import Graph
from tinycc.compiler.text import to_text
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.frontends import IR_SUFFIX
from tinycc.frontends.importing import ImportOptions
from tinycc.passes.compression import Compressed, Compression, Progress
from tinycc.passes.compression.tracing import quietly
from tinycc.report.facts import facts
from tinycc.report.page import page
from tinycc.report.text import summary
from tinycc.targets.boards import Board
from tinycc.targets.registry import all_targets, find_target
from tinycc.targets.target import Target
from tinycc.validation import accuracy, golden
from tinycc.validation.accuracy import Evaluation
from tinycc.validation.application import Application
from tinycc.validation.bench import Benchmark, benchmark
from tinycc.validation.compressing import Compressor, Datasets, parse_percent
from tinycc.validation.data import Data, DataReader, parse_numbers
from tinycc.validation.golden_file import Golden, write_golden
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.references import check_references
from tinycc.validation.samples import fit_samples, holds_one_sample, random_samples, shaped_as_given
from tinycc.validation.verify import Verification, check_generated_code, check_passes

Model = object
"""The path of a model, or a live `keras.Model`."""
PathLike = str | os.PathLike[str]
Size = int | str | None
"""Bytes, or text such as "64K"."""
GOLDEN_LIMITS = ("tolerance", "max_ram_growth", "max_flash_growth", "max_cycle_growth")


class CompiledModel:
    def __init__(
        self,
        source: Model,
        importing: ImportOptions,
        imported: Graph,
        sources: Sources,
        self_test: Mapping[str, bytes],
        build_files: bool,
        compressed: Compressed | None = None,
        evaluation: Evaluation | None = None,
        stages: Sequence[Graph] = (),
    ) -> None:
        self._source, self._importing, self._imported, self.sources = source, importing, imported, sources
        self._self_test, self._build_files, self._stages = self_test, build_files, stages
        self.compressed, self.evaluation = compressed, evaluation
        self._source_macs = imported.macs
        if compressed:
            # From here on it is the compressed model that the code is held to.
            self._source = self._imported = compressed.graph

    @property
    def name(self) -> str:
        return self.sources.name

    @property
    def target(self) -> Target:
        return self.sources.target

    @property
    def graph(self) -> Graph:
        """The IR after every pass."""
        return self.sources.program.network.graph

    @property
    def inputs(self) -> list[Port]:
        return self.sources.inputs

    @property
    def outputs(self) -> list[Port]:
        return self.sources.outputs

    @property
    def ram_bytes(self) -> int:
        """The arena: ports, state and scratch."""
        return self.sources.program.arena_bytes

    @property
    def flash_bytes(self) -> int:
        """The weights exactly, and an estimate of the code."""
        return self.sources.flash_bytes

    @property
    def macs(self) -> int:
        return self.graph.macs

    @cached_property
    def report(self) -> dict[str, Any]:
        """What report.json holds."""
        lossy = {"compression": self.compressed, "evaluation": self.evaluation}
        return facts(self.sources, self._source_macs) | {key: x.as_dict() for key, x in lossy.items() if x}

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The output folder, by file name."""
        code = {**self.sources.files, **self._self_test}
        files = with_build_files(self.sources, code) if self._build_files else code
        return files | {"report.json": json.dumps(self.report, indent=1).encode() + b"\n"}

    def write(self, folder: PathLike, report: bool = False) -> Path:
        """Write the output folder, whole or not at all. `report` adds report.html."""
        write_folder(Path(folder), self.files | ({"report.html": page(self.report).encode()} if report else {}))
        return Path(folder)

    def save_ir(self, path: PathLike) -> None:
        """Write the model, with any compression, as a .tir file that compiles to the same code."""
        if Path(path).suffix.lower() != IR_SUFFIX:
            raise TinyccError(f"saved IR is known by its name, so end {path} in {IR_SUFFIX}")
        write_file(Path(path), to_text(self._imported).encode())

    def export_onnx(self, path: PathLike) -> None:
        """Write the optimized graph as an ONNX file."""
        from tinycc.frontends.onnx import export

        write_file(Path(path), export(self.graph).SerializeToString())

    def run(self, *inputs: ArrayLike) -> Array | list[Array]:
        """Build the code and run it, natively or in QEMU. Returns the output, or a list if there are several.

        Each input holds one sample, or a first axis of samples that are fed in sequence from the initial state;
        the outputs then have that axis, in place of a batch of 1. Floats given to a quantized port are quantized.
        Outputs have their port's type.
        """
        results = self._firmware.run(fit_samples(self.graph.inputs, inputs))
        return shaped_as_given(results, all(map(holds_one_sample, self.graph.inputs, inputs)))

    def run_audio(self, audio: ArrayLike | PathLike) -> Array | list[Array]:
        """Like `run`, from a sound file, a clip or a first axis of clips, through the generated features."""
        if not (spec := self.sources.options.audio):
            raise TinyccError("to run from sound, say how the features are made with --audio")
        clips = spec.clips(spec.read(audio) if isinstance(audio, str | os.PathLike) else audio)
        results = self._audio_firmware.run([clip] for clip in clips.reshape(-1, spec.clip_samples))
        return shaped_as_given(results, clips.ndim == 1)

    def verify(self, *inputs: ArrayLike, samples: int = 4, seed: int = 0, references: bool = True) -> Verification:
        """Compare every layer on the inputs given, or on seeded random ones."""
        ports = self.graph.inputs
        data = fit_samples(ports, inputs) if inputs else random_samples(ports, max(samples, 1), seed)
        checks = [
            check_generated_code(Firmware(self.sources, Mode.TRACE), data),
            check_passes(self._imported, self.graph, data, self._stages),
        ]
        if references:
            checks += check_references(self._source, self._importing, self._imported, data)
        return Verification(tuple(checks))

    def bench(self) -> Benchmark:
        """Count what each layer costs in QEMU."""
        return benchmark(self.sources)

    def golden_record(self, file: PathLike, *inputs: ArrayLike, samples: int | None = None, seed: int = 0) -> Golden:
        """Run the inputs given, or seeded random ones, and write a golden file."""
        data = fit_samples(self.graph.inputs, inputs) if inputs else golden.default_samples(self.graph, samples, seed)
        recorded = golden.record(self._imported, self.sources, data)
        write_golden(Path(file), recorded)
        return recorded

    def golden_check(
        self,
        file: PathLike,
        *,
        tolerance: float | None = None,
        max_ram_growth: float | None = None,
        max_flash_growth: float | None = None,
        max_cycle_growth: float | None = None,
    ) -> golden.GoldenCheck:
        """Run a golden file's inputs, and compare every layer. Growth is in percent."""
        limits = {"ram": max_ram_growth, "flash": max_flash_growth, "cycle": max_cycle_growth}
        return golden.check(self._imported, self.sources, Path(file), tolerance, limits)

    @cached_property
    def _firmware(self) -> Firmware:
        return Firmware(self.sources)

    @cached_property
    def _audio_firmware(self) -> Firmware:
        return Firmware(self.sources, from_audio=True)

    def __str__(self) -> str:
        return summary(self.report, self.sources.usage)

    def __repr__(self) -> str:
        return f"<{self.name} for {self.target.name}: {self.ram_bytes:,} B of RAM, {self.flash_bytes:,} B of flash>"


def compile(
    model: Model,
    target: PathLike = "host",
    *,
    name: str | None = None,
    optimize: str = "speed",
    ram: Size = None,
    flash: Size = None,
    slow_ram: Size = None,
    stream_input: bool = False,
    keep_input: bool = False,
    yielding: bool = False,
    weights_section: str | None = None,
    weights_blob: bool = False,
    audio: FeatureSpec | PathLike | None = None,
    audio_rate: int | None = None,
    self_test: bool = False,
    self_test_from: PathLike | None = None,
    build_files: bool = True,
    quantize: str | None = None,
    calibration: Data = None,
    float_ports: bool = False,
    codebook: int | None = None,
    prune: float | None = None,
    prune_pattern: str = Compression.prune_pattern,
    finetune: Data = None,
    epochs: int | None = None,
    learning_rate: float = Compression.learning_rate,
    max_drop: float | str | None = None,
    data: Data = None,
    data_scale: ArrayLike | None = None,
    data_offset: ArrayLike | None = None,
    progress: Progress = quietly,
    input_shape: Mapping[str | int, Sequence[int]] | None = None,
    input_value: Mapping[str | int, ArrayLike] | None = None,
    trust_model: bool = False,
    skip_pass: Collection[str] = (),
    dump_ir: PathLike | None = None,
) -> CompiledModel:
    """Compile a model in memory. docs/cli.md describes the options."""
    chip = find_target(target)
    if isinstance(chip, Board) and weights_section is None and not weights_blob:
        weights_section = chip.weights_section
    stem = Path(model).stem if isinstance(model, str | os.PathLike) else str(getattr(model, "name", ""))
    name = c_text.default_name(stem) if name is None else c_text.check_name(name)
    options = CodegenOptions(
        Objective.named(optimize),
        parse_size("--ram", ram),
        parse_size("--flash", flash),
        parse_size("--slow-ram", slow_ram),
        stream_input,
        keep_input,
        yielding,
        weights_section,
        weights_blob,
        None if audio is None else audio_spec(audio, audio_rate),
    )
    shapes = {str(key): tuple(shape) for key, shape in (input_shape or {}).items()}
    importing = ImportOptions(shapes, {str(key): value for key, value in (input_value or {}).items()}, trust_model)
    texts: dict[str, bytes] = {}
    stages: list[Graph] = []

    def write_down(stage: str, graph: Graph) -> None:
        texts[f"{len(texts):02}-{stage}.txt"] = to_text(graph, weights=False).encode()

    def dump(stage: str, graph: Graph) -> None:
        if dump_ir:
            write_down(stage, graph)
        if graph.simulates_quantization and any(node.output.type.quant for node in graph.nodes):
            stages.append(graph)

    compression = Compression(quantize, codebook, float_ports, prune, prune_pattern, epochs, learning_rate)
    limit = None if max_drop is None else parse_percent(max_drop)
    scaling = parse_numbers("--data-scale", data_scale), parse_numbers("--data-offset", data_offset)
    imported = frontends.load(model, importing)
    reader = DataReader(imported, *scaling, options.audio)
    datasets = Datasets.read(reader, calibration, finetune, data, compression.needs_data, limit is not None)
    compressor = Compressor(imported, datasets, progress, skip_pass)
    compressed = compressor.run(compression, limit, lambda graph: generate(graph, name, chip, options).flash_bytes)
    graph = passes.optimize(compressed.graph if compressed else imported, dump, skip_pass)
    sources = generate(graph, name, chip, options)
    if dump_ir:
        write_down("encode", sources.program.encoded_graph())
        write_folder(Path(dump_ir), texts)
    tests = golden.self_test(sources, self_test_from) if self_test or self_test_from else {}
    evaluation = accuracy.evaluate(imported, graph, datasets.scoring, progress) if datasets.scoring else None
    return CompiledModel(model, importing, imported, sources, tests, build_files, compressed, evaluation, stages)


def inspect(model: Model, target: str = "host", **options: Any) -> dict[str, Any]:
    """The ports, layers, shapes and estimated costs: the contents of report.json."""
    return compile(model, target, **options).report


def run(model: Model, *inputs: ArrayLike, target: str = "host", **options: Any) -> Array | list[Array]:
    return compile(model, target, **options).run(*inputs)


def verify(model: Model, target: str = "host", *, samples: int = 4, seed: int = 0, **options: Any) -> Verification:
    return compile(model, target, **options).verify(samples=samples, seed=seed)


def evaluate(model: Model, data: Data, target: str = "host", **options: Any) -> Evaluation:
    """The generated code against the original model. `compile(..., data=data)` keeps the compiled model too."""
    if not (evaluation := compile(model, target, data=data, **options).evaluation):
        raise TinyccError("evaluate needs samples to measure on: give data")
    return evaluation


def bench(model: Model, target: str, **options: Any) -> Benchmark:
    return compile(model, target, **options).bench()


def golden_record(
    model: Model, file: PathLike, *inputs: ArrayLike, samples: int | None = None, seed: int = 0, **options: Any
) -> Golden:
    return compile(model, **options).golden_record(file, *inputs, samples=samples, seed=seed)


def golden_check(model: Model, file: PathLike, target: PathLike = "host", **options: Any) -> golden.GoldenCheck:
    limits = {name: options.pop(name) for name in GOLDEN_LIMITS if name in options}
    return compile(model, target, **options).golden_check(file, **limits)


def build(
    sources: PathLike | Sequence[PathLike], *models: CompiledModel, flags: Sequence[str] = ("-O2",)
) -> Application:
    """Link your own C, which has `int main(void)`, with models compiled for one target. See docs/applications.md."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    return Application([Path(path) for path in paths], [model.sources for model in models], flags)


def list_targets() -> list[Target]:
    return all_targets()
