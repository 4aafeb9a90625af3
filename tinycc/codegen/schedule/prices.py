"""What a layer would cost a target, for compression to choose by."""

from dataclasses import dataclass

from tinycc.codegen.options import Objective
from tinycc.codegen.schedule.candidates import own_kernels
from tinycc.codegen.schedule.costs import Costs
from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.targets.target import Target

ELEMENT_OPERATIONS = 3
"""About what a sum, a pool or a table takes for each result."""


@dataclass(frozen=True)
class LayerPrices:
    """In cycles for `Objective.SPEED`, and otherwise in bytes. It is a `compiler.prices.Prices`."""

    target: Target
    objective: Objective

    def weighted(self, node: Node, times: int) -> float:
        ways = own_kernels(node, self.target.isa)

        def price(kernel: Kernel) -> float:
            flash = kernel.weight_bytes + kernel.code_bytes
            if self.objective == Objective.SPEED:
                return times * kernel.cost(ways.banding.rows) + Costs.of(self.target).flash * flash
            return flash + self.other(node)

        return min(map(price, [*ways.tuned, *ways.plain]))

    def other(self, node: Node) -> float:
        prices = {Objective.SPEED: ELEMENT_OPERATIONS * self.target.isa.plain_cost, Objective.RAM: 1}
        return prices.get(self.objective, 0) * node.output.type.size
