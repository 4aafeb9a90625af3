"""The header's promise about the stack, on the kernels that have the most variables."""

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.codegen.plain.cases import single, with_weights
from tinycc.compiler.operators import Softmax
from tinycc.compiler.types import DType, Quantization, TensorType

MAIN = """
#include "wide.h"
#include "logs.h"
static wide_arena_t wide;
static logs_arena_t logs;
int main(void) {
    if (wide_init(&wide) || logs_init(&logs)) return 1;
    wide_run(&wide);
    logs_run(&logs);
    return 0;
}
"""


@pytest.mark.parametrize(("level", "promised"), [("-O0", 4096), ("-Og", 1024)])
def test_the_stack_stays_within_the_promise(tmp_path, level, promised):
    random = np.random.default_rng(0)
    graph = strategies.layer(random, strategies.add_conv, (1, 12, 12, 37), DType.INT16, size=(5, 5), channels=40)
    weights = graph.nodes[0].inputs[1].type
    graph = with_weights(graph, random.choice(np.array([-127, 127], np.int8), weights.shape), weights.quant)
    wide = tinycc.compile(graph, "cortex-m7", name="wide", flash=weights.size // 2, ram="64K")
    x, op = TensorType((3, 10), DType.INT8, Quantization.per_tensor(0.1)), Softmax(1.0, log=True)
    logs = tinycc.compile(single(op, x, quant=op.result_quantization(x.dtype, x.dtype)), "cortex-m7", name="logs")
    (tmp_path / "main.c").write_text(MAIN)

    assert wide.sources.program.stages[0].kernel.encoding.startswith("8x1 tiles")
    assert tinycc.build([tmp_path / "main.c"], wide, logs, flags=[level]).run().stack_bytes < promised
