"""The cost model: the cycles that a layer computes for, and those that it waits for memory.

Code and weights come from flash through a cache. What is used again is fetched again if everything that was used in
between, its *footprint*, outgrows the cache. That can happen at three levels: between a kernel's passes over its
weights, between the bands of a fused group, and between runs of the model.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.caches import Amount, missed_share
from tinycc.codegen.schedule.cores import Split, part_cost, parts
from tinycc.codegen.schedule.layers import Layer, Tensor
from tinycc.compiler.types import Array
from tinycc.kernel.contract import Kernel
from tinycc.targets.chip import Cache
from tinycc.targets.target import InstructionSet, Target

CALL_OPERATIONS, CALL_BYTES = 40, 10
"""The operations of C that start one band, and its entry in the table of steps."""
SLIDE_OPERATIONS, SLIDE_BYTES = 40, 8
"""The same for one copy."""
DIRECT_CALL_OPERATIONS = 4
MEETING_OPERATIONS = 40
"""Of a core's waiting for the other before a step, and telling it afterwards."""
CONTENTION, SHARED_CONTENTION = 0.6, 0.9
"""The share of the other core's fetching that a core waits for: running the same loop, they tend to miss together.
The second is for cores that share a cache, whose misses of code keep them in step."""
SCRATCH_BYTES_PER_CYCLE = 2
"""What an inner loop reads of its staged inputs: a word every other cycle."""
PREFETCH_OVERLAP, PREFETCHED_SCRATCH_WAIT = 0.55, 1 / 3
"""The share of the computing that prefetched weights arrive during, and the share of a scratch miss that remains."""

BandSizes = tuple[tuple[int, int], ...]
"""How many calls a layer gets for each number of rows."""


@dataclass(frozen=True, eq=False)
class Costs:
    """A chip's memories at one clock and flash mode. Prices are cycles for each byte that misses the cache."""

    isa: InstructionSet
    data_cache: Cache | None
    code_cache: Cache | None
    flash: float
    ram: float
    slow_ram: float

    reread: float
    """What is charged for flash that is read again within a run, by the same core or the other."""

    weight_price: float = 0
    """What the search charges for each byte of weights, beside the time to fetch it."""

    cores: int = 1

    cold_code: float = 1.0
    cold_data: float = 1.0
    """The shares of the code and of the weights that the run before has not left in the cache."""

    @classmethod
    def of(cls, target: Target) -> "Costs":
        chip, flash = target.chip, target.flash_miss_cycles
        misses = flash, target.miss_cycles(chip.ram), target.miss_cycles(chip.slow_ram) or flash
        flash, ram, slow_ram = (cycles / chip.data_cache.line_bytes if chip.data_cache else 0 for cycles in misses)
        return cls(target.isa, chip.data_cache, chip.code_cache, flash, ram, slow_ram, reread=flash)

    def missed(self, code_bytes: Amount, data_bytes: Amount, streamed: Amount = 0) -> tuple[Amount, Amount]:
        """The shares of the code and of the data that each pass over such a footprint must fetch again."""
        if self.data_cache and self.data_cache.holds_code:
            share = missed_share(self.data_cache, data_bytes, code_bytes, streamed)
            return share, share
        return missed_share(self.code_cache, code_bytes), missed_share(self.data_cache, data_bytes, streamed=streamed)

    def between_runs(self, code_bytes: float, data_bytes: float, least: float = 0) -> "Costs":
        """For a model of that footprint that runs again and again."""
        if self.data_cache and self.data_cache.holds_code and self.cores == 1:  # A whole model lies in one piece.
            code_bytes, data_bytes = 0, code_bytes + data_bytes
        code, data = self.missed(code_bytes, data_bytes)
        return replace(self, cold_code=max(float(code), least), cold_data=max(float(data), least))

    def moving(self, moves: Amount, moved_bytes: Amount) -> Amount:
        return moves * SLIDE_OPERATIONS * self.isa.plain_cost + moved_bytes * self.isa.copy_cost

    def holding(self, tensor: Tensor, is_slow: bool) -> float:
        """The wait for a whole tensor, which is written once and read once."""
        return 2 * tensor.nbytes * (self.slow_ram if is_slow else self.ram * self.cold_data)


class Usage(NamedTuple):
    """What a layer asks of the chip over all its bands, if nothing else runs between them."""

    cycles: Amount
    """Of the busier core, with memory that never stalls."""
    waits: Amount
    """The cycles that memory adds."""
    reread: Amount
    """The bytes of flash that its passes fetch again."""

    code: Amount
    weights: Amount
    buffers: Amount
    """The footprint of one band in one cache. Buffers count only where the RAM is cached."""

    code_revisits: Amount
    weight_revisits: Amount
    buffer_revisits: Amount
    """The bytes that its later bands use again, and must fetch again if the group outgrows the cache."""


def usage(layer: Layer, kernel: Kernel, split: Split, sizes: BandSizes, costs: Costs) -> Usage:
    if not (calls := sum(count for _, count in sizes)):
        return Usage(*[0] * len(Usage._fields))
    cycles, passes, cores = _work(layer, kernel, split, sizes, costs)

    # Cores with a cache each both fetch the code, and the weights too unless they split the channels.
    caches = 1 if costs.data_cache and costs.data_cache.shared else cores
    code, weights = _sizes(layer, kernel)
    fetched = weights * (caches if split == Split.ROWS else 1)
    held, repeats, revisits = fetched / caches, passes - calls, calls - 1
    if layer.accumulates and calls > 1:  # Each band has weights of its own.
        held, repeats, revisits = held / calls, 0, 0

    tensors, scratch = (layer.traffic_bytes, kernel.scratch_bytes) if costs.ram else (0, 0)
    scratch_misses = 0.0
    if scratch:
        weight_misses = weights * (costs.cold_data + repeats * missed_share(costs.data_cache, held + scratch))
        scratch_misses = _scratch_misses(scratch, cycles, tensors * costs.cold_data + weight_misses, costs)
    code_missed, missed = costs.missed(code, held, (tensors + scratch_misses) / passes) if repeats else (0, 0)
    code_reread = layer.candidates.inner_code_bytes * repeats * code_missed

    # A core stands still for its own misses. The bus serves one core at a time, while the other can compute.
    price = costs.cold_data * costs.flash + repeats * missed * costs.reread
    own = weights / (cores if split == Split.CHANNELS else 1)
    computed_meanwhile = cycles * min((costs.cold_data + repeats * missed) / (1 + repeats + revisits), 1)
    if kernel.prefetches:
        waits = max(fetched * price - PREFETCH_OVERLAP * computed_meanwhile, 0)
    else:
        contention = CONTENTION if caches > 1 else SHARED_CONTENTION
        waits = max((own + contention * (fetched - own)) * price, fetched * price - computed_meanwhile)
    waits += scratch_misses * costs.ram * (PREFETCHED_SCRATCH_WAIT if kernel.prefetches_scratch else 1)
    waits += (code * caches * costs.cold_code + calls * cores * CALL_BYTES * costs.cold_data) * costs.flash
    fetched_twice = code * (caches - 1) * costs.cold_code + (fetched - weights) * costs.cold_data
    waits += fetched_twice * (costs.reread - costs.flash) + code_reread * costs.reread

    buffers = tensors / 2 / calls + scratch  # A line buffer belongs to both its writer and its reader.
    revisited = code * caches * (calls - 1), fetched * revisits, buffers * (calls - 1)
    return Usage(cycles, waits, fetched * repeats * missed + code_reread, code, held, buffers, *revisited)


def _scratch_misses(scratch: int, cycles: float, streamed: float, costs: Costs) -> float:
    """In bytes. The inner loop sweeps over the scratch while `streamed` other bytes push it out of the cache."""
    sweeps = max(cycles * SCRATCH_BYTES_PER_CYCLE / scratch, 1)
    missed = missed_share(costs.data_cache, scratch, streamed=streamed / sweeps)
    return float(scratch * (costs.cold_data + sweeps * missed))


def _work(layer: Layer, kernel: Kernel, split: Split, sizes: BandSizes, costs: Costs) -> tuple[float, float, int]:
    """The cycles and the passes over the weights of the busier core, and the cores that have a share."""
    calls = sum(count for _, count in sizes)
    starting = call_operations(calls) if split == Split.NONE else calls * (CALL_OPERATIONS + MEETING_OPERATIONS)
    cycles, passes, cores = starting * costs.isa.plain_cost, 0.0, 1
    for rows, count in sizes:
        shares = parts(layer, kernel, split, 0, rows)
        cycles += count * max(part_cost(layer, kernel, part) for part in shares)
        passes += count * kernel.passes(shares[0].rows)
        cores = max(cores, len(shares))
    return cycles, passes, cores


def fused(layers: Sequence[Layer], usages: Usage, costs: Costs) -> tuple[Array, Array]:
    """The extra waits, and the bytes of flash that are read again, of layers that take turns.

    Each field of `usages` has a row for each layer. Row `n` of the results is for the group of the first `n + 1`.
    """
    kinds = [layer.kind for layer in layers]
    has_new_code = np.array([[kind not in kinds[:index]] for index, kind in enumerate(kinds)])
    usages = usages._replace(code=usages.code * has_new_code, code_revisits=usages.code_revisits * has_new_code)
    group = Usage(*np.cumsum(usages, axis=1))
    code, data = costs.missed(group.code, group.weights + group.buffers)
    reread = code * group.code_revisits + data * group.weight_revisits
    return reread * costs.reread + data * group.buffer_revisits * costs.ram, reread


def footprint(chosen: Iterable[tuple[Layer, Kernel]]) -> tuple[int, int]:
    """The bytes of code and of weights. What layers share counts once."""
    code, weights = {}, {}
    for layer, kernel in chosen:
        # A kernel's own tables follow from the operator and its scales.
        source = layer.constants or (kernel.encoding, layer.node.op, layer.node.signature)
        code[kernel.encoding, layer.kind], weights[source] = _sizes(layer, kernel)
    return sum(code.values()), sum(weights.values())


def _sizes(layer: Layer, kernel: Kernel) -> tuple[int, int]:
    inner = layer.candidates
    return kernel.code_bytes + inner.inner_code_bytes, kernel.weight_bytes + inner.inner_weight_bytes


def call_operations(calls: int) -> int:
    """Of starting all of a layer's bands. A single band needs no table."""
    return DIRECT_CALL_OPERATIONS if calls == 1 else calls * CALL_OPERATIONS
