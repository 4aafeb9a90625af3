"""The Python API. The command line is a thin layer over it, with the same verbs and option names."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tinycc import frontends, passes
from tinycc.audio import FeatureSpec
from tinycc.audio import spec as audio_spec
from tinycc.codegen import c_text
from tinycc.codegen.folder import write_folder
from tinycc.codegen.options import CodegenOptions, Objective, parse_size
from tinycc.codegen.sources import generate
from tinycc.compiled import CompiledModel, PathLike
from tinycc.compiler.graph import Graph
from tinycc.compiler.text import to_text
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.frontends.importing import ImportOptions
from tinycc.passes.compression import Compression, Progress
from tinycc.passes.compression.tracing import quietly
from tinycc.targets.boards import Board
from tinycc.targets.registry import all_targets, find_target
from tinycc.targets.target import Target
from tinycc.validation import accuracy, golden
from tinycc.validation.accuracy import Evaluation
from tinycc.validation.application import Application
from tinycc.validation.bench import Benchmark
from tinycc.validation.compressing import Compressor, Datasets, parse_percent
from tinycc.validation.data import Data, DataReader, parse_numbers
from tinycc.validation.golden_file import Golden
from tinycc.validation.verify import Verification

Model = object
"""The path of a model, or a live `keras.Model`."""
Size = int | str | None
"""Bytes, or text such as "64K"."""
GOLDEN_LIMITS = ("tolerance", "max_ram_growth", "max_flash_growth", "max_cycle_growth")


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
    source = compressed.graph if compressed else imported
    graph = passes.optimize(source, dump, skip_pass)
    sources = generate(graph, name, chip, options, source)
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
