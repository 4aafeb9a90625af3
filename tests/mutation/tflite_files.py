"""Damaged TFLite models: their bytes, and their fields."""

import re
from functools import cache

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tinycc
from tests.frontends.tflite import layers
from tests.frontends.tflite.catalog import CASES
from tests.frontends.tflite.test_detection import detector
from tests.frontends.tflite.test_models import sparse_model
from tests.mutation.damage import damaged_bytes
from tinycc.frontends.tflite import SUPPORTED

INTEGERS = (-(2**31), -2, -1, 0, 1, 2, 3, 4, 7, 100, 30_000, 2**31 - 1)
REALS = (0.0, -1.0, 1e-38, 1e-9, 1e9, 3e38, float("inf"), float("nan"))
WIDE_OPTIONS = "^(stride|dilation|filter|axis|block|rank|batchDims)|Mask$|SubgraphIndex$"
CODES = [getattr(schema.BuiltinOperator, kind) for kind in SUPPORTED if ":" not in kind]


@cache
def originals():
    models = [case.model() for case in CASES if case.name.islower()] + [sparse_model(4)[0], detector()]
    for add in (layers.keras_rnn, layers.streaming_convolution, layers.causal_dilated_convolution) * 3:
        models.append(layers.RandomModel())
        add(models[-1])
    return [model.to_bytes() for model in models]


def attempt(folder, target, random):
    (folder / "model.tflite").write_bytes(
        random.choice([damaged_bytes, _edit, _edit])(random.choice(originals()), random)
    )
    return tinycc.compile(folder / "model.tflite", target)


def _edit(content, random):
    """A well-formed flatbuffer that says something else."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(content), 0)
    for _ in range(random.randint(1, 2)):
        subgraph = random.choice(model.subgraphs)
        random.choice([_edit_tensor, _edit_operator])(model, subgraph, random)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _changed(items, choices, random):
    items = [] if items is None else list(items)
    position = random.randint(0, len(items))
    items[position : position + random.randint(0, 1)] = random.choices(choices, k=random.randint(0, 1))
    return items


def _edit_tensor(model, subgraph, random):
    tensor = random.choice(subgraph.tensors)
    data, quant = model.buffers[tensor.buffer].data, tensor.quantization
    match random.randrange(5):
        case 0:
            tensor.type = random.choice([0, 1, 2, 3, 4, 6, 7, 9, 17])
        case 1 if quant and quant.scale is not None:
            quant.scale = [random.choice(REALS), *quant.scale[1:]] if random.random() < 0.8 else None
        case 2 if quant:
            quant.zeroPoint, quant.quantizedDimension = (
                _changed(quant.zeroPoint, INTEGERS, random),
                random.randint(-1, 4),
            )
        case 3 if data is not None and len(data) >= 4 and len(data) % 4 == 0:
            data.view(np.int32)[random.randrange(len(data) // 4)] = random.choice(INTEGERS)
        case _:
            tensor.shape = _changed(tensor.shape, INTEGERS, random)


def _edit_operator(model, subgraph, random):
    operator, indices = random.choice(subgraph.operators), range(-1, len(subgraph.tensors))
    options = vars(operator.builtinOptions) if operator.builtinOptions else {}
    numbers = [name for name, value in options.items() if isinstance(value, int | float)]
    match random.randrange(5):
        case 0:
            code = model.operatorCodes[operator.opcodeIndex]
            code.builtinCode, code.deprecatedBuiltinCode = random.choice(CODES), 0
        case 1:
            operator.outputs = _changed(operator.outputs, indices, random)
        case 2 | 3 if numbers:
            name = random.choice(numbers)
            integers = INTEGERS if re.search(WIDE_OPTIONS, name) else range(6 if name.startswith("fused") else 2)
            options[name] = random.choice(REALS if isinstance(options[name], float) else integers)
        case _:
            operator.inputs = _changed(operator.inputs, indices, random)
