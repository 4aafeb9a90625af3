"""Renders a program as the files of its output folder."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import jinja2

from tinycc.audio import FILTER_BITS
from tinycc.codegen.emit import c_text
from tinycc.codegen.emit.audio import AudioFrontEnd
from tinycc.codegen.emit.functions import ACTION_SPACING, Module
from tinycc.codegen.emit.weights import Build
from tinycc.codegen.options import CodegenOptions
from tinycc.codegen.schedule.fitting import fit
from tinycc.codegen.schedule.interpreter_sizes import interpreter_flash
from tinycc.codegen.schedule.layers import Tensor
from tinycc.codegen.schedule.memory import Place
from tinycc.codegen.schedule.program import Program
from tinycc.compiler.graph import Graph, State, Value
from tinycc.compiler.types import TensorType
from tinycc.kernel.contract import PREFIX, c_type
from tinycc.targets.target import Target

RUNTIME = Path(__file__).parents[2] / "runtime_c"
DRIVER_CODE_BYTES = 600
"""Estimated, for the calls of the header and the copy routine."""


@dataclass(frozen=True)
class Port:
    role: str
    """As in the C names: input0, output1."""
    name: str
    type: TensorType
    place: Place
    alias: str
    """The name as part of a C identifier, or "" if that would say nothing new or clash."""

    @property
    def c_type(self) -> str:
        return c_type(self.type.dtype)


class Sources:
    def __init__(self, program: Program, name: str, target: Target, options: CodegenOptions) -> None:
        self.program, self.name, self.target, self.options = program, name, target, options
        self.module = Module(options.weights_blob)
        self.module.add_program(program, resumable=options.stream_input or options.yielding)
        if options.weights_blob:
            self.module.headers["tinycc_crc32.h"] = None
        graph, network = program.network.graph, program.network
        self.audio = AudioFrontEnd.feeding(graph, options.audio) if options.audio else None
        self.inputs = _ports("input", graph.inputs, network.inputs, program)
        self.outputs = _ports("output", graph.outputs, network.outputs, program)

    @property
    def weight_bytes(self) -> int:
        return self.module.constants.size(Build.TUNED)

    @property
    def flash_bytes(self) -> int:
        """The constants exactly, and an estimate of the code."""
        states = sum(state.initial.nbytes for state in self.program.network.graph.states if _fill_byte(state) is None)
        weights = 0 if self.options.weights_blob else self.weight_bytes
        audio = self.audio.flash_bytes if self.audio else 0
        return weights + states + audio + self.module.code_bytes + DRIVER_CODE_BYTES

    @property
    def usage(self) -> list[str]:
        """The lines of C that run the model."""
        name, upper, options = self.name, self.name.upper(), self.options
        lines = [f'#include "{name}.h"', f"static {name}_arena_t arena;", f"{name}_init(&arena);"]
        if options.weights_blob:
            lines.append(f"{name}_bind_weights(&arena, blob, blob_bytes);")
        if self.program.layout.slow_bytes:
            lines.append(f"{name}_bind_slow_memory(&arena, slow_memory);")
        for port in self.inputs[options.stream_input :]:
            lines.append(f"memcpy({name}_{port.role}(&arena), {port.role}, {upper}_{port.role.upper()}_BYTES);")
        lines.append(
            f"while (!{name}_push_row(&arena, next_row())) {{}}" if options.stream_input else f"{name}_run(&arena);"
        )
        return lines + [f"const {port.c_type} *{port.role} = {name}_{port.role}(&arena);" for port in self.outputs]

    @cached_property
    def files(self) -> dict[str, bytes]:
        name, module = self.name, self.module
        has_tuned = any(definition.build == Build.TUNED for definition in module.routines.values())
        builds = [Build.TUNED, Build.PLAIN] if has_tuned else [Build.TUNED]
        blobs = {build: module.constants.blob(build) for build in builds} if self.options.weights_blob else {}
        blob_files = {Build.TUNED: f"{name}_weights.bin", Build.PLAIN: f"{name}_weights_plain.bin"}
        runtime = runtime_headers([*module.headers, *(["tinycc_fft.h"] if self.audio else [])])
        states = [
            (state, self.program.place(self.program.network.tensors[state.value]).offset, _fill_byte(state))
            for state in self.program.network.graph.states
        ]
        context = {"has_tuned": has_tuned, "blobs": blobs, "blob_files": blob_files, "states": states}
        templates = {f"{name}.h": "model.h", f"{name}.c": "model.c", f"{name}_internal.h": "internal.h"}
        if not blobs and any(module.constants):
            templates[f"{name}_weights.c"] = "weights.c"
        if self.audio:
            templates |= {f"{name}_audio.h": "audio.h", f"{name}_audio.c": "audio.c"}
        texts = {file: self.render(template, **context) for file, template in templates.items()}
        texts |= {self.prefixed(file): self.prefixed(text) for file, text in runtime.items()}
        return {file: text.encode() for file, text in texts.items()} | {blob_files[b]: x.data for b, x in blobs.items()}

    def render(self, template: str, **context: Any) -> str:
        """A file of codegen/templates. In it, `own` gives kernel text the model's prefix."""
        shared = {
            "name": self.name,
            "NAME": self.name.upper(),
            "own": self.prefixed,
            "sources": self,
            "program": self.program,
            "layout": self.program.layout,
            "module": self.module,
            "options": self.options,
            "target": self.target,
        }
        return _environment().get_template(f"{template}.jinja").render(shared | context)

    def prefixed(self, text: str) -> str:
        def replace(match: re.Match[str]) -> str:
            return f"{self.name if match[0] == PREFIX else self.name.upper()}_"

        return re.sub(f"{PREFIX}|{PREFIX.upper()}", replace, text)


def generate(graph: Graph, name: str, target: Target, options: CodegenOptions, source: Graph | None = None) -> Sources:
    """`source` is the graph before the passes, whose size is the flash to stay under."""
    sources = cache(lambda program: Sources(program, name, target, options))
    usual_flash = math.inf if options.audio else interpreter_flash(source or graph)
    return sources(
        fit(
            graph,
            target,
            options,
            lambda program: sources(program).flash_bytes,
            lambda program: sources(program).flash_bytes <= usual_flash,
        )
    )


def runtime_headers(names: Sequence[str]) -> dict[str, str]:
    """The text of these files of runtime_c, and of those that they include."""
    texts, pending = {}, list(names)
    while pending:
        if (name := pending.pop(0)) not in texts:
            texts[name] = (RUNTIME / name).read_text(encoding="utf-8")
            pending += re.findall(rf'#include "({PREFIX}\w+\.h)"', texts[name])
    return texts


def _ports(kind: str, values: Sequence[Value], tensors: Sequence[Tensor], program: Program) -> list[Port]:
    aliases = [c_text.identifier(value.name) for value in values]
    return [
        Port(f"{kind}{index}", value.name, value.type, program.place(tensor), alias * (aliases.count(alias) == 1))
        for index, (value, tensor, alias) in enumerate(zip(values, tensors, aliases, strict=True))
    ]


def _fill_byte(state: State) -> int | None:
    """The byte that a state starts as, if it is the same throughout."""
    distinct = set(state.initial.tobytes())
    return distinct.pop() if len(distinct) == 1 else None


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tinycc.codegen.emit"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "c_type": c_type,
        "comment": c_text.comment,
        "float_literal": c_text.float_literal,
        "initializer": c_text.initializer,
        "thousands": "{:,}".format,
    }
    environment.globals |= {"Build": Build, "ACTION_SPACING": ACTION_SPACING, "filter_bits": FILTER_BITS}
    return environment
