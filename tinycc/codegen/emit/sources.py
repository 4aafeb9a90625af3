"""Renders a program as the files of its output folder."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import jinja2

from tinycc.audio import micro
from tinycc.audio.framing import FILTER_BITS
from tinycc.codegen.emit import c_text
from tinycc.codegen.emit.audio import CODE_BYTES as AUDIO_CODE_BYTES
from tinycc.codegen.emit.audio import AudioFrontEnd
from tinycc.codegen.emit.builds import Build
from tinycc.codegen.emit.camera import CODE_BYTES as CAMERA_CODE_BYTES
from tinycc.codegen.emit.camera import CameraCode
from tinycc.codegen.emit.functions import ACTION_SPACING, Module
from tinycc.codegen.emit.library import Definition
from tinycc.codegen.emit.placement import Placement, place_in_ram
from tinycc.codegen.emit.sizes import Flash, flash_of
from tinycc.codegen.emit.weights import PORT_NUMBERS, PORTS_AT, Blob, Constant, ConstantPool, Update
from tinycc.codegen.options import CodegenOptions
from tinycc.codegen.schedule.layers import Tensor
from tinycc.codegen.schedule.memory import Place
from tinycc.codegen.schedule.program import Program
from tinycc.codegen.schedule.sliding.slide import Slide
from tinycc.compiler.graph import State, Value
from tinycc.compiler.types import TensorType
from tinycc.kernel.operators import FIXED_POINT_HEADER, MEMORY_HEADER
from tinycc.kernel.to_c import PREFIX, renamed
from tinycc.kernel.types import c_type
from tinycc.targets.boards import Board
from tinycc.targets.target import Target

RUNTIME = Path(__file__).parents[2] / "runtime_c"

TWO_CORES_BYTES = 900, 1400
"""The likely and the greatest size of the code that takes turns, with its helper task."""
STATE_CODE_BYTES = 32
"""Of resetting one state."""
BOX_CODE_BYTES = 1100, 3000
"""Likely and at most, for each of a detector's outputs."""
LABEL_BYTES = 8
"""Beside its text: its pointer, its end and its alignment."""

Guarded = Constant | Definition | Blob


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
        resumable = options.stream_input or options.yielding or options.cores > 1
        constants = ConstantPool(target.chip.alignment, shares=not options.updatable)
        self.module = Module(program, name, constants, options.weights_blob, resumable)
        self.slide = program.hop if isinstance(program.hop, Slide) else None
        self.erratum = target.isa.erratum if self.module.builds.guards else None
        graph, network = program.network.graph, program.network
        self.audio = AudioFrontEnd.feeding(graph, options)
        self.camera = CameraCode(options.camera, graph, options.stream_input) if options.camera else None
        self.inputs = _ports("input", graph.inputs, network.inputs, program)
        self.outputs = _ports("output", graph.outputs, network.outputs, program)

    @property
    def weight_bytes(self) -> int:
        return flash_of(self.module, self.module.builds.best).weights

    def flash(self, build: Build | None = None) -> Flash:
        """By default, of the build for the target."""
        flash = flash_of(self.module, self.module.builds.best if build is None else build)
        for state in self.program.network.graph.states:
            flash = flash.plus(STATE_CODE_BYTES + (state.initial.nbytes if _fill_byte(state) is None else 0))
        if self.options.cores > 1:
            flash = flash.plus(self.module.procedures[-1].turn_bytes).plus(*TWO_CORES_BYTES)
        if self.audio:
            flash = flash.plus(sum(table.nbytes for table in self.audio.tables.values())).plus(*AUDIO_CODE_BYTES)
        if self.camera:
            flash = flash.plus(sum(table.nbytes for table in self.camera.tables.values())).plus(*CAMERA_CODE_BYTES)
        for head in self.options.boxes.heads if self.options.boxes else ():
            flash = flash.plus(0 if head.anchors is None else head.anchors.nbytes).plus(*BOX_CODE_BYTES)
        flash = flash.plus(sum(len(label.encode(errors="replace")) + LABEL_BYTES for label in self.options.labels))
        return flash._replace(weights=0) if self.options.weights_blob else flash

    @property
    def flash_bytes(self) -> int:
        """The most that the build for the target takes."""
        return self.flash().most

    @property
    def fallback_flash_bytes(self) -> int:
        """The most that any build takes, which is what a budget must hold."""
        return max(self.flash(build).most for build in self.module.builds.all)

    @property
    def code_in_ram_bytes(self) -> int:
        runs_from_ram = isinstance(self.target, Board) and self.target.code_in_ram
        return max(self.flash(build).most_code for build in self.module.builds.all) if runs_from_ram else 0

    @property
    def audio_state_bytes(self) -> int:
        return self.audio.state_bytes if self.audio else 0

    @property
    def camera_state_bytes(self) -> int:
        return self.camera.state_bytes if self.camera else 0

    @property
    def label_aliases(self) -> list[str]:
        return _aliases(self.options.labels)

    @property
    def needed_ram_bytes(self) -> int:
        """What a RAM budget must hold. Weights in RAM take only what is left of it."""
        return self.program.arena_bytes + self.audio_state_bytes + self.camera_state_bytes + self.code_in_ram_bytes

    @property
    def ram_bytes(self) -> int:
        return self.program.arena_bytes + self.audio_state_bytes + self.camera_state_bytes + self.placement.nbytes

    @cached_property
    def placement(self) -> Placement:
        if not (allowed := self.options.weights_in_ram):
            return Placement()
        if limit := self.options.ram_limit(self.target):
            allowed = min(allowed, limit - self.needed_ram_bytes)
        return place_in_ram(self.module, self.target, allowed)

    @cached_property
    def blobs(self) -> list[Blob]:
        if not self.options.weights_blob:
            return []
        update = (
            Update(self._code_hash(), [x.type for x in self.inputs + self.outputs]) if self.options.updatable else None
        )
        return self.module.constants.blobs(self.name, self.module.builds.all, update)

    def _code_hash(self) -> bytes:
        """Of the network's C under one fixed name, so that a retrained model's file may have any."""
        files = _Nameless(self.program, "model", self.target, replace(self.options, labels=())).files
        return hashlib.sha256(b"".join(text for file, text in files.items() if not file.endswith(".bin"))).digest()

    @property
    def usage(self) -> list[str]:
        """The lines of C that run the model."""
        name, upper, options = self.name, self.name.upper(), self.options
        lines = [f'#include "{name}.h"', f"static {name}_arena_t arena;", f"{name}_init(&arena);"]
        if options.weights_blob:
            lines.append(f"{name}_bind_weights(&arena, blob, blob_bytes);")
        if self.program.layout.slow_bytes:
            lines.append(f"{name}_bind_slow_memory(&arena, slow_memory);")
        if self.audio:
            return [f'#include "{name}_audio.h"', *lines[1:], *self.audio.usage(name)]
        for port in self.inputs[1 if options.stream_input or options.hop or options.camera else 0 :]:
            lines.append(f"memcpy({name}_{port.role}(&arena), {port.role}, {upper}_{port.role.upper()}_BYTES);")
        lines += self._running
        lines[1:1] = [f'#include "{name}_{part}.h"' for part in ("camera", "boxes") if getattr(options, part)]
        if options.boxes:
            return [*lines, f"{name}_box_t boxes[10];", f"int count = {name}_boxes(&arena, 0.5f, boxes, 10);"]
        return lines + [f"const {port.c_type} *{port.role} = {name}_{port.role}(&arena);" for port in self.outputs]

    @property
    def _running(self) -> list[str]:
        name, options = self.name, self.options
        if options.camera and options.stream_input:
            return [f"static {name}_camera_t camera;", f"while (!{name}_camera_row(&camera, &arena, next_row())) {{}}"]
        if options.camera:
            return [f"{name}_camera_frame(&arena, frame);", f"{name}_run(&arena);"]
        if options.stream_input:
            return [f"while (!{name}_push_row(&arena, next_row())) {{}}"]
        return [f"while (!{name}_slide(&arena, next_steps())) {{}}" if options.hop else f"{name}_run(&arena);"]

    @cached_property
    def files(self) -> dict[str, bytes]:
        name, module = self.name, self.module
        states = [
            (state, self.program.place(self.program.network.tensors[state.value]).offset, _fill_byte(state))
            for state in self.program.network.graph.states
        ]
        parts, headers = ["config.h", "internal.h"], [MEMORY_HEADER, *module.library.headers]
        if any(module.library):
            parts.append("kernels.c")
        if self.blobs:
            headers.append("tinycc_crc32.h")
        elif any(module.constants):
            parts.append("weights.c")
        if self.options.cores > 1:
            headers.append("tinycc_cores.h")
        if self.audio:
            parts += ["audio.h", "audio.c"]
            headers.append(self.audio.front.header)
        if self.camera:
            parts += ["camera.h", "camera.c"]
            headers.append(FIXED_POINT_HEADER)
        if self.options.boxes:
            parts += ["boxes.h", "boxes.c"]
            headers.append("tinycc_math.h")
        templates = {f"{name}.h": "model.h", f"{name}.c": "model.c", **{f"{name}_{part}": part for part in parts}}
        texts = {file: self.render(template, states=states) for file, template in templates.items()}
        texts |= self.runtime_files(headers)
        return {file: text.encode() for file, text in texts.items()} | {blob.file: blob.data for blob in self.blobs}

    def render(self, template: str, **context: Any) -> str:
        """A file of templates/."""
        shared = {
            "name": self.name,
            "NAME": self.name.upper(),
            "own": lambda runtime_name: renamed(runtime_name, self.name),
            "sources": self,
            "program": self.program,
            "layout": self.program.layout,
            "module": self.module,
            "blobs": self.blobs,
            "slide": self.slide,
            "options": self.options,
            "target": self.target,
        }
        return _environment().get_template(f"{template}.jinja").render(shared | context)

    def runtime_files(self, headers: Sequence[str]) -> dict[str, str]:
        """These files of runtime_c and those that they include, under the model's name."""
        return {renamed(file, self.name): renamed(text, self.name) for file, text in runtime_headers(headers).items()}

    def by_condition(self, items: Iterable[Guarded]) -> dict[str, list[Guarded]]:
        """Grouped by the `#if` that they need. What more builds take comes first, so callees stay before callers."""
        builds = self.module.builds
        groups: dict[frozenset[Build], list[Guarded]] = {}
        for item in sorted(items, key=lambda x: (-len(x.builds), builds.best not in x.builds)):
            groups.setdefault(frozenset(item.builds), []).append(item)
        return {builds.condition(group[0].builds, self.name.upper()): group for group in groups.values()}


class _Nameless(Sources):
    def _code_hash(self) -> bytes:
        return b""


def runtime_headers(names: Sequence[str]) -> dict[str, str]:
    """The text of these files of runtime_c, and of those that they include."""
    texts, pending = {}, list(names)
    while pending:
        if (name := pending.pop(0)) not in texts:
            texts[name] = (RUNTIME / name).read_text(encoding="utf-8")
            pending += re.findall(rf'#include "({PREFIX}\w+\.h)"', texts[name])
    return texts


def _ports(kind: str, values: Sequence[Value], tensors: Sequence[Tensor], program: Program) -> list[Port]:
    aliases = _aliases([value.name for value in values])
    return [
        Port(f"{kind}{index}", value.name, value.type, program.place(tensor), alias)
        for index, (value, tensor, alias) in enumerate(zip(values, tensors, aliases, strict=True))
    ]


def _aliases(names: Sequence[str]) -> list[str]:
    """Each as part of a C identifier, or "" where two would clash."""
    aliases = list(map(c_text.identifier, names))
    counts = Counter(aliases)
    return [alias if counts[alias] == 1 else "" for alias in aliases]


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
        "string_literal": c_text.string_literal,
        "thousands": "{:,}".format,
    }
    environment.globals |= {"PORTS_AT": PORTS_AT, "PORT_NUMBERS_BYTES": PORT_NUMBERS.size}
    environment.globals |= {"ACTION_SPACING": ACTION_SPACING, "filter_bits": FILTER_BITS, "micro": micro}
    return environment
