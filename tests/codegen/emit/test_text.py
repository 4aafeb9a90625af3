"""Graph text in, C text out. The kernel is a toy, so that only the emitter decides the text."""

import re
from dataclasses import replace
from textwrap import dedent

import pytest

import tinycc
from tests.small_models import classifier
from tinycc.codegen.emit.dump import kernel_ir, machine_code
from tinycc.codegen.emit.sources import Sources
from tinycc.codegen.options import CodegenOptions
from tinycc.codegen.schedule.candidates import candidates
from tinycc.codegen.schedule.choices import Choice
from tinycc.codegen.schedule.groups import Group
from tinycc.codegen.schedule.lowering import lower
from tinycc.codegen.schedule.program import Program
from tinycc.compiler.text import parse
from tinycc.kernel import band
from tinycc.kernel.analysis import Prices
from tinycc.kernel.build import assign, function, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, number
from tinycc.kernel.guards import Condition, Guard
from tinycc.kernel.statements import For, Walk, everything
from tinycc.targets.registry import find_target

TWO_LAYERS = """tinycc-ir 1
input %x: float32[3,4]
%first: float32[3,4] = elementwise(%x, function="neg")
%second: float32[3,4] = elementwise(%first, function="neg")
output %second
"""


def toy(node, name="negate", guard=None):
    line, i, x, y = Var("line"), Var("i"), band.operand(node), band.result(node)
    each_row = loop(i, 4, assign(y[line * 4 + i], -x[line * 4 + i]))
    driver = function(name, "Flips each sign.", loop(line, band.ROWS, each_row))
    return Kernel.of(driver, node, Prices(), "a toy", guard=guard)


def emitted(bands, kernels=lambda node: (toy(node),)):
    """Each layer runs in bands of so many rows."""
    host = find_target("host")
    network = lower(parse(TWO_LAYERS), lambda node: replace(candidates(node, host.isa, None), tuned=()), 4)
    groups = [Group([x], [Choice(x, kernels(x.node))], [rows]) for x, rows in zip(network.layers, bands, strict=True)]
    return Sources(Program(network, groups, host.isa), "toy", host, CodegenOptions())


def assert_holds(sources, file, text):
    assert dedent(text).strip() in sources.files[file].decode()


def test_a_band_that_never_changes_is_written_into_the_one_shared_kernel():
    sources = emitted(bands=(1, 1))
    assert_holds(
        sources,
        "toy_kernels.c",
        """
        /* ---- For layer0, layer1 ---- */
        /* Flips each sign. */
        void toy_negate_kernel(const float *x0, float *y) {
            TOY_WRITES_MEMORY();
            for (int i = 0; i < 4; i++) {
                y[i] = -x0[i];
            }
        }
        """,
    )
    assert kernel_ir(sources.module).startswith("# toy_negate_kernel, for layer0, layer1\nkernel negate\n")


def test_a_layer_names_its_places_and_takes_only_what_differs_between_its_bands():
    sources = emitted(bands=(3, 2))
    assert_holds(
        sources,
        "toy.c",
        """
        /* Layer 0, "first"
         * float32[3,4] -> float32[3,4]
         * 0 MACs; a toy */
        #define TOY_LAYER0_X0 0
        #define TOY_LAYER0_Y 48
        static TOY_NOINLINE void toy_layer0_neg(uint8_t *arena) {
            TOY_BEGIN(0);
            toy_negate_kernel(
                (const float *)(arena + TOY_LAYER0_X0),
                (float *)(arena + TOY_LAYER0_Y),
                3 /* rows */);
        """,
    )
    assert_holds(sources, "toy.c", "TOY_DO_LAYER1 = 1 * TOY_SPACING, /* row, rows, x0_offset, y_offset */")
    assert_holds(
        sources,
        "toy.c",
        """
        static const uint16_t toy_steps[] = {
            TOY_DO_LAYER0,
            TOY_DO_LAYER1, 0, 2, 0, 0,
            TOY_DO_LAYER1, 2, 1, 32, 32,
        };
        """,
    )


def test_each_tier_stands_under_its_own_guard():
    def tiers(node):
        wide = toy(node, "wide", Guard("USE_VECTORS", (Condition("defined(VECTORS)", "there are no vectors"),)))
        return wide, replace(wide, guard=None), toy(node)

    sources = emitted(bands=(3, 3), kernels=tiers)
    directives = re.findall(r"(?m)^#(?:if|elif|else).*", sources.files["toy.c"].decode().split("/* Layer")[1])
    assert directives == ["#if TOY_USE_VECTORS", "#elif TOY_TUNED && !TOY_USE_VECTORS", "#else"]
    assert_holds(
        sources,
        "toy_config.h",
        """
        #elif !(defined(VECTORS))
        #define TOY_USE_VECTORS 0
        #define TOY_USE_VECTORS_FAILS "there are no vectors"
        """,
    )


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_real_kernels_have_plain_names_comments_and_no_loop_that_runs_once(target, optimize):
    module = tinycc.compile(classifier(), target, name="net", optimize=optimize).sources.module
    for definition in module.library:
        assert re.fullmatch(r"net_[a-z][a-z0-9_]*_(kernel|plain|part|asm)\d*", definition.symbol)
        assert not re.search(r"[0-9a-f]{8}", definition.symbol) and len(definition.routine.summary) > 10
        for statement in () if definition.is_assembly else everything(definition.routine.body):
            if isinstance(statement, For):
                assert (number(statement.stop - statement.start) or 1 << 30) > statement.step
            elif isinstance(statement, Walk):
                assert number(statement.trips) != 1
    assert re.search(r"(?m)^assembly \w+\n  takes ", machine_code(module))
