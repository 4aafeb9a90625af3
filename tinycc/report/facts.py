"""The facts of a compiled model, as report.json holds them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tinycc.codegen.emit.audio import AudioFrontEnd
from tinycc.codegen.emit.camera import CameraCode
from tinycc.codegen.emit.functions import describe
from tinycc.codegen.emit.sizes import flash_of
from tinycc.codegen.emit.sources import Port, Sources
from tinycc.codegen.schedule.layers import Tensor
from tinycc.codegen.schedule.program import Program, Stage, Steps
from tinycc.codegen.schedule.sliding.slide import Slide
from tinycc.codegen.schedule.timing import Timing, timing
from tinycc.compiler.operators import Conv, Dense
from tinycc.targets.chip import Setup
from tinycc.targets.target import Target

VERSION = 1


def facts(sources: Sources, source_macs: int) -> dict[str, Any]:
    program, target = sources.program, sources.target
    layout = program.layout
    time, setup = _timing(sources, target), target.chip.sdk_default
    seconds = time.cycles / target.clock_hz if target.clock_hz else None
    return {
        "version": VERSION,
        "name": sources.name,
        "target": target.name,
        "optimize": sources.options.optimize.value,
        "ram_bytes": sources.ram_bytes,
        "arena_bytes": layout.arena_bytes,
        "audio_state_bytes": sources.audio_state_bytes,
        "weights_in_ram_bytes": sources.placement.nbytes,
        "board_code_in_ram_bytes": sources.code_in_ram_bytes,
        "ram_lower_bound_bytes": layout.lower_bound,
        "state_bytes": layout.state_bytes,
        "slow_ram_bytes": layout.slow_bytes,
        "flash_bytes": sources.flash_bytes,
        "fallback_flash_bytes": sources.fallback_flash_bytes,
        "weight_bytes": sources.weight_bytes,
        "flash_reread_bytes": sum(time.reread_by_group),
        "target_ram_bytes": target.ram_bytes,
        "target_flash_bytes": target.flash_bytes,
        "target_slow_ram_bytes": target.slow_ram_bytes,
        "clock_hz": target.clock_hz,
        "flash_mode": target.assumed_flash_mode if len(target.chip.flash_modes) > 1 else None,
        "cores": program.cores,
        "active_milliwatts": target.active_milliwatts,
        "source_macs": source_macs,
        "macs": program.network.graph.macs,
        "estimated_cost": round(time.cycles if seconds else time.cycles - time.waits),
        "estimated_memory_cycles": round(time.waits) if seconds else None,
        "cost_unit": target.isa.unit,
        "estimated_milliseconds": seconds and seconds * 1000,
        "estimated_millijoules": seconds * target.active_milliwatts if seconds and target.active_milliwatts else None,
        "sdk_default": _with_setup(sources, setup) if setup else None,
        "hop": _hop(sources, sources.slide, time) if sources.slide else None,
        "audio": _audio(sources.audio, target) if sources.audio else None,
        "camera": _camera(sources.camera, target) if sources.camera else None,
        "labels": list(sources.options.labels),
        "inputs": [_port(port) for port in sources.inputs],
        "outputs": [_port(port) for port in sources.outputs],
        "layers": _layers(program),
        "groups": [
            {"ram_bytes": group.ram_bytes, "overwrites_input": bool(group.overlap), "reread_bytes": reread}
            for group, reread in zip(program.groups, time.reread_by_group, strict=True)
        ],
        "buffers": [
            {"name": x.name, "kind": x.kind, **x.place._asdict(), "bytes": x.size, "first": x.first, "last": x.last}
            for x in layout.regions
        ],
    }


def _timing(sources: Sources, target: Target, steps: Steps | None = None) -> Timing:
    code_bytes = flash_of(sources.module, sources.module.builds.best).likely_code - sources.placement.code_bytes
    return timing(steps or sources.program, target, code_bytes, sources.placement.by_stage)


def _hop(sources: Sources, slide: Slide, run: Timing) -> dict[str, Any]:
    slider, clock_hz = slide.slider, sources.target.clock_hz
    time = _timing(sources, sources.target, slide) if slider.keeps_rows else run
    return {
        "steps": slider.window.hop,
        "time_axis": slider.window.axis,
        "keeps_rows": slider.keeps_rows,
        "lacks_memory": slider.saves_work and not slider.keeps_rows,
        "better_steps": slider.better_hop,
        "estimated_cost": round(time.cycles if clock_hz else time.cycles - time.waits),
        "estimated_milliseconds": clock_hz and 1000 * time.cycles / clock_hz,
    }


def _audio(audio: AudioFrontEnd, target: Target) -> dict[str, Any]:
    cost = audio.cost(target)
    return {
        "hop_samples": audio.hop_samples,
        "hop_milliseconds": 1000 * audio.period,
        "needs_whole_clip": audio.spec.needs_whole_clip,
        "estimated_cost": round(cost),
        "estimated_milliseconds": target.clock_hz and 1000 * cost / target.clock_hz,
    }


def _camera(code: CameraCode, target: Target) -> dict[str, Any]:
    cost, (_, _, down, across) = code.operations * target.isa.plain_cost, code.camera.crop(*code.feed.shape[:2])
    return {
        "frame": str(code.camera),
        "crop": [across, down],
        "first_channel_range": code.feed.levels[0, [0, -1]].tolist(),
        "state_bytes": code.state_bytes,
        "estimated_cost": round(cost),
        "estimated_milliseconds": target.clock_hz and 1000 * cost / target.clock_hz,
    }


def _with_setup(sources: Sources, setup: Setup) -> dict[str, Any]:
    time = _timing(sources, sources.target.set_up(setup))
    return {
        "name": setup.name,
        "clock_hz": setup.clock_hz,
        "flash_mode": setup.flash_mode,
        "estimated_cost": round(time.cycles),
        "estimated_memory_cycles": round(time.waits),
        "estimated_milliseconds": 1000 * time.cycles / setup.clock_hz,
    }


def _port(port: Port) -> dict[str, Any]:
    type = port.type
    quantization = {"scale": type.scale, "zero_point": type.zero_point} if type.quant else {}
    return {
        "name": port.name,
        "dtype": type.dtype.value,
        "shape": list(type.shape),
        "bytes": type.nbytes,
    } | quantization


def nested(
    layers: Sequence[Mapping[str, Any]], outer: str = "", runs: int = 1
) -> Iterator[tuple[str, int, Mapping[str, Any]]]:
    """Each layer and after it those of its loop, with a number such as 2.0 and how many times it runs."""
    for layer in layers:
        yield (number := f"{outer}{layer['index']}"), runs, layer
        if loop := layer["loop"]:
            yield from nested(loop["layers"], f"{number}.", runs * loop["steps"])


def _layers(program: Program) -> list[dict[str, Any]]:
    writers: defaultdict[Tensor, list[int]] = defaultdict(list)
    layers = []
    for stage in program.stages:
        reads = {index for x in stage.layer.operands if x.tensor for index in writers[x.tensor.root]}
        ram_bytes = program.layout.state_bytes + program.groups[stage.group].ram_bytes
        layers.append(_layer(stage) | {"ram_bytes": ram_bytes, "reads": sorted(reads)})
        for tensor in stage.layer.results:
            writers[tensor.root].append(stage.index)
    return layers


def _layer(stage: Stage) -> dict[str, Any]:
    node, body = stage.layer.node, stage.body
    inner = _layers(body) if body else []
    dense = f"dense {node.inputs[1].type.dtype}" if isinstance(node.op, Conv | Dense) else None
    return {
        "index": stage.index,
        "name": node.short_name,
        "operator": describe(stage),
        "inputs": [str(value.type) for value in node.inputs if not value.is_constant],
        "output": str(node.output.type),
        "macs": node.macs,
        "weight_bytes": stage.kernel.weight_bytes + sum(layer["weight_bytes"] for layer in inner),
        "weight_format": str(stage.kernel.weight_format) if stage.kernel.weight_format else dense,
        "kernel": stage.kernel.encoding,
        "group": stage.group,
        "bands": len(stage.heights),
        "split": stage.split.value,
        "estimated_cost": round(stage.cost),
        "loop": {"steps": stage.kernel.passes(1), "layers": inner} if body else None,
    }
