"""Lets several checks interpret the same samples for the cost of one."""

import hashlib
import os
from collections.abc import Hashable, Sequence
from typing import IO

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.interpreter import NODE_EFFORT, effort, evaluate
from tinycc.compiler.namespace import Namespace
from tinycc.compiler.types import Array

MOST_BYTES = 1 << 30
LEAST_EFFORT = 2 * NODE_EFFORT
"""A smaller layer that has no weights is computed again sooner than it is looked up."""


class SharedResults:
    """Evaluates a layer once for each set of operands. The results wait in a file, so that memory does not grow.

    A layer that a pass left alone is the same in both graphs, and checks that agree give it the same operands.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[Hashable, dict[bytes, int]] = {}

    def evaluate(self, node: Node, operands: Sequence[Array], xp: Namespace) -> list[Array]:
        if not node.macs and effort(node) < LEAST_EFFORT:
            return evaluate(node, operands, xp)
        digest = hashlib.sha256()
        for value, operand in zip(node.inputs, operands, strict=True):
            if not value.is_constant:
                digest.update(operand.tobytes())
        offsets, key = self._offsets.setdefault((node.op, node.inputs, node.outputs), {}), digest.digest()
        if key in offsets:
            self._file.seek(offsets[key])
            types = [value.type for value in node.outputs]
            return [np.frombuffer(self._file.read(type.nbytes), type.dtype.numpy).reshape(type.shape) for type in types]
        results = evaluate(node, operands, xp)
        if (end := self._file.seek(0, os.SEEK_END)) < MOST_BYTES:
            offsets[key] = end
            self._file.writelines(result.tobytes() for result in results)
        return results
