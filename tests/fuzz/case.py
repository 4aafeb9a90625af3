"""One seed: a network, the options that it is compiled with, and the checks that it must pass."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx

import tinycc
from tests.fuzz.lots import kernel_by_lot, split_by_lot
from tests.fuzz.networks import network
from tests.fuzz.options import draw_options
from tests.fuzz.to_tflite import Translation
from tests.strategies import pick
from tests.twins import code_of, twin
from tinycc import frontends
from tinycc.codegen.plain import plain_kernels
from tinycc.codegen.schedule.cores import possible_splits
from tinycc.compiler.text import to_text
from tinycc.data.samples import random_samples
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx import export
from tinycc.targets.host import PLAIN_C
from tinycc.validation.comparison import Check
from tinycc.validation.harness import Firmware, Mode, Trace
from tinycc.validation.references.onnx import check_onnxruntime, reference_model
from tinycc.validation.references.tflite import check_tflite
from tinycc.validation.verify import check_generated_code, check_passes, rounds_floats


class Untraced(Firmware):
    def trace(self, samples):
        return [Trace({}, outputs) for outputs in zip(*self.run(samples), strict=True)]


def _float_layers(net):
    return sum(node.macs > 0 and node.output.type.dtype.is_float for node in net.graph.all_nodes())


class Case:
    def __init__(self, seed, target, work):
        self.seed, self.target, self.work = seed, target, work
        self.random = random = np.random.default_rng([seed, *target.name.encode()])
        self.graph = network(random, mostly_common=target.name != "host", channels_first=random.random() < 0.2)
        self.source, self.options, self.draws_lots = self.graph, {}, random.random() < 0.7

    def compile(self, flags):
        if write := pick(self.random, *[None] * 6, self._tflite_file, self._onnx_file, self._ir_file):
            self.source = write() or self.graph
        self.net = self._within_budgets()
        self.samples = self._samples(self.net.graph.inputs)
        # The hooks change what a C compiler makes of a layer. Without them, only exact outputs can be compared.
        is_exact = not any(rounds_floats(x) or x.output.type.dtype.is_float for x in self.net.graph.nodes)
        self.is_traced = not is_exact or self.random.random() < (0.8 if self.target.name == "host" else 0.5)
        self.firmware = (
            Firmware(self.net.sources, Mode.TRACE, flags)
            if self.is_traced
            else Untraced(self.net.sources, Mode.RUN, flags)
        )

    def checks(self):
        yield from self._checks_of(self.net, self.samples)
        if self.options["updatable"]:
            yield from self._update_checks()

    def _checks_of(self, net, samples):
        compilation, self.firmware.sources = net._compilation, net.sources
        yield "code", check_generated_code(self.firmware, samples)
        yield "passes", check_passes(compilation.standard, net.graph, samples, compilation.simulating_stages)

    def _update_checks(self):
        """A retrained model's blob, on the firmware that was built for this one."""
        imported = self.net._compilation.imported
        harsh = self.seed % 2 and not imported.simulates_quantization  # There, a huge bias keeps a layer float.
        retrained = self._compiled(twin(imported, self.seed, harsh), self.options)
        if imported.simulates_quantization and _float_layers(retrained) != _float_layers(self.net):
            return  # A float bias that no integer is near kept a layer float.
        assert code_of(retrained) == code_of(self.net), "a retrained model has other code"
        checks = [check for _, check in self._checks_of(retrained, self._samples(retrained.graph.inputs))]
        yield "update", Check.joined("a retrained model's blob", checks)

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

    def _compiled(self, source, options):
        chip, plain, splits = self.target, plain_kernels, possible_splits
        if self.draws_lots:
            splits = split_by_lot(self.seed)
            if chip.isa.kernels is PLAIN_C.kernels:
                plain = kernel_by_lot(self.seed, plain_kernels, options["updatable"])
            else:
                kernels = kernel_by_lot(self.seed, chip.isa.kernels, options["updatable"])
                chip = replace(chip, isa=replace(chip.isa, kernels=kernels, plain_cost=1000))
        with (
            patch("tinycc.compilation.find_target", lambda _: chip),
            patch("tinycc.codegen.schedule.candidates.plain_kernels", plain),
            patch("tinycc.codegen.schedule.choices.possible_splits", splits),
            patch("tinycc.compilation.update_warnings", lambda *_: ()),  # They take a second compile.
        ):
            return tinycc.compile(source, name=f"net{self.seed}", **options)

    def _within_budgets(self):
        random, source = self.random, self.source
        inputs = frontends.load(source).inputs
        shape = inputs[0].type.shape if inputs else ()
        has_image = self.graph.inputs[0].name == "planes" and shape == self.graph.inputs[0].type.shape
        self.options = draw_options(random, self.target, shape, has_image)
        try:
            net = self._compiled(source, self.options)
        except tinycc.TinyccError as error:
            if has_image and "is colour planes" in str(error):  # A pass may cancel that transpose against a later one.
                self.options["stream_input"] = False
            elif "cannot be kept out of the code" in str(error):
                self.options["updatable"] = False
            else:
                raise
            net = self._compiled(source, self.options)
        ram, flash = (int(size * random.uniform(0.5, 1.05)) + 1 for size in (net.ram_bytes, net.flash_bytes))
        if budgets := pick(random, *[None] * 8, {"ram": ram}, {"flash": flash}, *[{"ram": ram, "slow_ram": "1M"}] * 2):
            try:
                net = self._compiled(source, self.options | budgets)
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
