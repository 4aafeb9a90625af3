"""Damaged copies of valid files."""

import random
import re

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite import layers
from tests.tflite.catalog import CASES
from tests.tflite.test_models import sparse_model
from tinycc.frontends.tflite import SUPPORTED

INTEGERS = (-(2**31), -2, -1, 0, 1, 2, 3, 4, 7, 100, 30_000, 2**31 - 1)
REALS = (0.0, -1.0, 1e-38, 1e-9, 1e9, 3e38, float("inf"), float("nan"))
WIDE_OPTIONS = "^(stride|dilation|filter|axis|block|rank|batchDims)|Mask$|SubgraphIndex$"
CODES = [getattr(schema.BuiltinOperator, kind) for kind in SUPPORTED if ":" not in kind]


def originals():
    models = [case.model() for case in CASES if case.name.islower()] + [sparse_model(4)[0]]
    for add in (layers.keras_rnn, layers.streaming_convolution, layers.causal_dilated_convolution) * 3:
        models.append(layers.RandomModel())
        add(models[-1])
    return [model.to_bytes() for model in models]


def mutants(contents, count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        yield rng.choice([_truncate, _overwrite, _edit, _edit, _edit, _edit])(rng.choice(contents), rng)


def _truncate(content, rng):
    return content[: rng.randrange(len(content))]


def _overwrite(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
    return bytes(content)


def _edit(content, rng):
    """A well-formed flatbuffer that says something else."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(content), 0)
    for _ in range(rng.randint(1, 2)):
        subgraph = rng.choice(model.subgraphs)
        rng.choice([_edit_tensor, _edit_operator])(model, subgraph, rng)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _changed(items, choices, rng):
    items = [] if items is None else list(items)
    position = rng.randint(0, len(items))
    items[position : position + rng.randint(0, 1)] = rng.choices(choices, k=rng.randint(0, 1))
    return items


def _edit_tensor(model, subgraph, rng):
    tensor = rng.choice(subgraph.tensors)
    data, quant = model.buffers[tensor.buffer].data, tensor.quantization
    match rng.randrange(5):
        case 0:
            tensor.type = rng.choice([0, 1, 2, 3, 4, 6, 7, 9, 17])
        case 1 if quant and quant.scale is not None:
            quant.scale = [rng.choice(REALS), *quant.scale[1:]] if rng.random() < 0.8 else None
        case 2 if quant:
            quant.zeroPoint, quant.quantizedDimension = _changed(quant.zeroPoint, INTEGERS, rng), rng.randint(-1, 4)
        case 3 if data is not None and len(data) >= 4 and len(data) % 4 == 0:
            data.view(np.int32)[rng.randrange(len(data) // 4)] = rng.choice(INTEGERS)
        case _:
            tensor.shape = _changed(tensor.shape, INTEGERS, rng)


def _edit_operator(model, subgraph, rng):
    operator, indices = rng.choice(subgraph.operators), range(-1, len(subgraph.tensors))
    options = vars(operator.builtinOptions) if operator.builtinOptions else {}
    numbers = [name for name, value in options.items() if isinstance(value, int | float)]
    match rng.randrange(5):
        case 0:
            code = model.operatorCodes[operator.opcodeIndex]
            code.builtinCode, code.deprecatedBuiltinCode = rng.choice(CODES), 0
        case 1:
            operator.outputs = _changed(operator.outputs, indices, rng)
        case 2 | 3 if numbers:
            name = rng.choice(numbers)
            integers = INTEGERS if re.search(WIDE_OPTIONS, name) else range(6 if name.startswith("fused") else 2)
            options[name] = rng.choice(REALS if isinstance(options[name], float) else integers)
        case _:
            operator.inputs = _changed(operator.inputs, indices, rng)
