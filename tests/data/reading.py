import numpy as np

from tests.compression.models import mlp
from tests.passes.checks import graph_of
from tinycc.data.heads import Labels
from tinycc.data.reader import DataReader

GRAPH = mlp((3, 2), softmax=True)
X = np.array([[1.5, -2, 3], [4, 5, 6.25]], np.float32)
Y = np.array([1, 0])


def taking(*types):
    return graph_of("".join(f"input %in{index}: {type} " for index, type in enumerate(types)) + "output %in0")


def read(data, graph=GRAPH, **options):
    dataset = DataReader(graph, **options).read(data, "data")
    return np.array([sample[0] for sample in dataset]), dataset


def assert_is_the_sample(data, **options):
    x, dataset = read(data, **options)
    np.testing.assert_array_equal(x, X[:, None], strict=True)
    assert Labels.of(GRAPH, dataset).values.ravel().tolist() == [1, 0]
