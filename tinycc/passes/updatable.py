"""The passes for a model whose numbers may be replaced: what they do follows from its structure alone."""

from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Graph, Node, State, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, Pad, Pool, Reshape
from tinycc.compiler.operators.window import POINTWISE
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, Rule, recompute, rule
from tinycc.compiler.types import DType, TensorType
from tinycc.passes.canonicalize import Canonicalize, drop_idle_arithmetic, merge_pads
from tinycc.passes.fold_scaling import FoldScaling, fold_into_layer_before
from tinycc.passes.fuse_activations import FuseActivations
from tinycc.passes.lower_quantization import LowerQuantization
from tinycc.passes.matching import CONVERT, is_clamped


@rule(Elementwise)
def drop_idle_conversion(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    return drop_idle_arithmetic.rewrite(rewriter, node, op) if op == CONVERT else None


def _whatever_the_numbers(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    return tuple(drop_idle_conversion if x is drop_idle_arithmetic else x for x in rules if x is not merge_pads)


@dataclass(frozen=True)
class CanonicalizeStructure(RewritePass):
    """As `Canonicalize`, but an addition of zeros stays, as do an activation that cuts nothing and a second pad."""

    name = Canonicalize.name
    rules = _whatever_the_numbers(Canonicalize.rules)


@dataclass(frozen=True)
class LowerQuantizedStructure(LowerQuantization):
    """As `LowerQuantization`, and it keeps what `CanonicalizeStructure` does."""

    rules = _whatever_the_numbers(LowerQuantization.rules)


@rule(Elementwise)
def fold_any_scaling(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    layers = [rewriter.producer(x, Conv, Dense) for x in node.inputs]
    takes_any = any(x and not is_clamped(x) and x.inputs[1].type.dtype == DType.FLOAT32 for x in layers)
    is_by_channel = all(x.type.size == (1, *x.type.shape)[-1] for x in node.inputs if x.is_constant)
    return fold_into_layer_before.rewrite(rewriter, node, op) if takes_any and is_by_channel else None


@dataclass(frozen=True)
class FoldAnyScaling(RewritePass):
    """Scalings fold only where they would whatever their signs and sizes: into float32 weights right before them."""

    name = FoldScaling.name
    rules = (fold_any_scaling, *FuseActivations.rules)


@rule(Conv)
def unfuse_padding(rewriter: Rewriter, node: Node, op: Conv) -> Replacement:
    x, *constants = node.inputs
    if not (x.type.quant and op.window.is_padded):
        return None
    padded = rewriter.apply(Pad(((0, 0), *op.window.pads, (0, 0)), x.type.zero_point), x)
    return recompute(node, replace(op, window=replace(op.window, pads=POINTWISE.pads)), padded, *constants)


@rule(Pool)
def unfuse_activation(rewriter: Rewriter, node: Node, op: Pool) -> Replacement:
    output = node.output.type
    if not (output.quant and is_clamped(node)):
        return None
    pooled = rewriter.apply(replace(op, clamp=NO_CLAMP), *node.inputs, quant=output.quant)
    return recompute(node, replace(CONVERT, clamp=op.clamp), pooled)


@dataclass(frozen=True)
class UnfuseZeroPoints(RewritePass):
    """A quantized convolution's padding and a quantized pool's activation become layers of their own.

    Tuned kernels have both in their code, and both depend on a zero point.
    """

    name = "unfuse-zero-points"
    rules = (unfuse_padding, unfuse_activation)


@dataclass(frozen=True)
class StartStatesFromConstants(Pass):
    """Every state starts as zeros, and a flag makes the first run read a constant in its place.

    `NAME_init` may be called before any blob is bound, so what it writes cannot come from there. A state that has no
    scale and starts as zeros is left alone.
    """

    name = "start-states-from-constants"

    def run(self, graph: Graph) -> Graph:
        if not any(map(_starts_from_numbers, graph.states)):
            return graph
        builder, states = Builder(), []
        has_run = builder.state("has run", TensorType((1,), DType.BOOL), np.zeros(1, bool))
        has_run.update = Value.constant(np.ones(1, bool))
        for state in graph.states:
            if _starts_from_numbers(state):
                type = state.value.type
                kept = Value(state.value.name, replace(type, quant=None))
                chosen = builder.elementwise("select", has_run.value, kept, Value.constant(state.initial))
                builder.add(Node(Reshape(type.shape), (chosen,), (state.value,)))
                state = State(kept, np.zeros_like(state.initial), state.update)
            states.append(state)
        nodes, builder.graph.nodes = [*builder.graph.nodes, *graph.nodes], []
        for index, state in enumerate(states):
            if state.update.type != state.value.type:
                unscaled = builder.apply(Reshape(state.value.type.shape), state.update, dtype=state.value.type.dtype)
                states[index] = replace(state, update=unscaled)
        return replace(graph, nodes=nodes + builder.graph.nodes, states=[*states, has_run])


def _starts_from_numbers(state: State) -> bool:
    return bool(state.value.type.quant or any(state.initial.tobytes()))  # -0.0 is not all zero bits.
