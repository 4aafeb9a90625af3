"""Every schedule gives the unfused result."""

import numpy as np
import pytest
from hypothesis import given, settings

import tinycc
from tests import strategies
from tests.strategies import generators
from tests.support import assert_matches
from tinycc import passes
from tinycc.codegen.options import CodegenOptions
from tinycc.codegen.schedule.groups import Pricing
from tinycc.codegen.schedule.program import Move
from tinycc.codegen.schedule.scheduler import Scheduler
from tinycc.codegen.schedule.search import Search
from tinycc.codegen.schedule.waits import turns
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Concat, Slice
from tinycc.compiler.types import DType, TensorType
from tinycc.targets.registry import find_target

OPTIONS = [
    {},
    {"optimize": "ram"},
    {"optimize": "flash"},
    {"optimize": "ram", "stream_input": True},
    {"optimize": "ram", "keep_input": True},
    {"optimize": "ram", "yielding": True, "weights_blob": True},
]


def with_one_core_ahead(program, eager):
    """The steps in the order that comes of one core's taking each turn as soon as it may."""
    pending, done = turns(program), [0, 0]
    for _ in program.steps:
        is_ready = done[eager] < len(pending[eager]) and pending[eager][done[eager]].after <= done[1 - eager]
        core = eager if is_ready else 1 - eager
        step, after = pending[core][done[core]]
        assert after <= done[1 - core]
        done[core] += 1
        yield program.steps[step]


def replay(net, steps=None):
    """Follow the steps with each byte holding its own identity, so that any clobbered byte shows."""
    program, bases = net.sources.program, {}
    memory = [np.full(size, -1) for size in (program.arena_bytes, program.layout.slow_bytes)]

    def identities(tensor, begin, end):
        return bases.setdefault(tensor.root, len(bases) << 32) + tensor.offset_in_root + np.arange(begin, end)

    def window(place, offset, size):
        assert place.offset + offset >= 0 and place.offset + offset + size <= len(memory[place.slow])
        return memory[place.slow][place.offset + offset :][:size]

    def whole(tensor):
        return window(program.place(tensor), 0, tensor.nbytes), identities(tensor, 0, tensor.nbytes)

    for tensor in program.network.inputs[net.sources.options.stream_input :]:
        np.copyto(*whole(tensor))
    for step in steps or program.steps:
        if isinstance(step, Move):
            window(step.to, 0, step.size)[:] = window(step.source, 0, step.size).copy()
            continue
        stage, layer = step.stage, step.stage.layer
        places = filter(None, [*stage.operands, *stage.results, stage.scratch, stage.sums])
        assert all(place.offset % net.target.chip.alignment == 0 for place in places)
        if size := stage.kernel.scratch_bytes:
            window(stage.scratch, step.scratch_offset, size)[:] = -1
        if size := stage.kernel.accumulator_bytes:
            window(stage.sums, step.sums_offset, size)[:] = -1
        span = (step.row * layer.row_bytes, (step.row + step.rows) * layer.row_bytes)
        if layer.accumulates:
            span = (0, layer.results[0].nbytes * (step.row + step.rows == layer.rows))
        written = window(stage.results[0], step.offsets[-1], span[1] - span[0])
        for operand, place, offset in zip(layer.operands, stage.operands, step.offsets, strict=False):
            if place:
                begin, end = operand.byte_span(step.row, step.rows)
                assert begin == end or (offset - begin) % net.target.chip.alignment == 0
                read = window(place, offset, end - begin)
                assert np.array_equal(read, identities(operand.tensor, begin, end)), layer.node.name
                if np.shares_memory(read, written):
                    assert all(kernel.in_place for kernel in stage.alternatives)
                    assert (read.ctypes.data, read.size) == (written.ctypes.data, written.size)
        channel = np.arange(*span) // layer.node.output.type.dtype.itemsize % layer.channels
        is_own = (step.channel <= channel) & (channel < step.channel + step.channels)
        written[is_own] = identities(layer.results[0], *span)[is_own]
    for tensor in [*program.network.outputs, *(program.network.inputs if net.sources.options.keep_input else [])]:
        assert np.array_equal(*whole(tensor))


def spilling(graph, target):
    """Options that leave the fast memory a little short, or None if nothing can go to the slow one."""
    options = {"ram": tinycc.compile(graph, target, optimize="ram").ram_bytes * 3 // 4, "slow_ram": "1M"}
    try:
        return options if tinycc.compile(graph, target, **options).report["slow_ram_bytes"] else None
    except tinycc.BudgetError:
        return None


@settings(max_examples=50)
@given(generators)
def test_no_step_reads_a_byte_that_was_overwritten(random):
    graph, target = strategies.network(random), strategies.pick(random, "host", "cortex-m7", "esp32", "esp32s3")
    replay(tinycc.compile(graph, target, **strategies.pick(random, *OPTIONS, None) or spilling(graph, target) or {}))


@settings(max_examples=15)
@given(generators)
def test_neither_core_can_overtake_a_step_that_it_depends_on(random):
    graph, target = strategies.network(random), strategies.pick(random, "host", "esp32", "esp32s3")
    net = tinycc.compile(graph, target, cores=2, optimize=strategies.pick(random, "speed", "ram"))
    for eager in (0, 1):
        replay(net, with_one_core_ahead(net.sources.program, eager))


@pytest.mark.parametrize("seed", range(30))
def test_random_networks_on_the_host(seed):
    random = np.random.default_rng(seed)
    graph = strategies.network(
        random, dtype=strategies.pick(random, DType.INT8, DType.INT8, DType.INT16, DType.FLOAT32)
    )
    assert_matches(graph, **OPTIONS[seed % len(OPTIONS)])


@pytest.mark.parametrize("target", ["cortex-m7", "cortex-m4", "esp32"])
@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_random_networks_on_the_chips(seed, target):
    assert_matches(strategies.network(np.random.default_rng(100 + seed), blocks=5), target, **OPTIONS[seed])


def inverted_residual():
    random, builder = np.random.default_rng(1), Builder()
    same = {"strides": (1, 1), "dilations": (1, 1), "style": "normal"}
    x = builder.input("x", TensorType((1, 32, 32, 4), DType.INT8, strategies.quantization(random)))
    builder.layer_name = "expand"
    y = strategies.add_conv(builder, random, x, channels=48, size=(1, 1), **same)
    builder.layer_name = "depthwise"
    y = strategies.add_depthwise(builder, random, y, size=(3, 3), pads=((1, 1), (1, 1)), **same)
    builder.layer_name = "project"
    y = strategies.add_conv(builder, random, y, channels=4, size=(1, 1), **same)
    return builder.finish(strategies.add_mean(builder, random, strategies.add_binary(builder, random, x, y)))


def test_fusion_never_holds_the_wide_tensors():
    held = tinycc.compile(inverted_residual(), optimize="ram")
    streamed = assert_matches(inverted_residual(), optimize="ram", stream_input=True)
    assert held.ram_bytes < 32 * 32 * 4 + 5 * 32 * 48
    assert streamed.ram_bytes < 5 * 32 * 48


def test_a_budget_that_cannot_be_met_names_one_that_can():
    with pytest.raises(tinycc.BudgetError, match=r"at least [\d,]+ bytes of RAM.*'depthwise'") as error:
        tinycc.compile(inverted_residual(), ram="2K")
    least = int(str(error.value).split("at least ")[1].split()[0].replace(",", ""))
    assert tinycc.compile(inverted_residual(), ram=least).ram_bytes == least
    with pytest.raises(tinycc.BudgetError, match="bytes of flash"):
        tinycc.compile(inverted_residual(), flash=500)


def test_more_ram_is_never_slower():
    nets = [tinycc.compile(inverted_residual(), "esp32", ram=size) for size in (14_000, 30_000, 200_000)]
    costs = [net.report["estimated_cost"] for net in nets]
    assert costs == sorted(costs, reverse=True)
    assert nets[0].ram_bytes <= 14_000 and nets[1].ram_bytes <= 30_000


def test_what_does_not_fit_goes_to_the_slow_memory():
    net = assert_matches(inverted_residual(), ram=3000, slow_ram="1M")
    assert net.ram_bytes <= 3000 < net.report["slow_ram_bytes"]
    with pytest.raises(tinycc.BudgetError, match="slow memory"):
        tinycc.compile(inverted_residual(), ram=3000, slow_ram=3000)


def test_a_small_slow_memory_is_met_by_fusing():
    short = tinycc.compile(inverted_residual(), optimize="ram").ram_bytes - 1000
    net = tinycc.compile(inverted_residual(), ram=short, slow_ram=7000)
    assert net.ram_bytes <= short and 0 < net.report["slow_ram_bytes"] <= 7000


def test_contiguous_slices_and_concatenations_are_not_copied():
    builder = Builder()
    x = builder.input("x", TensorType((4, 8), DType.FLOAT32))
    halves = [builder.apply(Slice((row, 0), (2, 8), (1, 1)), x) for row in (0, 2)]
    joined = builder.apply(Concat(0), builder.elementwise("neg", halves[1]), builder.elementwise("abs", halves[0]))
    net = assert_matches(builder.finish(joined))
    assert sorted(layer["operator"] for layer in net.report["layers"]) == ["abs", "neg"]


def test_states_that_swap_and_outputs_that_are_not_computed():
    builder, type = Builder(), TensorType((1, 3), DType.FLOAT32)
    x = builder.input("x", type)
    a, b = builder.state("a", type, np.float32([[1, 2, 3]])), builder.state("b", type, np.zeros((1, 3), "f4"))
    a.update, b.update = b.value, a.value
    graph = builder.finish(x, a.value, Value.constant(np.int32([7, 8])))
    given, first, constant = assert_matches(graph, samples=3).run(np.arange(9.0).reshape(3, 3))
    assert given.ravel().tolist() == list(range(9))
    assert first.tolist() == [[1, 2, 3], [0, 0, 0], [1, 2, 3]]
    assert constant.tolist() == [[7, 8]] * 3


@pytest.mark.parametrize("add", [strategies.add_conv, strategies.add_pool])
def test_a_batch_of_images(add):
    assert_matches(strategies.layer(np.random.default_rng(2), add, (3, 5, 7, 3)))


def test_a_history_takes_new_rows_in_place_and_shifts_once():
    builder, history = Builder(), TensorType((1, 3, 2), DType.FLOAT32)
    state = builder.state("history", history, np.zeros(history.shape, "f4"))
    joined = builder.apply(Concat(1), state.value, builder.input("x", history.with_shape((1, 1, 2))))
    state.update = builder.apply(Slice((0, 1, 0), history.shape, (1, 1, 1)), joined)
    net = assert_matches(builder.finish(builder.elementwise("neg", joined)), samples=5)
    assert [layer["operator"] for layer in net.report["layers"]] == ["broadcast", "neg", "reshape"]


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_an_update_overwrites_its_state_only_once_that_is_read(optimize):
    builder, random, type = Builder(), np.random.default_rng(0), TensorType((1, 40, 8, 4), DType.FLOAT32)
    state = builder.state("state", type, random.normal(size=type.shape).astype("f4"))
    same = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}
    wide = strategies.add_conv(builder, random, state.value, channels=16, **same)
    state.update = strategies.add_conv(builder, random, wide, channels=4, size=(1, 1), strides=(1, 1))
    graph = builder.finish(builder.elementwise("add", state.update, builder.input("x", type)))
    assert len(assert_matches(graph, samples=3, optimize=optimize).report["layers"]) == 3


def test_slack_shrinks_the_groups_beside_the_largest():
    graph = strategies.network(np.random.default_rng(3), 6, (1, 24, 24, 8))
    search = Search(passes.optimize(graph), find_target("esp32"), CodegenOptions(), {}, byte_price=0)
    scheduler = Scheduler(search._finder.offers(Pricing(0)))
    tight, loose = (
        [group.ram_bytes for group in scheduler.groups(scheduler.frontier(0, slack=slack), 0)]
        for slack in (0, scheduler.least_ram // 2)
    )
    assert max(tight) == max(loose) == scheduler.least_ram
    excess_before, excess_after = (sum(max(x - scheduler.least_ram // 2, 0) for x in ram) for ram in (tight, loose))
    assert excess_after < excess_before
