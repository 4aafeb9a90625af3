"""The loop that recurrent layers lower to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import Operator, Signature, require
from tinycc.compiler.types import TensorType

if TYPE_CHECKING:
    from tinycc.compiler.graph import Graph


@dataclass(frozen=True)
class Scan(Operator):
    """Runs `body` `length` times.

    The operands, like the body's inputs, are `carried` initial values, then `sequences` that give one slice of their
    first axis to each step, then tensors that every step sees whole. The body's outputs are the next carried values,
    then slices to stack. The results are the last carried values, then the stacks. With `reverse`, slices are read
    and written from the last to the first.
    """

    mnemonic = "scan"

    body: "Graph"
    length: int
    carried: int
    sequences: int
    reverse: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        given, made = [value.type for value in self.body.inputs], [value.type for value in self.body.outputs]
        require(self.length > 0 and not self.body.states, "it needs at least one step and a body with no state")
        require(0 <= self.carried <= self.carried + self.sequences <= len(given), "its body has too few inputs")
        expected = [self._stack(type) if self.is_sequence(index) else type for index, type in enumerate(given)]
        require(list(inputs) == expected, "its operands do not match its body's inputs")
        require(made[: self.carried] == given[: self.carried], "a carried value changes type between steps")
        return (*made[: self.carried], *map(self._stack, made[self.carried :]))

    def check(self, signature: Signature) -> None:
        require(signature.outputs == self.infer(signature.inputs), "its results do not match its body's outputs")

    def is_sequence(self, operand: int) -> bool:
        return self.carried <= operand < self.carried + self.sequences

    def evaluate_all(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
        from tinycc.compiler.interpreter import execute  # which imports the operators

        inputs = self.body.inputs
        return self.iterate(xp, operands, lambda given: execute(self.body, dict(zip(inputs, given, strict=True)), xp))

    def iterate(
        self, xp: Namespace, operands: Sequence[Tensor], run_body: Callable[[list[Tensor]], list[Tensor]]
    ) -> list[Tensor]:
        carried, slices = list(operands[: self.carried]), {}
        for step in range(self.length)[:: -1 if self.reverse else 1]:
            rest = [x[step] if self.is_sequence(index) else x for index, x in enumerate(operands)][self.carried :]
            results = run_body([*carried, *rest])
            carried, slices[step] = results[: self.carried], results[self.carried :]
        return [*carried, *(xp.stack(stack) for stack in zip(*map(slices.get, range(self.length)), strict=True))]

    def macs(self, signature: Signature) -> int:
        return self.length * self.body.macs

    def _stack(self, type: TensorType) -> TensorType:
        return type.with_shape((self.length, *type.shape))
