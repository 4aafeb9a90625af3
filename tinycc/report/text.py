"""A compiled model's facts for a terminal."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Facts = Mapping[str, Any]
MOST_NAMES = 4
NOTABLE_REREADS, NOTABLE_WAITS = 0.3, 0.1
"""The share of the flash that must be read again, and of the time that memory must take, for a summary to say so."""


def summary(facts: Facts, usage: Sequence[str]) -> str:
    ram = _share(facts["ram_bytes"], facts["target_ram_bytes"])
    flash = _share(facts["flash_bytes"], facts["target_flash_bytes"])
    saved = f" (of {facts['source_macs']:,} in the file)" if facts["macs"] < facts["source_macs"] else ""
    lines = [
        f"{facts['name']} for {facts['target']}: {len(facts['layers'])} layers, {facts['macs']:,} MACs{saved}",
        f"  RAM    {ram}; {_ram_parts(facts)}",
        f"  flash  {flash}; weights {facts['weight_bytes']:,}, and the code at its largest",
    ]
    if facts["estimated_milliseconds"] is not None:
        lines.append(f"  time   about {estimated_time(facts)}{', on two cores' if facts['cores'] > 1 else ''}")
    if setup := facts["sdk_default"]:
        lines.append(f"         with {setup['name']}, {estimated_time(setup)}")
    if facts["hop"]:
        lines += _hop(facts["hop"], facts["estimated_cost"], facts["audio"])
    if facts["audio"]:
        lines += _audio(facts["audio"], (facts["hop"] or facts)["estimated_milliseconds"])
    if facts["camera"]:
        lines.append(_camera(facts["camera"]))
    if facts["slow_ram_bytes"]:
        lines.append(f"  slow memory  {facts['slow_ram_bytes']:,} bytes")
    if _rereads_matter(facts):
        lines.append(
            f"  {facts['flash_reread_bytes']:,} bytes of flash are read again in each run, as they outgrow the cache"
        )
    if facts["ram_bytes"] > (facts["target_ram_bytes"] or facts["ram_bytes"]):
        lines.append("  That is more RAM than this chip usually has: try --ram SIZE, or --optimize ram.")
    for kind in ("input", "output"):
        for index, port in enumerate(facts[f"{kind}s"]):
            scale = f", scale {port['scale']:.6g}, zero point {port['zero_point']}" if "scale" in port else ""
            lines.append(f"  {kind} {index}  {port['dtype']}{port['shape']} {port['name']!r}{scale}")
    lines += losses(facts)
    return "\n".join([*lines, *(["Call it from C:"] if usage else []), *(f"  {line}" for line in usage)])


def losses(facts: Facts) -> list[str]:
    """What compression did to the outputs, and the score if there was data to measure it on."""
    compression, evaluation, lines = facts.get("compression"), facts.get("evaluation"), []
    if compression:
        lines.append(f"Compressed with {compression['options']}: {compression['zeros']:.1%} of the weights are zero")
    if compression and (widened := compression["widened"]):
        lines += _widened(widened)
    if compression and (tuning := compression.get("tuning")):
        samples = f"{tuning['held_out']:,} held-out samples" if tuning["held_out"] else "its own samples"
        change = f"from {tuning['loss_before']:.4g} to {tuning['loss_after']:.4g}"
        lines.append(f"Fine-tuning took the loss on {samples} {change}")
    if measured := evaluation or compression:
        drift = measured["drift"]
        classes = "" if drift["agreement"] is None else f"; {drift['agreement']:.1%} keep their class"
        moved = f"{drift['relative_error']:.2%} RMS, at most {drift['largest_error']:.3g}"
        lines.append(f"The outputs moved by {moved}, on {drift['samples']:,} samples of {drift['source']}{classes}")
        lines += _worst_parts(drift["outputs"])
    if evaluation and "true_boxes" in evaluation:
        scores = ("{precision:.1%} and {recall:.1%}".format(**evaluation[side]) for side in ("compiled", "original"))
        lines.append(
            "Precision and recall {} on {boxes:,} boxes; the original's are {}".format(
                *scores, boxes=evaluation["true_boxes"]
            )
        )
    elif evaluation and evaluation["compiled"]:
        title, key, shape = ("Accuracy", "accuracy", ".2%") if evaluation["classes"] else ("MAE", "mae", ".5g")
        compiled, original = (format(evaluation[side][key], shape) for side in ("compiled", "original"))
        lines.append(f"{title} {compiled} as built for the {evaluation['run_on']}; the original's is {original}")
    return lines


def time_text(cycles: int, memory_cycles: int | None, clock_hz: int, flash_mode: str | None = None) -> str:
    """Such as "15.4 ms at 240 MHz and QIO flash at 80 MHz, 3% of it waiting for memory"."""
    mode = re.sub(r"(\D+)(\d+)", r" and \1 flash at \2 MHz", (flash_mode or "").upper())
    share = "" if memory_cycles is None else f", {memory_cycles / max(cycles, 1):.0%} of it waiting for memory"
    return f"{milliseconds(1000 * cycles / clock_hz)} at {clock_hz / 1e6:g} MHz{mode}{share}"


def milliseconds(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 100 else f"{time:.3g} ms"


def estimated_time(facts: Facts) -> str:
    return time_text(facts["estimated_cost"], facts["estimated_memory_cycles"], facts["clock_hz"], facts["flash_mode"])


def _rereads_matter(facts: Facts) -> bool:
    waits_matter = (facts["estimated_memory_cycles"] or 0) > NOTABLE_WAITS * facts["estimated_cost"]
    return bool(waits_matter and facts["flash_reread_bytes"] > NOTABLE_REREADS * facts["flash_bytes"])


def _camera(camera: Facts) -> str:
    time = f"; about {milliseconds(camera['estimated_milliseconds'])} more" if camera["estimated_milliseconds"] else ""
    crop, (black, white) = camera["crop"], camera["first_channel_range"]
    return f"  camera {camera['frame']}, its middle {crop[0]}x{crop[1]}, with 0-255 as {black:.3g} to {white:.3g}{time}"


def _ram_parts(facts: Facts) -> str:
    others = {
        "audio state": facts["audio_state_bytes"],
        "camera line": facts["camera"] and facts["camera"]["state_bytes"],
        "weights and code": facts["weights_in_ram_bytes"],
    }
    parts = [f"{name} {size:,}" for name, size in others.items() if size]
    if parts:
        text = ", ".join([f"arena {facts['arena_bytes']:,}", *parts])
    else:
        text = f"lower bound for this schedule {facts['ram_lower_bound_bytes']:,}"
    if code_bytes := facts["board_code_in_ram_bytes"]:
        text += f"; besides, this board copies up to {code_bytes:,} bytes of code there"
    return text


def _hop(hop: Facts, run_cost: int, audio: Facts | None) -> list[str]:
    if hop["keeps_rows"]:
        time = f"about {milliseconds(hop['estimated_milliseconds'])}, " if hop["estimated_milliseconds"] else ""
        saving = f"{time}{run_cost / max(hop['estimated_cost'], 1):.1f} times less than a whole run"
    elif audio and audio["needs_whole_clip"]:
        saving = "a whole run, since all the audio features change with the clip's peak"
    elif hop["lacks_memory"]:
        saving = "a whole run, since the rows to keep do not fit the memory budgets"
    else:
        saving = "a whole run, since few rows or none can be kept"
    lines = [f"  hop    {hop['steps']} along axis {hop['time_axis']}: {saving}"]
    if hop["better_steps"]:
        lines.append(f"         --hop {hop['better_steps']} is a multiple of more strides, and would save much more")
    return lines


def _audio(audio: Facts, model_milliseconds: float | None) -> list[str]:
    period = audio["hop_milliseconds"]
    line = f"  audio  the model runs every {milliseconds(period)}"
    if not model_milliseconds:
        return [line]
    time = audio["estimated_milliseconds"]
    load = (time + model_milliseconds) / period
    line += f"; its features take about {milliseconds(time)}, and the two together {load:.0%} of the time"
    if load > 1:
        return [line, "         That cannot keep up with a microphone: run the model less often, with a longer --hop."]
    return [line]


def _widened(parts: Sequence[Facts]) -> list[str]:
    """Ports are always named, since the application must know their types."""
    lines = ["Kept in more bits, because the outputs would be harmed otherwise:"]
    for kind, dtype in dict.fromkeys((part["kind"], part["dtype"]) for part in parts):
        names = [part["name"] for part in parts if (part["kind"], part["dtype"]) == (kind, dtype)]
        if kind in ("tensor", "weights") and len(names) > MOST_NAMES:
            names[MOST_NAMES:] = [f"and {len(names) - MOST_NAMES} more, which report.json lists"]
        lines.append(f"  {dtype} {kind}: {', '.join(names)}")
    return lines


def _worst_parts(outputs: Sequence[Facts]) -> list[str]:
    """What one figure for all the outputs would hide."""
    lines = []
    for output in outputs:
        notes = [f"{output['relative_error']:.2%} RMS"] if len(outputs) > 1 else []
        if (channel := output["worst_channel"]) and channel["error"] > 2 * output["relative_error"] > 0:
            notes.append(f"channel {channel['index']} (axis {channel['axis']}) moved by {channel['error']:.2%} RMS")
        if loss := output["worst_class"]:
            name = "the rarest classes" if loss["label"] is None else f"class {loss['label']}"
            before, after = (loss[hits] / loss["samples"] for hits in ("hits_before", "hits_after"))
            notes.append(f"the recall of {name} fell from {before:.1%} to {after:.1%}")
        if notes:
            lines.append(f"  {output['name']}: {'; '.join(notes)}")
    return lines


def _share(size: int, available: int | None) -> str:
    return f"{size:,} bytes" + (f", {size / available:.1%} of {available // 1024:,} KB" if available else "")
