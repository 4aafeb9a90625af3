"""One seed: a network, the options that it is compiled with, and the checks that it must pass."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx

import tinycc
from tests.fuzz.networks import network
from tests.fuzz.to_tflite import Translation
from tests.strategies import pick
from tinycc import frontends
from tinycc.codegen.plain import plain_kernels
from tinycc.codegen.schedule.streamed_input import has_planes
from tinycc.compiler.operators.base import row_count
from tinycc.compiler.text import to_text
from tinycc.data.samples import random_samples
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx import export
from tinycc.validation.harness import Firmware, Mode, Trace
from tinycc.validation.references.onnx import check_onnxruntime, reference_model
from tinycc.validation.references.tflite import check_tflite
from tinycc.validation.verify import check_generated_code, check_passes, rounds_floats


class Untraced(Firmware):
    def trace(self, samples):
        return [Trace({}, outputs) for outputs in zip(*self.run(samples), strict=True)]


class Case:
    def __init__(self, seed, target, work):
        self.seed, self.target, self.work = seed, target, work
        self.random = np.random.default_rng([seed, *target.name.encode()])
        self.graph = network(self.random, mostly_common=target.name != "host")
        self.source, self.options = self.graph, {}

    def compile(self, flags):
        """Mostly the kernels are drawn by lot, so that small layers get those that only large ones would."""
        if write := pick(self.random, *[None] * 6, self._tflite_file, self._onnx_file, self._ir_file):
            self.source = write() or self.graph
        chip, plain = self.target, plain_kernels
        if self.random.random() < 0.7:
            if chip.name == "host":
                plain = self._by_lot(plain_kernels)
            else:
                chip = replace(chip, isa=replace(chip.isa, kernels=self._by_lot(chip.isa.kernels), plain_cost=1000))
        with (
            patch("tinycc.compilation.find_target", lambda _: chip),
            patch("tinycc.codegen.schedule.candidates.plain_kernels", plain),
        ):
            self.net = self._within_budgets()
        self.samples = self._samples(self.net.graph.inputs)
        # The hooks change what a C compiler makes of a layer. Without them, only exact outputs can be compared.
        is_exact = not any(rounds_floats(x) or x.output.type.dtype.is_float for x in self.net.graph.nodes)
        self.is_traced = chip.name == "host" or not is_exact or self.random.random() < 0.5
        self.firmware = (
            Firmware(self.net.sources, Mode.TRACE, flags)
            if self.is_traced
            else Untraced(self.net.sources, Mode.RUN, flags)
        )

    def checks(self):
        net, compilation = self.net, self.net._compilation
        yield "code", check_generated_code(self.firmware, self.samples)
        yield "passes", check_passes(compilation.standard, net.graph, self.samples, compilation.simulating_stages)

    def reference_checks(self):
        if (path := self._tflite_file()) and (graph := frontends.load(path)).inputs:
            check = check_tflite(path, graph, self._samples(graph.inputs))
            yield "LiteRT" if "against LiteRT" in check.title else "TFLM", check
        onnx_file = isinstance(self.source, Path) and self.source.suffix == ".onnx"
        model = reference_model(self.source, ImportOptions()) if onnx_file else ()
        graph = self.net._compilation.standard
        yield "onnxruntime", check_onnxruntime(graph, self.samples, *model)

    @property
    def kernels(self):
        return {stage.kernel.encoding for stage in self.net.sources.program.stages}

    def __str__(self):
        return f"{getattr(self.source, 'name', 'a graph')} with {self.options}\n{to_text(self.graph, weights=False)}"

    def _tflite_file(self):
        model = Translation(self.graph)
        return model.write(self.work / f"{self.seed}.tflite") if model.outputs else None

    def _onnx_file(self):
        onnx.save(export(self.graph), path := self.work / f"{self.seed}.onnx")
        return path

    def _ir_file(self):
        (path := self.work / f"{self.seed}.tir").write_text(to_text(self.graph), encoding="utf-8")
        return path

    def _by_lot(self, kernels):
        """Offers one of them, from any family alike, or from the one with the most code: the likeliest to be wrong."""

        def offer(node):
            families = defaultdict(list)
            for kernel in kernels(node):
                families[re.sub(r"\d+", "", kernel.encoding)].append(kernel)
            if not families:
                return []
            longest = max(families.values(), key=lambda family: family[0].code_bytes)
            return [pick(self.random, *pick(self.random, *families.values(), *[longest] * (len(families) // 2)))]

        return offer

    def _within_budgets(self):
        random, source = self.random, self.source
        flags = {flag: random.random() < 0.2 for flag in ("keep_input", "yielding", "weights_blob")}
        shape = frontends.load(source).inputs[0].type.shape if random.random() < 0.2 else ()
        if row_count(shape) > 1 and not has_planes(shape):
            flags |= {"stream_input": True, "keep_input": False, "yielding": False}
        self.options = {"optimize": pick(random, "speed", "ram", "ram", "flash"), **flags}
        if self.target.name != "host" and random.random() < 0.5:  # Otherwise small layers get little scratch.
            self.options |= {"optimize": "speed", "ram": 1 << 23}
        net = tinycc.compile(source, name=f"net{self.seed}", **self.options)
        ram, flash = (int(size * random.uniform(0.5, 1.05)) + 1 for size in (net.ram_bytes, net.flash_bytes))
        if budgets := pick(random, *[None] * 8, {"ram": ram}, {"flash": flash}, *[{"ram": ram, "slow_ram": "1M"}] * 2):
            try:
                net = tinycc.compile(source, name=net.name, **self.options | budgets)
            except tinycc.BudgetError:
                return net
            self.options |= budgets
            assert net.ram_bytes <= budgets.get("ram", np.inf) and net.flash_bytes <= budgets.get("flash", np.inf)
        return net

    def _samples(self, inputs):
        """Two random ones, then one of the least and greatest integers."""

        def extreme(value, array):
            least, greatest = value.type.dtype.bounds
            return np.where(self.random.random(array.shape) < pick(self.random, 0, 0.5, 1), least, greatest)

        *samples, last = random_samples(inputs, 3, self.seed)
        pairs = zip(inputs, last, strict=True)
        return [*samples, [extreme(x, array).astype(array.dtype) if x.type.quant else array for x, array in pairs]]
