"""A compiled model's facts for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

Facts = Mapping[str, Any]


def summary(facts: Facts, usage: Sequence[str]) -> str:
    ram = _share(facts["ram_bytes"], facts["target_ram_bytes"])
    flash = _share(facts["flash_bytes"], facts["target_flash_bytes"])
    saved = f" (of {facts['source_macs']:,} in the file)" if facts["macs"] < facts["source_macs"] else ""
    lines = [
        f"{facts['name']} for {facts['target']}: {len(facts['layers'])} layers, {facts['macs']:,} MACs{saved}",
        f"  RAM    {ram}; lower bound for this schedule {facts['ram_lower_bound_bytes']:,}",
        f"  flash  {flash}; weights {facts['weight_bytes']:,}, code estimated",
    ]
    if facts["slow_ram_bytes"]:
        lines.append(f"  slow memory  {facts['slow_ram_bytes']:,} bytes")
    if facts["flash_reread_bytes"]:
        lines.append(f"  {facts['flash_reread_bytes']:,} bytes of flash are read again in each run, to save RAM")
    if facts["ram_bytes"] > (facts["target_ram_bytes"] or facts["ram_bytes"]):
        lines.append("  That is more RAM than this chip usually has: try --ram SIZE, or --optimize ram.")
    for kind in ("input", "output"):
        for index, port in enumerate(facts[f"{kind}s"]):
            scale = f", scale {port['scale']:.6g}, zero point {port['zero_point']}" if "scale" in port else ""
            lines.append(f"  {kind} {index}  {port['dtype']}{port['shape']} {port['name']!r}{scale}")
    return "\n".join([*lines, *(["Call it from C:"] if usage else []), *(f"  {line}" for line in usage)])


def _share(size: int, available: int | None) -> str:
    return f"{size:,} bytes" + (f", {size / available:.1%} of {available // 1024:,} KB" if available else "")
