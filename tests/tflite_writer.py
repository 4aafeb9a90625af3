"""Writes small .tflite files, for tests.

    model = Model()
    x = model.input((1, 8), "int8", (0.1, -3))
    model.op("TANH", x, quant=(1 / 128, 0))
    path = model.write(tmp_path / "tanh.tflite")

A quantization is (scale, zero point), or (scales, zero point, axis). Options have the schema's names. Results that no
operator reads are the outputs, and shapes that are not given are worked out by LiteRT.
"""

import re
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
LIKE_OPERAND = object()

_TABLES = {name.lower(): name for name in vars(schema.BuiltinOptions)}
_SHARED_TABLES = {
    ".*_POOL_2D": "Pool2D",
    "MEAN|SUM|REDUCE_.*": "Reducer",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


@dataclass(eq=False)
class Tensor:
    index: int
    shape: tuple | None
    dtype: str
    quant: tuple | None
    table: schema.TensorT


class Model:
    def __init__(self, parent=None):
        self.root = parent.root if parent else self
        self.table = schema.SubGraphT()
        self.table.tensors, self.table.operators, self.table.inputs = [], [], []
        self.tensors, self.outputs, self._unread = [], None, {}
        if not parent:
            self.subgraphs, self.buffers, self.kinds = [], [schema.BufferT()], []
        self.index = len(self.root.subgraphs)
        self.root.subgraphs.append(self)

    def subgraph(self):
        return Model(self)

    def tensor(self, shape, dtype="float32", quant=None, *, name=None, variable=False):
        """Lengths that are `None` are dynamic."""
        table = schema.TensorT()
        table.name = f"t{self.index}_{len(self.tensors)}" if name is None else name
        table.type, table.isVariable = getattr(schema.TensorType, dtype.upper()), variable
        table.shape = [1 if length is None else length for length in shape or ()]
        if None in (shape or ()):
            table.shapeSignature = [-1 if length is None else length for length in shape]
        if quant:
            table.quantization = schema.QuantizationParametersT()
            table.quantization.scale = np.ravel(quant[0]).tolist()
            table.quantization.zeroPoint = [int(quant[1])] * np.size(quant[0])
            table.quantization.quantizedDimension = quant[2] if len(quant) > 2 else 0
        self.table.tensors.append(table)
        self.tensors.append(Tensor(len(self.tensors), shape, dtype, quant, table))
        return self.tensors[-1]

    def input(self, shape, dtype="float32", quant=None, name=None):
        tensor = self.tensor(shape, dtype, quant, name=name)
        self.table.inputs.append(tensor.index)
        return tensor

    def constant(self, data, quant=None, *, shape=None, dtype=None):
        """Python's numbers become int32 or float32. Packed data is given its `shape` and `dtype`."""
        if not isinstance(data, np.ndarray | np.generic):
            data = np.asarray(data, np.float32 if np.asarray(data).dtype.kind == "f" else np.int32)
        tensor = self.tensor(shape or data.shape, dtype or data.dtype.name, quant)
        tensor.table.buffer = len(self.root.buffers)
        self.root.buffers.append(schema.BufferT())
        self.root.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        return tensor

    def op(self, kind, *operands, shape=None, dtype=None, quant=LIKE_OPERAND, like=0, results=1, **options):
        """A result's elements are those of operand `like`, unless given. `results` may be a list of tensors."""
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        if isinstance(results, int):
            if quant is LIKE_OPERAND:
                quant = None if dtype or not operands else operands[like].quant
            results = [self.tensor(shape, dtype or operands[like].dtype, quant) for _ in range(results)]
        if kind not in self.root.kinds:
            self.root.kinds.append(kind)
        operator = schema.OperatorT()
        operator.opcodeIndex = self.root.kinds.index(kind)
        operator.inputs = [-1 if x is None else x.index for x in operands]
        operator.outputs = [x.index for x in results]
        operator.customOptions = options.pop("custom_options", None)
        if options:
            operator.builtinOptionsType, operator.builtinOptions = _options(kind, options)
        self.table.operators.append(operator)
        for x in operands:
            self._unread.pop(x, None)
        self._unread |= dict.fromkeys(x for x in results if x.dtype != "resource")
        return results[0] if len(results) == 1 else results

    def to_bytes(self):
        if unknown := [tensor for tensor in self.tensors if tensor.shape is None]:
            content = self._pack()
            resolver = OpResolverType.BUILTIN_REF
            interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
            interpreter.allocate_tensors()
            shapes = {details["index"]: details["shape"].tolist() for details in interpreter.get_tensor_details()}
            for tensor in unknown:
                tensor.shape = tensor.table.shape = shapes[tensor.index]
        return self._pack()

    def write(self, path):
        path.write_bytes(self.to_bytes())
        return path

    def _pack(self):
        for subgraph in self.subgraphs:
            subgraph.table.outputs = [x.index for x in subgraph.outputs or subgraph._unread]
        model, builder = schema.ModelT(), flatbuffers.Builder()
        model.version, model.buffers, model.operatorCodes = 3, self.buffers, list(map(_code, self.kinds))
        model.subgraphs = [subgraph.table for subgraph in self.subgraphs]
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _code(kind):
    code = schema.OperatorCodeT()
    kind, _, custom = kind.partition(":")
    code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, kind), custom or None
    code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), 2 if kind == "BROADCAST_TO" else 1
    return code


def _options(kind, options):
    stem = next((table for pattern, table in _SHARED_TABLES.items() if re.fullmatch(pattern, kind)), kind)
    name = _TABLES[f"{stem}options".replace("_", "").lower()]
    table = getattr(schema, f"{name}T")()
    for option, value in options.items():
        field = re.sub("_(.)", lambda match: match[1].upper(), option)
        assert hasattr(table, field), f"{name} has no {option}"
        setattr(table, field, value)
    return getattr(schema.BuiltinOptions, name), table
