"""Fits seven MobileNets to a Cortex-M7, and compares ways to quantize a trained one."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

import tinycc
from examples.common.command import Command, DataError, Options
from examples.common.firmware import Firmware
from examples.common.pictures import resized, scaled, synthetic_pictures
from examples.common.report import KB, Report, Row
from examples.common.training import CLASSIFYING, percent, trained, with_live_channels
from examples.person.networks import ARCHITECTURES, Architecture, small_detector

HERE = Path(__file__).parent
MOST_RAM, MOST_FLASH = 128 * KB, 2048 * KB
OUTSIDE_ARENA = 2 * KB
"""For the stack and the application's variables."""
SYNTHETIC_SIZE = 32
SHIFTS_ACROSS = 16
LEARNING_RATE = 3e-3


def deploy(model: keras.Model | Path, first: np.ndarray, **compression: Any) -> tuple[Firmware, tinycc.CompiledModel]:
    budget = MOST_RAM - OUTSIDE_ARENA
    net = tinycc.compile(model, HERE / "board.toml", name="net", ram=budget, quantize="int8", **compression)
    return Firmware(HERE / "main.c", [net], first), net


def measure(options: Options, architecture: Architecture) -> Row:
    """With random weights, which change neither the sizes nor the time."""
    frames = synthetic_pictures(8, architecture.size, seed=0)[0][..., :1]
    model = with_live_channels(architecture.build(), scaled(frames))
    firmware, net = deploy(model, frames[0], calibration=scaled(frames))
    firmware.write(options.output / f"{architecture.name}-{architecture.size}")
    count = firmware.counts[0]
    return {
        "MobileNet": architecture.name,
        "Pixels": architecture.size,
        "MACs": net.macs,
        "Flash B": firmware.flash_bytes,
        "RAM B": firmware.ram_bytes,
        "Modelled ms": 1000 * (count.cycles or count.instructions) / net.report["clock_hz"],
        "Published ms": architecture.published,
    }


def scores(name: str, guesses: np.ndarray, labels: np.ndarray) -> Row:
    """Precision and recall are those of the class "person"."""
    precision, recall = percent(labels[guesses == 1] == 1), percent(guesses[labels == 1] == 1)
    return {
        "Network": name,
        "Accuracy %": percent(guesses == labels),
        "Precision %": precision,
        "Recall %": recall,
        "F1 %": 2 * precision * recall / (precision + recall or 1),
    }


def detector_and_pictures(options: Options) -> tuple[keras.Model | Path, np.ndarray, np.ndarray]:
    if bool(options.data) != bool(options.file):
        raise DataError("give both --model and --data, or neither: the pictures are too few to train on")
    if options.file:
        arrays = options.load("person_coco_mini.npz", ["x", "y"])
        return options.file, arrays["x"], arrays["y"]
    pictures, labels = synthetic_pictures(800, SYNTHETIC_SIZE, seed=1)
    model = trained(options, small_detector(SYNTHETIC_SIZE), scaled(pictures), labels, CLASSIFYING, 8, rate=0.01)
    return model, *synthetic_pictures(140, SYNTHETIC_SIZE, seed=2)


def varied(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each picture and its mirror image, as they are and shifted either way. So few would teach nothing alone."""
    step = x.shape[2] // SHIFTS_ACROSS
    variants = [np.roll(side, shift, axis=2) for side in (x, x[:, :, ::-1]) for shift in (0, step, -step)]
    return np.concatenate(variants), np.tile(labels, len(variants))


def compare_quantizations(options: Options, report: Report) -> list[Row]:
    """Each half of the pictures is scored by firmware that was calibrated or fine-tuned on the other half."""
    model, pictures, labels = detector_and_pictures(options)
    original = tinycc.compile(model)
    pictures = resized(pictures, original.report["inputs"][0]["shape"][1])
    x, odd = scaled(pictures), np.arange(len(labels)) % 2 == 1
    after, aware = np.empty((2, len(labels)), int)
    for name, half in {"odd": odd, "even": ~odd}.items():
        firmware, _ = deploy(model, pictures[0], calibration=x[~half])
        after[half] = firmware.run(pictures[half])
        tuning = {"finetune": varied(x[~half], labels[~half]), "epochs": 1 if options.quick else 3}
        firmware, net = deploy(model, pictures[0], calibration=x[~half], learning_rate=LEARNING_RATE, **tuning)
        aware[half] = firmware.run(pictures[half])
        loss = net.report["compression"]["tuning"]
        report.note(
            f"For the {name} pictures, fine-tuning {'helped' if loss['helped'] else 'DID NOT HELP'}: "
            f"its held-out loss went from {loss['loss_before']:.3g} to {loss['loss_after']:.3g}."
        )
    return [
        scores("float", np.argmax(original.run(x), axis=-1), labels),
        scores("int8, post-training", after, labels),
        scores("int8, quantization-aware", aware, labels),
    ]


def plot(report: Report, rows: list[Row]) -> None:
    axes = report.axes(title="Greyscale MobileNets at 480 MHz", xlabel="modelled ms", ylabel="RAM, KB")
    axes.axhline(MOST_RAM / KB, color="red", linestyle="--")
    for row in rows:
        axes.plot(row["Modelled ms"], row["RAM B"] / KB, "o", label=f"{row['MobileNet']}, {row['Pixels']} px")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def run(options: Options, report: Report) -> None:
    report.table("Accuracy", compare_quantizations(options, report))
    rows = [measure(options, architecture) for architecture in (ARCHITECTURES[:1] if options.quick else ARCHITECTURES)]
    report.table("Firmware", rows)
    report.goal("Most flash, B", max(row["Flash B"] for row in rows), MOST_FLASH, "three of seven deployed")
    report.goal("Most RAM, B", max(row["RAM B"] for row in rows), MOST_RAM, "up to 1 MB")
    plot(report, rows)


main = Command("person", "Person detection on a Cortex-M7", run, ("--model", "a trained detector, for --data"))

if __name__ == "__main__":
    main()
