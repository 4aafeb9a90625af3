"""Variables, and the operators that call subgraphs."""

from collections.abc import Hashable

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.tflite.layer import Layer, Lowering
from tinycc.frontends.tflite.loop_analysis import Loop
from tinycc.frontends.tflite.loops import lower_loop
from tinycc.frontends.tflite.model_file import Subgraph
from tinycc.frontends.tflite.scope import Variables, variable_key


def _subgraph(layer: Layer, role: str) -> Subgraph:
    index, subgraphs = int(layer.option(f"{role}_subgraph_index")), layer.session.file.subgraphs
    require(0 < index < len(subgraphs), f"it cannot call subgraph {index}")
    return subgraphs[index]


def _var_handle(layer: Layer) -> list[Value]:
    layer.scope.handles.update(dict.fromkeys(layer.operator.outputs, variable_key(layer.operator)))
    return []


def _variable(layer: Layer) -> Hashable:
    require(layer.tensor(0) in layer.scope.handles, "its variable must come from a VAR_HANDLE in the same subgraph")
    return layer.scope.handles[layer.tensor(0)]


def _read_variable(layer: Layer) -> Value:
    key = _variable(layer)
    initial = layer.session.initial.get(key)
    if initial and key not in layer.session.assigned:
        return initial
    return layer.variables.read(key, layer.operator.name, layer.result, initial)


def _assign_variable(layer: Layer) -> list[Value]:
    layer.variables.assign(_variable(layer), layer.input(1))
    return []


def _call_once(layer: Layer) -> list[Value]:
    """What it assigns is what the variables start with."""
    builder = Builder()
    assigned = Variables(builder)
    layer.scope.nested(builder, assigned).call(_subgraph(layer, "init"), [])
    require(all(value.is_constant for value in assigned.current.values()), "it must give variables constant values")
    require(layer.variables.current.keys().isdisjoint(assigned.current), "it must come before its variables are used")
    layer.session.initial.update(assigned.current)
    return []


def _inline(layer: Layer, role: str, operands: list[Value], variables: Variables | None) -> list[Value]:
    return layer.scope.nested(layer.builder, variables).call(_subgraph(layer, role), operands)


def _if(layer: Layer) -> list[Value]:
    """If the condition depends on the data, both branches are computed."""
    condition, *operands = layer.inputs()
    if condition.is_constant:
        return _inline(layer, "then" if condition.array.any() else "else", operands, layer.scope.variables)
    then, otherwise = (_inline(layer, role, operands, None) for role in ("then", "else"))
    forms = [[(value.type.dtype, value.type.shape) for value in branch] for branch in (then, otherwise)]
    require(forms[0] == forms[1], "the shapes of its results depend on the data; give both branches the same ones")
    condition = layer.builder.reshape(condition, ())
    return [
        layer.builder.elementwise("select", condition, layer.with_quant(a, None), layer.with_quant(b, None))
        for a, b in zip(then, otherwise, strict=True)
    ]


LOWERINGS: dict[str, Lowering] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "CALL_ONCE": _call_once,
    "IF": _if,
    "READ_VARIABLE": _read_variable,
    "STABLEHLO_COMPOSITE": lambda layer: _inline(layer, "decomposition", layer.inputs(), layer.scope.variables),
    "VAR_HANDLE": _var_handle,
    "WHILE": lambda layer: lower_loop(Loop(layer, _subgraph(layer, "cond"), _subgraph(layer, "body"))),
}
