"""Draws the options that a network is compiled with, and names those that took effect."""

from tests.strategies import pick
from tinycc.codegen.schedule.streamed_input import has_planes
from tinycc.compiler.operators.base import row_count

MOST_HOPS = 24
"""To fill the window. Each is run."""
COUNTED = ("keep_input", "yielding", "weights_blob", "updatable", "stream_input", "hop", "slow_ram")


def draw_options(random, target, shape, is_channels_first):
    """`shape` is the first input's."""
    options = {flag: random.random() < 0.2 for flag in ("keep_input", "yielding", "weights_blob")}
    options |= {"optimize": pick(random, "speed", "ram", "ram", "flash"), "updatable": random.random() < 0.1}
    if target.name != "host" and random.random() < 0.5:  # Otherwise small layers get little scratch.
        options |= {"optimize": "speed", "ram": 1 << 23}
    if random.random() < (0.1 if options["weights_blob"] or options["updatable"] else 0.25):  # Then only code moves.
        options["weights_in_ram"] = pick(random, 200, 2000, 50_000)
    can_stream = is_channels_first or (row_count(shape) > 1 and not has_planes(shape))
    if can_stream and random.random() < (0.7 if is_channels_first else 0.15):
        return options | {"stream_input": True, "keep_input": False, "yielding": False}
    if target.chip.cores > 1 and random.random() < 0.25:
        options |= {"cores": 2, "yielding": False}
    if max(shape, default=1) > 1 and random.random() < 0.2:
        options |= _hop(random, shape)
    return options


def _hop(random, shape):
    """Mostly short, and along the longest axis, so that rows are worth keeping."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    axis = pick(random, *axes[:1], *[max(axes[:2], key=shape.__getitem__)] * 3, pick(random, *axes))
    steps = -(-shape[axis] // MOST_HOPS) * pick(random, 1, 1, 2, 2, 3, 4, int(random.integers(1, 12)))
    return {"hop": min(steps, shape[axis]), "time_axis": axis}


def options_in_effect(sources):
    given = sources.options
    effects = {name.replace("_", "-"): getattr(given, name) for name in COUNTED} | {
        "hop that keeps rows": sources.slide and sources.slide.slider.keeps_rows,
        "streamed channels-first": sources.program.network.channels_last_graph,
        "two cores": sources.program.cores > 1,
        "weights-in-ram": sources.placement.nbytes,
    }
    return [name for name, effect in effects.items() if effect]
