"""Trains a keyword spotter, runs it from samples to a word, and sizes the ten published networks."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

import tinycc
from examples.common.command import Command, Options
from examples.common.firmware import Firmware
from examples.common.report import MB, Report, Row
from examples.common.training import CLASSIFYING, percent, predict, trained, with_live_channels
from examples.keywords.networks import ARCHITECTURES, CHOSEN, Architecture
from examples.keywords.speech import SPEC, Clips, Speech, load_speech

BOARD = next(target for target in tinycc.list_targets() if target.name == "esp32-s3-eye")
FEATURES, NETWORK = range(2)
"""The marks in main.c."""
CALIBRATION_EXAMPLES = 4000
COMPRESSIONS: dict[str, dict[str, Any]] = {
    "int8": {"quantize": "int8"},
    # The first coefficient spans ten times the others' range, so an int8 input is too coarse for them.
    "int16x8, 55% zeros, 16 shared values": {"quantize": "int16x8", "prune": 0.55, "codebook": 16},
}
"""The last is deployed."""


def link(net: tinycc.CompiledModel, clips: Clips) -> Firmware:
    return Firmware(Path(__file__).with_name("main.c"), [net], clips.samples[0])


def deploy(model: object, clips: Clips, **compression: Any) -> tuple[Firmware, tinycc.CompiledModel]:
    net = tinycc.compile(model, BOARD.name, name="net", optimize="flash", audio=SPEC, **compression)
    return link(net, clips), net


def hits(options: Options, firmware: Firmware, clips: Clips) -> np.ndarray:
    return firmware.run_many(clips.samples, options.quick, audio=SPEC) == clips.labels


def compress(
    options: Options, report: Report, speech: Speech, model: keras.Model, calibration: np.ndarray
) -> tinycc.CompiledModel:
    """Reports on the chosen network under each compression. Returns the last."""
    test = speech.test
    in_float = percent(predict(model, test.examples()[0]).argmax(axis=1) == test.labels)
    report.note(f"In float, {CHOSEN} gets {in_float:.2f}% of {len(test.labels)} clips of other speakers right.")
    rows = []
    for name, compression in COMPRESSIONS.items():
        firmware, net = deploy(model, test, calibration=calibration, **compression)
        accuracy = percent(hits(options, firmware, test))
        sizes = {"Flash B": firmware.flash_bytes, "RAM B": firmware.ram_bytes}
        costs = {
            "Instructions, features": firmware.counts[FEATURES].instructions,
            "Instructions, network": firmware.counts[NETWORK].instructions,
        }
        rows.append({"Network": name, **sizes, **costs, "Accuracy %": accuracy})
    report.table("From samples to a word", rows)
    report.goal("Flash, B", firmware.flash_bytes, int(0.08 * MB), "0.16 MB for the model alone, never deployed")
    report.goal("Points of accuracy lost", in_float - accuracy, 1.0, "0.82 on average, to int8 alone")
    firmware.write(options.output)
    if options.file:
        (word,) = firmware.run(SPEC.clips(SPEC.read(options.file)))
        report.note(f"In {options.file.name}, the firmware hears: {dict(enumerate(speech.words)).get(word, '?')}")
    return net


def personalize(options: Options, speech: Speech, net: tinycc.CompiledModel) -> list[Row]:
    """Fine-tunes the compressed network on half of one speaker's clips, mixed with others' so as not to forget."""
    tuning, scoring = speech.owner[0::2], speech.owner[1::2]
    own, others = tuning.examples(variants=7), speech.train[: 8 * len(tuning.labels)].examples()
    mixed = tuple(np.concatenate(pair) for pair in zip(own, others, strict=True))
    tuned, _ = deploy(net.graph, scoring, finetune=mixed, epochs=1 if options.quick else 4)
    firmwares = {"before": link(net, scoring), f"after {len(tuning.labels)} clips": tuned}
    return [
        {
            "Fine-tuning": name,
            "Flash B": firmware.flash_bytes,
            f"The speaker's other {len(scoring.labels)} clips %": percent(hits(options, firmware, scoring)),
            "Other speakers %": percent(hits(options, firmware, speech.test)),
        }
        for name, firmware in firmwares.items()
    ]


def survey(architectures: tuple[Architecture, ...], clips: Clips) -> list[Row]:
    """With random weights. What does not fit the board is not built, and has the compiler's estimates."""
    x = clips.examples()[0]

    def measure(architecture: Architecture, quantize: str | None) -> Row:
        model = with_live_channels(architecture.build(), x)
        net = tinycc.compile(
            model, "esp32s3", name="net", audio=SPEC, quantize=quantize, calibration=x if quantize else None
        )
        flash, ram, cycles = net.flash_bytes, net.ram_bytes, net.report["estimated_cost"]
        fits = flash <= BOARD.flash_bytes and ram <= BOARD.ram_bytes
        if fits:
            firmware = link(net, clips)
            flash, ram, cycles = firmware.flash_bytes, firmware.ram_bytes, firmware.counts[NETWORK].cycles
        return {
            "Type": quantize or "float",
            "Flash B": flash,
            "RAM B": ram,
            "Cycles": cycles,
            "Estimated mJ": cycles / BOARD.clock_hz * BOARD.active_milliwatts,
            "Figures": "measured" if fits else "estimated",
            "Published MB": architecture.published_size if quantize else "",
        }

    return [
        {"No.": number, "Filters/dense": str(architecture), **measure(architecture, quantize)}
        for number, architecture in enumerate(architectures, 1)
        for quantize in (None, "int8")
    ]


def plot(report: Report, rows: list[Row]) -> None:
    labels = {"xlabel": "flash, MB", "ylabel": "estimated mJ a word"}
    axes = report.axes(title="The networks on an ESP32-S3", xscale="log", yscale="log", **labels)
    for kind in ("float", "int8"):
        points = [(row["Flash B"] / MB, row["Estimated mJ"]) for row in rows if row["Type"] == kind]
        axes.plot(*zip(*points, strict=True), "o", label=kind)
    axes.axvline(BOARD.flash_bytes / MB, color="red", linestyle="--", label="the board's flash")
    axes.legend()


def run(options: Options, report: Report) -> None:
    speech = load_speech(options)
    features, labels = speech.train.examples(variants=1 if options.quick else 15)
    model = trained(options, CHOSEN.build(), features, labels, CLASSIFYING, epochs=5 if options.quick else 8)
    net = compress(options, report, speech, model, features[:CALIBRATION_EXAMPLES])
    report.table("One speaker", personalize(options, speech, net))
    rows = survey(ARCHITECTURES[:1] if options.quick else ARCHITECTURES, speech.train[:16])
    report.table("All networks", rows)
    plot(report, rows)


main = Command("keywords", "Keyword spotting on an ESP32-S3", run, ("--wav", "an 8 kHz recording to classify"))

if __name__ == "__main__":
    main()
