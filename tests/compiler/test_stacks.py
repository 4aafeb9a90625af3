import numpy as np
import pytest

from tests.compression.models import rnn
from tests.fuzz.networks import network
from tinycc.compiler import stacks
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Dense
from tinycc.data.samples import random_samples

RUNS = 5


def stacked_sources(graph):
    samples = random_samples(graph.inputs, RUNS)
    runs = [[*sample, *(state.initial for state in graph.states)] for sample in samples]
    return samples, [np.stack(column) for column in zip(*runs, strict=True)]


@pytest.mark.parametrize("piece", [300, stacks.PIECE_ELEMENTS])
def test_a_stack_gives_what_its_runs_give_alone(piece, monkeypatch):
    monkeypatch.setattr(stacks, "PIECE_ELEMENTS", piece)
    for seed in range(80):
        graph = network(np.random.default_rng(seed))
        samples, sources = stacked_sources(graph)
        together = {}
        stacks.StackInterpreter(RUNS).execute(graph, sources, together.setdefault)
        for run, sample in enumerate(samples):

            def compared(value, alone, together=together, run=run, seed=seed):
                found, slack = together[value][run], 1e-4 * value.type.dtype.is_float
                largest = float(np.abs(alone[np.isfinite(alone)].astype(float)).max(initial=0))
                np.testing.assert_allclose(found, alone, slack, slack * largest, err_msg=f"{seed}: {value.name}")
                return found  # Floats that differ in the last place must not round apart later.

            Interpreter(graph).run(sample, compared)


def test_a_loop_starts_each_node_once_for_all_runs():
    graph, rows = rnn("gru"), []
    loop = next(node.op for node in graph.nodes if node.op.mnemonic == "scan")
    dense = next(node for node in loop.body.nodes if isinstance(node.op, Dense))

    def see(node, operands, results):
        if node is dense:
            rows.append(len(operands[0]))

    stacks.StackInterpreter(RUNS, see).execute(graph, stacked_sources(graph)[1])
    assert rows == [RUNS] * loop.length
