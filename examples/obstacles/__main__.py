"""Trains SqueezeNet on small pictures, compresses it, and streams 224-pixel frames through it on an ESP32."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tinycc
from examples.common.command import Command, Options
from examples.common.firmware import Firmware
from examples.common.pictures import resized, scaled, synthetic_pictures
from examples.common.report import KB, MB, Report, Row
from examples.common.training import CLASSIFYING, percent, predict, trained
from examples.obstacles.squeezenet import squeezenet

TRAINING_SIZE, CAMERA_SIZE = 48, 224
MOST_FLASH, MOST_RAM = int(0.45 * MB), 100 * KB
OUTSIDE_ARENA = 3 * KB
"""For the stack, a camera row and the application's variables."""
OUTSIDE_NETWORK = 4 * KB
"""Of flash, for the application and the start-up code."""
ANIMALS = ("bird", "cat", "deer", "dog", "frog", "horse")

COMPRESSIONS: dict[str, dict[str, Any]] = {
    "int8": {},
    "int8, 16 shared values": {"codebook": 16, "optimize": "flash"},
    "int8, 75% zeros": {"prune": 0.75},
}
CHOSEN = "int8, 75% zeros"


@dataclass(frozen=True)
class Task:
    classes: tuple[str, str]
    train: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]


def load_task(options: Options) -> Task:
    """Pets against things, as near as CIFAR-10 comes to it."""
    if not options.data:
        train, test = (synthetic_pictures(count, TRAINING_SIZE, seed=count) for count in (300, 200))
        return Task(("flat", "upright"), train, test)

    def read(part: str) -> tuple[np.ndarray, np.ndarray]:
        arrays = options.load(f"cifar10_{part}.npz", ["x", "y", "classes"])
        return resized(arrays["x"], TRAINING_SIZE), np.isin(arrays["classes"][arrays["y"]], ANIMALS).astype(int)

    return Task(("vehicle", "animal"), read("train"), read("test"))


def deploy(model: keras.Model, pictures: np.ndarray, compression: str, **budget: int) -> Firmware:
    options = {"quantize": "int8", "calibration": scaled(pictures), **COMPRESSIONS[compression], **budget}
    net = tinycc.compile(model, "esp32-wroom", name="net", stream_input=True, ram=MOST_RAM - OUTSIDE_ARENA, **options)
    return Firmware(Path(__file__).with_name("main.c"), [net], pictures[0])


def row(name: str, size: int, firmware: Firmware, accuracy: float | str) -> Row:
    return {
        "Network": name,
        "Pixels": size,
        "Flash B": firmware.flash_bytes,
        "RAM B": firmware.ram_bytes,
        "Instructions": firmware.counts[0].instructions,
        "Accuracy %": accuracy,
    }


def show_confusion(report: Report, task: Task, guesses: np.ndarray) -> None:
    counts = np.bincount(2 * task.test[1] + guesses, minlength=4).reshape(2, 2)
    rows = [
        {"Truly": truth, **{f"Called {name}": count for name, count in zip(task.classes, line, strict=True)}}
        for truth, line in zip(task.classes, counts.tolist(), strict=True)
    ]
    report.table("Confusion", rows)
    axes = report.axes(title=f"SqueezeNet, {CHOSEN}", xlabel="the firmware's answer", ylabel="truly")
    axes.imshow(counts, cmap="Blues", vmin=0, vmax=2 * counts.max())
    axes.set(xticks=[0, 1], yticks=[0, 1], xticklabels=task.classes, yticklabels=task.classes)
    for (truth, guess), count in np.ndenumerate(counts):
        axes.text(guess, truth, str(count), ha="center", va="center", size=16)


def run(options: Options, report: Report) -> None:
    task = load_task(options)
    (pictures, labels), (test_pictures, test_labels) = task.train, task.test
    mirrored = scaled(np.concatenate([pictures, pictures[:, :, ::-1]])), np.tile(labels, 2)
    model = trained(
        options, squeezenet(TRAINING_SIZE, options.quick), *mirrored, CLASSIFYING, epochs=8 if options.quick else 5
    )
    in_float = percent(predict(model, scaled(test_pictures)).argmax(axis=1) == test_labels)
    report.note(f"In float, it gets {in_float:.2f}% of {len(test_labels):,} pictures right at {TRAINING_SIZE} px.")

    rows, guesses = [], {}
    for name in [CHOSEN] if options.quick else COMPRESSIONS:
        firmware = deploy(model, pictures, name)
        guesses[name] = firmware.run_many(test_pictures, options.quick, stream_input=True)
        rows.append(row(name, TRAINING_SIZE, firmware, percent(guesses[name] == test_labels)))

    full_size = squeezenet(CAMERA_SIZE, options.quick)
    full_size.set_weights(model.get_weights())
    firmware = deploy(full_size, resized(pictures[:16], CAMERA_SIZE), CHOSEN, flash=MOST_FLASH - OUTSIDE_NETWORK)
    firmware.write(options.output)
    report.table("Firmware", [*rows, row(CHOSEN, CAMERA_SIZE, firmware, "")])
    show_confusion(report, task, guesses[CHOSEN])
    report.goal(f"Flash at {CAMERA_SIZE} px, B", firmware.flash_bytes, MOST_FLASH, "0.8 MB for the model alone")
    report.goal(f"RAM at {CAMERA_SIZE} px, B", firmware.ram_bytes, MOST_RAM, "never run on a microcontroller")


main = Command("obstacles", "Obstacle classification on an ESP32", run)

if __name__ == "__main__":
    main()
