"""Exports elementwise functions: as ONNX's own operator where there is one, and otherwise by tracing the IR's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType
from tinycc.frontends.onnx.export.writer import Writer
from tinycc.frontends.onnx.operators import elementwise

LOGICAL = ("logical_and", "logical_or", "logical_not")
NATIVE = {name: kind for kind, name in elementwise.FUNCTIONS.items() if kind != "Xor"} | {
    "div": "Div",
    "gelu": "Gelu",
    "maximum": "Max",
    "minimum": "Min",
    "pow": "Pow",
    "power": "Pow",
    "prelu": "PRelu",
    "selu": "Selu",
    "where": "Where",
}
"""The operator for each function of the IR, or of its array namespace, that ONNX has."""

NATIVE_OF_ALPHA = {"hard_sigmoid": "HardSigmoid"} | {
    name: kind for kind, (name, _) in elementwise.FUNCTIONS_OF_ALPHA.items()
}


def _operator(name: str, reflected: bool = False) -> Callable[["Symbol", "Symbol | float"], "Symbol"]:
    return lambda a, b: a.xp.call(name, *((b, a) if reflected else (a, b)))


@dataclass(frozen=True)
class Symbol:
    """A tensor whose arithmetic writes nodes."""

    xp: "Tracer"
    name: str

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))

    def __neg__(self) -> "Symbol":
        return self.xp.call("neg", self)


@dataclass(frozen=True)
class Tracer:
    """The array namespace for symbols of one element type."""

    writer: Writer
    dtype: DType

    def __getattr__(self, name: str) -> Callable[..., Symbol]:
        return partial(self.call, name)

    def call(self, name: str, *operands: Symbol | float) -> Symbol:
        return self.emit(NATIVE[name], *operands)

    def emit(self, kind: str, *operands: Symbol | float, **attributes: float) -> Symbol:
        names = [x.name if isinstance(x, Symbol) else self.writer.constant(x, self.dtype) for x in operands]
        return Symbol(self, self.writer.emit(kind, *names, **attributes))

    def clip(self, x: Symbol, low: float, high: float) -> Symbol:
        return self.emit("Clip", x, low, high)

    def not_equal(self, a: Symbol, b: Symbol) -> Symbol:
        return self.emit("Not", self.emit("Equal", a, b))

    def fmod(self, a: Symbol, b: Symbol) -> Symbol:
        return self.emit("Mod", a, b, fmod=1)

    def mod(self, a: Symbol, b: Symbol) -> Symbol:
        if not self.dtype.is_float:
            return self.emit("Mod", a, b)
        rest = self.fmod(a, b)
        return self.call("where", rest * b < 0, rest + b, rest)

    def floor_divide(self, a: Symbol, b: Symbol) -> Symbol:
        return self.call("floor", a / b) if self.dtype.is_float else (a - self.mod(a, b)) / b


def export_elementwise(writer: Writer, node: Node, op: Elementwise) -> str:
    """Plain integers are computed as int64, for which runtimes have every operator."""
    function, last = FUNCTIONS[op.function], node.inputs[-1].type
    dtype = (
        DType.BOOL if op.function in LOGICAL else DType.FLOAT32 if last.quant or last.dtype.is_float else DType.INT64
    )
    xp = Tracer(writer, dtype)

    def operand(index: int, value: Value) -> Symbol:
        wanted = DType.BOOL if (op.function, index) == ("select", 0) else dtype
        stored = writer.stored(value)
        return Symbol(xp, writer.real(value) if wanted.is_float else writer.cast(stored, value.type.dtype, wanted))

    operands = [operand(*pair) for pair in enumerate(node.inputs)]
    if op.function in NATIVE_OF_ALPHA:
        result = xp.emit(NATIVE_OF_ALPHA[op.function], *operands, alpha=float(op.alpha))
    elif op.function in NATIVE and (op.function != "prelu" or node.inputs[0].type.shape == node.output.type.shape):
        result = xp.call(op.function, *operands)
    else:
        result = function.compute(xp, *operands, *[op.alpha] * function.takes_alpha)
    return writer.result(result.name, node.output.type, op.clamp, DType.BOOL if function.boolean else dtype)
