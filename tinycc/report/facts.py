"""The facts of a compiled model, as report.json holds them."""

from typing import Any

from tinycc.codegen.functions import describe
from tinycc.codegen.program import Stage
from tinycc.codegen.sources import Port, Sources

VERSION = 1


def facts(sources: Sources, source_macs: int) -> dict[str, Any]:
    program, target = sources.program, sources.target
    layout = program.layout
    return {
        "version": VERSION,
        "name": sources.name,
        "target": target.name,
        "optimize": sources.options.optimize.value,
        "ram_bytes": layout.arena_bytes,
        "ram_lower_bound_bytes": layout.lower_bound,
        "state_bytes": layout.state_bytes,
        "slow_ram_bytes": layout.slow_bytes,
        "flash_bytes": sources.flash_bytes,
        "weight_bytes": sources.weight_bytes,
        "flash_reread_bytes": sum(group.reread_bytes for group in program.groups),
        "target_ram_bytes": target.ram_bytes,
        "target_flash_bytes": target.flash_bytes,
        "source_macs": source_macs,
        "macs": program.network.graph.macs,
        "estimated_cost": round(program.cost),
        "cost_unit": target.isa.unit,
        "inputs": [_port(port) for port in sources.inputs],
        "outputs": [_port(port) for port in sources.outputs],
        "layers": [_layer(stage) for stage in program.stages],
        "groups": [
            {"ram_bytes": group.ram_bytes, "overwrites_input": bool(group.overlap), "reread_bytes": group.reread_bytes}
            for group in program.groups
        ],
        "buffers": [
            {"name": name, "offset": place.offset, "slow": place.slow, "bytes": size, "first": first, "last": last}
            for name, place, size, first, last in layout.regions
        ],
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


def _layer(stage: Stage) -> dict[str, Any]:
    node, body = stage.layer.node, stage.layer.candidates.body
    inner = [_layer(inner) for inner in body.stages] if body else []
    return {
        "index": stage.index,
        "name": node.name,
        "operator": describe(stage),
        "inputs": [str(value.type) for value in node.inputs if not value.is_constant],
        "output": str(node.output.type),
        "macs": node.macs,
        "weight_bytes": stage.kernel.weight_bytes + sum(layer["weight_bytes"] for layer in inner),
        "kernel": stage.kernel.encoding,
        "group": stage.group,
        "bands": len(stage.bands),
        "estimated_cost": round(stage.cost),
    }
