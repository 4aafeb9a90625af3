"""A model that has been compiled, and all that can be done with it."""

import json
import os
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinycc.arguments import NUMBER, as_path, output_file
from tinycc.audio.framing import as_int16
from tinycc.codegen.emit.build_files import with_build_files
from tinycc.codegen.emit.projects import project_files
from tinycc.codegen.emit.sources import Port
from tinycc.compilation import Compilation
from tinycc.compiler.graph import Graph
from tinycc.compiler.text import to_text
from tinycc.compiler.types import Array
from tinycc.data.dataset import real
from tinycc.data.samples import fit_samples, holds_one_sample, random_samples, shaped_as_given
from tinycc.errors import TinyccError
from tinycc.frontends import IR_SUFFIX
from tinycc.options import PathLike
from tinycc.output_files import write_file, write_folder
from tinycc.report.facts import facts
from tinycc.report.page import page
from tinycc.report.text import summary
from tinycc.targets.target import Target
from tinycc.validation import golden
from tinycc.validation.bench import Benchmark, benchmark
from tinycc.validation.extremes import extreme_samples
from tinycc.validation.golden.file import Golden, write_golden
from tinycc.validation.harness import Firmware, Mode, Sample
from tinycc.validation.listening import Heard, Listener
from tinycc.validation.references import check_references
from tinycc.validation.shared_results import SharedResults
from tinycc.validation.verify import Verification, check_generated_code, check_passes
from tinycc.vision.boxes import USUAL_THRESHOLD, Box
from tinycc.vision.drawing import DRAWN_SUFFIXES, drawn


class CompiledModel:
    def __init__(self, compilation: Compilation) -> None:
        self._compilation, self.sources = compilation, compilation.sources
        self.compressed, self.evaluation = compilation.compressed, compilation.evaluation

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
        """The arena, with any audio state, and any weights and code that lie in RAM."""
        return self.sources.ram_bytes

    @property
    def flash_bytes(self) -> int:
        """The weights exactly, and the most that the code takes."""
        return self.sources.flash_bytes

    @property
    def macs(self) -> int:
        return self.graph.macs

    @cached_property
    def report(self) -> dict[str, Any]:
        """What report.json holds."""
        lossy = {"compression": self.compressed, "evaluation": self.evaluation}
        losses = {key: x.as_dict() for key, x in lossy.items() if x}
        return facts(self.sources, self._compilation.imported.macs) | losses

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The output folder, by file name."""
        code = {**self.sources.files, **self._compilation.self_test}
        files = with_build_files(self.sources, code) if self._compilation.options.build_files else code
        return files | {"report.json": json.dumps(self.report, indent=1).encode() + b"\n"}

    def write(self, folder: PathLike, report: bool = False) -> Path:
        """Write the output folder, whole or not at all. `report` adds report.html."""
        path = as_path("write", folder)
        html = {"report.html": page(self.report).encode(errors="backslashreplace")} if report else {}
        write_folder(path, self.files | html)
        return path

    def write_project(self, system: str, folder: PathLike) -> Path:
        """Write a project for "esp-idf", "arduino" or "pico" that tests the model on a board and times it."""
        path = as_path("write_project", folder)
        self_test = self._compilation.self_test or golden.self_test(self.sources, None)
        write_folder(path, project_files(system, path.resolve().name, self.sources, self_test))
        return path

    def save_ir(self, path: PathLike) -> None:
        """Write the model, with any compression, as a .tir file that compiles to the same code."""
        write_file(self._output_file(path, IR_SUFFIX), to_text(self._compilation.standard).encode())

    def export_onnx(self, path: PathLike) -> None:
        """Write the optimized graph as an ONNX file."""
        from tinycc.frontends.onnx import export

        write_file(self._output_file(path, ".onnx"), export(self.graph).SerializeToString())

    def run(self, *inputs: ArrayLike) -> Array | list[Array]:
        """Build the code and run it, natively or emulated. Returns the output, or a list if there are several.

        Each input holds one sample, or a first axis of samples that are fed in sequence from the initial state;
        the outputs then have that axis, in place of a batch of 1. Floats given to a quantized port are quantized.
        Outputs have their port's type.
        """
        results = self._firmware.run(self._samples(inputs))
        return shaped_as_given(results, all(map(holds_one_sample, self.graph.inputs, inputs)))

    def run_audio(self, audio: ArrayLike | PathLike) -> Array | list[Array]:
        """Like `run`, from a sound file, a clip or a first axis of clips, through the generated features."""
        clips = self._listener.spec.clips(self._sound(audio))
        return shaped_as_given(self._listener.run_clips(np.atleast_2d(clips)), clips.ndim == 1)

    def listen(self, audio: ArrayLike | PathLike) -> Heard:
        """Stream a sound file or samples of any length through the generated code, for scores and detections."""
        return self._listener.listen(self._sound(audio))

    def read_picture(self, path: PathLike) -> Array:
        """The real values of the first input for a picture file, as the camera would see it if there is one."""
        return self._compilation.feed.of_picture(as_path("read_picture", path))

    def read_frame(self, frame: bytes) -> Array:
        """The same for one of the camera's frames, to the bit as the generated C has it."""
        return self._compilation.feed.of_frame(frame)

    def boxes(self, outputs: Array | Sequence[Array], threshold: float = USUAL_THRESHOLD) -> list[Box]:
        """A detector's, best first, from what `run` returned for one sample."""
        NUMBER.check("threshold", threshold)
        if not (decoder := self.sources.options.boxes):
            raise TinyccError("to decode boxes, say what kind of detector this is with --boxes")
        arrays = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        if list(map(np.size, arrays)) != [port.type.size for port in self.outputs]:
            raise TinyccError("boxes takes the outputs of one sample, as run returns them")
        return decoder.boxes(real(list(map(np.asarray, arrays)), self.graph.outputs), threshold)

    def draw_boxes(self, picture: PathLike, boxes: Sequence[Box], output: PathLike) -> None:
        """Write a copy of the picture with the boxes on it."""
        source = as_path("draw_boxes", picture)
        path, names = output_file(output, DRAWN_SUFFIXES, [source]), [self.label(box.label) for box in boxes]
        write_file(path, drawn(source, self._compilation.feed.seen(source), boxes, names, path.suffix))

    def label(self, number: int) -> str:
        """A class's name, or else its number."""
        labels = self.sources.options.labels
        return labels[number] if 0 <= number < len(labels) else str(number)

    def verify(self, *inputs: ArrayLike, samples: int = 4, seed: int = 0, references: bool = True) -> Verification:
        """Compare every layer on the inputs given, or on seeded random ones and the extreme ones."""
        ports, compilation = self.graph.inputs, self._compilation
        standard = compilation.standard
        data: Sequence[Sample] = self._samples(inputs) if inputs else random_samples(ports, samples, seed)
        if not inputs:
            data = [*data, *extreme_samples(self.graph, data[0], seed)]
        with tempfile.TemporaryFile() as file:
            evaluator = SharedResults(file).evaluate
            checks = [
                check_generated_code(Firmware(self.sources, Mode.TRACE), data, self._firmware, evaluator),
                check_passes(standard, self.graph, data, compilation.simulating_stages, evaluator),
            ]
            if references:
                source = standard if self.compressed else compilation.options.model
                checks += check_references(source, compilation.importing, standard, data, evaluator)
        return Verification(tuple(checks))

    def bench(self) -> Benchmark:
        """Count what each layer costs on the emulated chip."""
        return benchmark(self.sources)

    def golden_record(self, file: PathLike, *inputs: ArrayLike, samples: int | None = None, seed: int = 0) -> Golden:
        """Run the inputs given, or seeded random ones, and write a golden file."""
        path = as_path("golden_record", file)
        data = self._samples(inputs) if inputs else golden.default_samples(self.graph, samples, seed)
        recorded = golden.record(self._compilation.standard, self.sources, data)
        write_golden(path, recorded)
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
        return golden.check(self._compilation.standard, self.sources, as_path("golden_check", file), tolerance, limits)

    def _samples(self, inputs: tuple[ArrayLike, ...]) -> list[tuple[Array, ...]]:
        return fit_samples(self.graph.inputs, inputs, self._compilation.real_integers)

    def _sound(self, audio: ArrayLike | PathLike) -> Array:
        return self._listener.spec.read(audio) if isinstance(audio, str | os.PathLike) else as_int16(audio)

    def _output_file(self, path: PathLike, suffix: str) -> Path:
        model = self._compilation.options.model
        return output_file(path, [suffix], [model] if isinstance(model, str | os.PathLike) else [])

    @cached_property
    def _firmware(self) -> Firmware:
        return Firmware(self.sources)

    @cached_property
    def _listener(self) -> Listener:
        return Listener(self.sources)

    def __str__(self) -> str:
        return summary(self.report, self.sources.usage)

    def __repr__(self) -> str:
        return f"<{self.name} for {self.target.name}: {self.ram_bytes:,} B of RAM, {self.flash_bytes:,} B of flash>"
