"""A kernel that holds both a tuned and a general way to compute an integer layer, and lets the blob choose.

The tuned code is that for typical numbers. If the layer's own numbers give the very same code, its constants go in the
blob. Otherwise those of the general code do, which is slower and right for any numbers. The two sets share their room,
behind a few words of settings.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tinycc.codegen.plain.kernels import store
from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler.fixed_point import NO_CLAMP, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators.contraction import Weighted
from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.band import CHANNEL, CHANNELS, ROW, ROWS
from tinycc.kernel.build import Body, call, function, let, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Var, all_of, clamp
from tinycc.kernel.fingerprint import fingerprint
from tinycc.kernel.simplify import simplified
from tinycc.kernel.statements import Function
from tinycc.kernel.types import INT32, UINT8

SETTINGS = ("is_general", "activation_cuts", "low", "high")
SETTINGS_BYTES = ALIGNMENT = 16


@dataclass(frozen=True)
class Switch(Kernel):
    is_general: Callable[[], bool] = lambda: False
    """Whether this model's blob chooses the general code."""


def switch(node: Node, typical: Kernel, general: Kernel, own_kernels: Callable[[], Sequence[Kernel]]) -> Switch:
    """`own_kernels` are the tuned ones for the layer's own numbers. Costs are those of the tuned code."""
    ways = _Ways(node, typical, general, own_kernels)
    return replace(
        Switch(**vars(typical)),
        generate=ways.driver,
        is_general=lambda: ways.own is None,
        weight_bytes=SETTINGS_BYTES + max(typical.weight_bytes, general.weight_bytes),
        scratch_bytes=max(typical.scratch_bytes, general.scratch_bytes),
        accumulator_bytes=max(typical.accumulator_bytes, general.accumulator_bytes),
        in_place=typical.in_place and general.in_place,
    )


@dataclass(frozen=True)
class _Ways:
    node: Node
    typical: Kernel
    general: Kernel
    own_kernels: Callable[[], Sequence[Kernel]]

    @cached_property
    def own(self) -> Function | None:
        """The tuned code with the layer's own constants, if there is any."""
        wanted = self._tuned
        alike = (x.generate() for x in self.own_kernels() if x.encoding == self.typical.encoding)
        return next((x for x in alike if x.buffers == wanted.buffers and fingerprint(x) == fingerprint(wanted)), None)

    def driver(self) -> Function:
        size = max(_layout(way)[1] for way in (self._tuned, self._general))
        constants = band.packed_constant("constants", UINT8, size, cache(lambda: self._packed(size)), ALIGNMENT)
        settings = {name: Var(name, INT32) for name in SETTINGS}

        def run(way: Function) -> Body:
            offsets, _ = _layout(way)
            places = {x.name: (constants + offset).viewed_as(x.type.pointee) for x, offset in offsets.items()}
            return call(simplified(way), **places)

        general = run(replace(self._general, name=f"{self._general.name}_general"))
        if self.typical.channel_multiple and not self.general.channel_multiple:
            general = when(CHANNEL.equals(0), general)
        return function(
            self._tuned.name,
            "Runs the tuned code, unless the blob holds numbers that only the general code is right for.",
            (let(variable, constants.viewed_as(INT32)[index]) for index, variable in enumerate(settings.values())),
            when(settings["is_general"], general, otherwise=[run(self._tuned), self._activate(settings)], likelihood=0),
        )

    @cached_property
    def _tuned(self) -> Function:
        return self.typical.generate()

    @cached_property
    def _general(self) -> Function:
        return self.general.generate()

    @property
    def _op(self) -> Weighted:
        assert isinstance(self.node.op, Weighted)
        return self.node.op

    def _activate(self, settings: Mapping[str, Expr]) -> Body:
        """The tuned code only saturates. That is all an activation does once calibration has fitted the range to it."""
        if self._op.clamp == NO_CLAMP:
            return None
        output, banding = self.node.output.type, self._op.banding(self.node.signature)
        channels, pixel, channel = output.shape[-1], Var("pixel"), Var("c")
        first, count = (CHANNEL, CHANNELS) if self.typical.channel_multiple else (0, channels)
        pixels = 1 if banding.accumulates else ROWS * (output.size // channels // banding.rows)
        is_ready = (ROW + ROWS).equals(banding.rows) if banding.accumulates else 1
        result = band.result(self.node)[pixel * channels + first + channel]
        held = store(result, clamp(result, settings["low"], settings["high"]))
        each = loop(pixel, pixels, loop(channel, count, held))
        return when(all_of(settings["activation_cuts"], is_ready), each, likelihood=0)

    def _packed(self, size: int) -> Array:
        output, packed = self.node.output.type, np.zeros(size, np.uint8)
        bounds = stored_bounds(self._op.clamp, output)
        settings = self.own is None, bounds != output.dtype.bounds, *bounds
        packed[:SETTINGS_BYTES] = np.array(settings, "<i4").view(np.uint8)
        for buffer, offset in _layout(self.own or self._general)[0].items():
            assert buffer.contents
            packed[offset : offset + buffer.nbytes] = np.frombuffer(buffer.contents().tobytes(), np.uint8)
        return packed


def _layout(way: Function) -> tuple[dict[Buffer, int], int]:
    """Where each of its constants starts, and where the last one ends."""
    offsets, end = {}, SETTINGS_BYTES
    for buffer in (x for x in way.buffers if x.contents):
        offsets[buffer], end = end, end + round_up(buffer.nbytes, ALIGNMENT)
    return offsets, end
