"""Damaged ONNX models: their bytes, and their fields."""

from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import tinycc
from tests.frontends.onnx.test_operators import CASES, recurrent_net
from tests.frontends.onnx.test_quantized import qdq_classifier
from tests.mutation.damage import damaged_bytes
from tinycc.frontends.onnx import SUPPORTED
from tinycc.frontends.onnx.nodes import all_nodes

ODD_NUMBERS = (0, 1, -1, 2, 3, -5, 7, 100, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63))
ODD_REALS = (0.0, -1.0, 1e30, 1e-40, float("inf"), float("nan"))


@cache
def _originals():
    networks = [qdq_classifier(np.uint8), recurrent_net("LSTM", "bidirectional")]
    return [net.model().SerializeToString() for net in [*CASES, *networks * 20]]


def attempt(folder, target, random):
    damage = random.choice([damaged_bytes, _edit, _edit])
    (folder / "model.onnx").write_bytes(damage(random.choice(_originals()), random))
    return tinycc.compile(folder / "model.onnx", target)


def _edit(content, random):
    model = onnx.load_from_string(content)
    random.choice([_change_node, _change_attribute, _change_constant, _change_port])(model.graph, random)
    return model.SerializeToString()


def _change_numbers(numbers, random):
    if numbers and random.random() < 0.8:
        numbers[random.randrange(len(numbers))] = random.choice(ODD_NUMBERS)
    else:
        numbers[:] = random.choice([[], numbers[1:], [*numbers, 1]])


def _change_node(graph, random):
    nodes = list(all_nodes(graph.node))
    node, names = random.choice(nodes), ["", *(name for node in nodes for name in node.input)]
    ports = random.choice([node.input, node.input, node.output])
    if random.random() < 0.3:
        node.domain, _, node.op_type = random.choice(sorted(SUPPORTED)).rpartition(".")
    else:
        position = random.randint(0, len(ports))
        ports[:] = [*ports[:position], *random.sample(names, random.randint(0, 1)), *ports[position + 1 :]]


def _change_attribute(graph, random):
    if attributes := [attribute for node in all_nodes(graph.node) for attribute in node.attribute]:
        attribute = random.choice(attributes)
        attribute.i, attribute.f = random.choice(ODD_NUMBERS), random.choice(ODD_REALS)
        _change_numbers(attribute.ints, random)


def _change_constant(graph, random):
    if not graph.initializer:
        return
    tensor, way = random.choice(graph.initializer), random.randrange(4)
    if way == 0:
        _change_numbers(tensor.dims, random)
    elif way == 1:
        tensor.data_type = random.randrange(30)
    elif (array := numpy_helper.to_array(tensor).copy()).size:
        odd = ODD_REALS if array.dtype.kind == "f" else ODD_NUMBERS if array.itemsize == 8 else (0, 1, 127)
        array.flat[random.randrange(array.size)] = random.choice(odd)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_port(graph, random):
    tensor = random.choice(graph.input).type.tensor_type
    if tensor.shape.dim and random.random() < 0.5:
        random.choice(tensor.shape.dim).dim_value = random.choice(ODD_NUMBERS)
    elif random.random() < 0.5:
        del tensor.shape.dim[: random.randint(1, 4)]
    else:
        tensor.elem_type = random.randrange(20)
