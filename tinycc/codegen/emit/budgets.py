"""Generates a model within its budgets, counting what takes RAM beside the arena."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from tinycc.codegen.emit.audio import AudioFrontEnd, with_audio_fitted
from tinycc.codegen.emit.camera import CameraCode
from tinycc.codegen.emit.sources import Sources
from tinycc.codegen.options import CodegenOptions
from tinycc.codegen.schedule.fitting import fit
from tinycc.codegen.schedule.interpreter_sizes import interpreter_flash
from tinycc.codegen.schedule.layers import round_up
from tinycc.codegen.schedule.search import KnownKernels
from tinycc.compiler.graph import Graph
from tinycc.errors import BudgetError
from tinycc.passes.time_along_rows import with_windows_turned
from tinycc.targets.target import Target

CODE_STEP = 4096
"""The next schedule's code will differ a little, so the room for it is rounded up."""


def generate(
    graph: Graph,
    name: str,
    target: Target,
    options: CodegenOptions,
    source: Graph | None = None,
    known: KnownKernels | None = None,
) -> Sources:
    """`source` is the graph before the passes, whose size is the flash to stay under."""
    options = with_audio_fitted(graph, options)
    built = partial(_within_budgets, name=name, target=target, source=source, known={} if known is None else known)
    if not (options.hop and options.hop.keeps_rows):
        return built(graph, options)
    for turned in (False, True):
        with suppress(BudgetError):
            sources = built(with_windows_turned(graph) if turned else graph, options)
            if sources.slide and sources.slide.slider.keeps_rows:
                return sources
    return built(graph, replace(options, hop=replace(options.hop, keeps_rows=False)))


def _within_budgets(
    graph: Graph, options: CodegenOptions, name: str, target: Target, source: Graph | None, known: KnownKernels
) -> Sources:
    sources = cache(lambda program: Sources(program, name, target, options))
    usual_flash = math.inf if options.audio or options.camera or options.boxes else interpreter_flash(source or graph)
    limit = options.ram_limit(target)

    def fitted(taken: dict[str, int]) -> Sources:
        room = limit and max(limit - sum(taken.values()), 1)
        try:
            program = fit(
                graph,
                replace(target, ram_bytes=room) if target.is_board else target,
                replace(options, ram=room) if options.ram else options,
                known,
                lambda program: sources(program).fallback_flash_bytes,
                lambda program: sources(program).flash().likely,
                usual_flash,
            )
        except BudgetError as error:
            shares = "".join(f". Of the {limit:,} bytes of RAM, {size:,} go to {use}" for use, size in taken.items())
            raise BudgetError(f"{error}{shares}") from None
        return sources(program)

    audio = AudioFrontEnd.feeding(graph, options) if limit else None
    taken = {"the audio features": audio.state_bytes} if audio else {}
    if options.camera and options.stream_input:
        taken["the camera's line"] = CameraCode(options.camera, graph, is_streamed=True).state_bytes
    # Where code runs from RAM, its size is known only once the schedule is.
    while (result := fitted(taken)).needed_ram_bytes > (limit or math.inf):
        taken["code, which this board runs from RAM"] = round_up(result.code_in_ram_bytes, CODE_STEP)
    return result
