"""The schedule and the memory plan as text, for --dump-ir."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from tinycc.codegen.schedule.cores import Split
from tinycc.codegen.schedule.memory import Place
from tinycc.codegen.schedule.program import Band, Move, Program, Stage
from tinycc.codegen.schedule.waits import turns


def schedule_text(program: Program) -> str:
    """The fused groups with their layers, then the steps in order. Each loop's body follows."""
    lines = [*_groups(program), "steps", *(f"  {step}" for step in _steps(program))]
    return "\n".join(lines) + "\n" + "".join(_heading(x) + schedule_text(x.body) for x in program.stages if x.body)


def memory_text(program: Program) -> str:
    """Each buffer's bytes, and the groups that it lives through."""
    layout, end = program.layout, len(program.groups)
    lines = [f"arena of {layout.arena_bytes} bytes, {layout.state_bytes} of state; lower bound {layout.lower_bound}"]
    if layout.slow_bytes:
        lines.append(f"slow memory of {layout.slow_bytes} bytes")
    for region in sorted(layout.regions, key=lambda region: (region.first, region.place.slow, region.place.offset)):
        first, last = ("start" if x < 0 else "end" if x == end else f"group {x}" for x in (region.first, region.last))
        life = first if first == last else f"{first} to {last}"
        lines.append(f"  {_bytes(region.place, region.size)} {region.kind} {json.dumps(region.name)}: {life}")
    return "\n".join(lines) + "\n" + "".join(_heading(x) + memory_text(x.body) for x in program.stages if x.body)


def _heading(loop: Stage) -> str:
    return f"\nthe body of layer {loop.index}, in its scratch\n"


def _groups(program: Program) -> Iterator[str]:
    for time, stages in groupby(program.stages, lambda stage: stage.group):
        overlap = program.groups[time].overlap
        overwrites = f", over {json.dumps(overlap.tensor.value.name)} with a lead of {overlap.lead}" if overlap else ""
        yield f"group {time}{overwrites}"
        for stage in stages:
            node = stage.layer.node
            bands = " + ".join(f"{count} of {rows} rows" for rows, count in Counter(stage.heights).items()) or "none"
            split = "" if stage.split == Split.NONE else f", split by {stage.split}"
            yield f"  layer {stage.index} {json.dumps(node.short_name)}: {node.op.mnemonic} -> {node.output.type}"
            yield f"    kernel: {stage.kernel.encoding}"
            yield f"    bands: {bands}{split}"


def _steps(program: Program) -> list[str]:
    lines = [f"{number}: {_step(step)}" for number, step in enumerate(program.steps)]
    if program.cores > 1:
        by_core = turns(program)
        for core, own in enumerate(by_core):
            for step, after in own:
                lines[step] += f"; core {core}" + (f" after step {by_core[1 - core][after - 1].step}" if after else "")
    return lines


def _step(step: Band | Move) -> str:
    if isinstance(step, Move):
        return f"move {_bytes(step.source, step.size)} to {step.to.offset}"
    text = f"layer {step.stage.index}, rows {step.row}:{step.row + step.rows}"
    if step.stage.split == Split.CHANNELS:
        text += f", channels {step.channel}:{step.channel + step.channels}"
    return text


def _bytes(place: Place, size: int) -> str:
    return f"{'slow' if place.slow else 'arena'}[{place.offset}:{place.offset + size}]"
