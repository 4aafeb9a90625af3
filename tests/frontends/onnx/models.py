"""Small ONNX models, and onnxruntime's word on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.verifier import verify
from tinycc.frontends.onnx import import_model


def floats(*shape, low=-2.0, high=2.0):
    return np.random.default_rng([*shape, 7]).uniform(low, high, shape).astype(np.float32)


def integers(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return (
        np.random.default_rng(shape)
        .integers(max(limits.min, -500), min(limits.max, 500), shape, endpoint=True)
        .astype(dtype)
    )


def ints(*values):
    return np.array(values, np.int64)


class Net:
    """Tensors are names. An array among a node's inputs becomes an initializer, and None an omitted input."""

    def __init__(self, opset=17):
        self.opset, self.nodes, self.initializers, self.feeds = opset, [], [], {}

    def input(self, data):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = data
        return name

    def name(self, item):
        if item is None or isinstance(item, str):
            return item or ""
        self.initializers.append(numpy_helper.from_array(np.asarray(item), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __call__(self, kind, *inputs, outputs=1, **attributes):
        domain, _, kind = kind.rpartition(".")
        names = [f"{kind.lower()}{len(self.nodes)}" + "'" * index for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, list(map(self.name, inputs)), names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def requantize(self, x, scale, zero_point):
        parameters = np.float32(scale), zero_point
        return self("DequantizeLinear", self("QuantizeLinear", x, *parameters), *parameters)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
            for name, data in self.feeds.items()
        ]
        ports = [onnx.ValueInfoProto(name=name) for name in outputs or self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "test", inputs, ports, self.initializers)
        opsets = [helper.make_opsetid(*opset) for opset in (("", self.opset), ("com.microsoft", 1), ("ai.onnx.ml", 1))]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    @property
    def sample(self):
        return list(self.feeds.values())


def single(kind, x, *constants, opset=17, computed=0, **attributes):
    """One node. Its first input is computed, and so are `computed` more."""
    net = Net(opset)
    net(kind, *map(net.input, (x, *constants[:computed])), *constants[computed:], **attributes)
    return net


def run_onnxruntime(model, sample):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), sample, strict=True)})


def assert_close(got, expected, steps=0):
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        allowed = 2e-5 * max(np.abs(theirs).max(), 1) if theirs.dtype.kind == "f" else steps
        np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), rtol=0, atol=allowed)


def assert_imports(net, *outputs, steps=0):
    """Import a model, hold it to onnxruntime, and return its graph."""
    model = net.model(*outputs)
    graph = import_model(model)
    verify(graph)
    assert [value.name for value in graph.outputs] == [port.name for port in model.graph.output]
    assert_close(Interpreter(graph).run(net.sample), run_onnxruntime(model, net.sample), steps)
    return graph
