"""Five networks turn Bluetooth signal strengths into distances, and C turns those into a position."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

import keras
import numpy as np

import tinycc
from examples.common.command import Command, Options
from examples.common.firmware import Firmware
from examples.common.report import KB, MB, Report, Row
from examples.common.training import batch_normalization, predict, trained
from examples.positioning.site import ANCHORS, RSSI_SPREAD, TYPICAL_RSSI, Readings, Site, load_site

PUBLISHED_WIDTHS, QUICK_WIDTHS = (1024, 512, 512, 256, 256, 128), (96, 48)
SMALL_WIDTHS = ((4,), (16,), (32, 16), (128, 64))
CALIBRATION_READINGS = 1000
MOST_GROWTH = 5.0
"""Of the mean absolute error, in percent."""

READING = np.dtype([("restart", "<i4"), ("rssi", "<f4", ANCHORS)])
FIX = np.dtype([("distances", "<f4", ANCHORS), ("position", "<f4", 2)])


@dataclass(frozen=True)
class Deployment:
    name: str
    firmware: Firmware
    distance_error: float
    positions: np.ndarray
    """For each reading of the walks."""


def train(options: Options, site: Site, widths: Sequence[int], dropout: float) -> keras.Model:
    """A network for each anchor. They share nothing, and are side by side only to train in one go."""
    rssi, distances = keras.Input((ANCHORS,)), []
    for anchor, typical in enumerate(site.train.distances.mean(axis=0).tolist()):
        network = keras.Sequential([keras.Input((ANCHORS,))], name=f"anchor{anchor}")
        for width in widths:
            network.add(keras.layers.Dense(width))
            network.add(batch_normalization())
            network.add(keras.layers.ReLU())
            network.add(keras.layers.Dropout(dropout))
        network.add(keras.layers.Dense(1, bias_initializer=keras.initializers.Constant(typical)))
        distances.append(network(rssi))
    model = keras.Model(rssi, keras.layers.Concatenate()(distances), name=f"dense-{'-'.join(map(str, widths))}")
    return trained(options, model, site.train.features, site.train.distances, "mse", epochs=8)


def records(readings: Readings) -> np.ndarray:
    packed = np.empty(len(readings.rssi), READING)
    packed["restart"], packed["rssi"] = np.append(True, np.diff(readings.walk) != 0), readings.rssi
    return packed


def deploy(options: Options, site: Site, model: keras.Model, prune: float | None = None) -> Deployment:
    nets, x = [], site.train.features
    for anchor, distances in enumerate(site.train.distances.T):
        network = model.get_layer(f"anchor{anchor}")
        pruning: dict[str, Any] = {"prune": prune, "finetune": (x, distances), "epochs": 1} if prune else {}
        calibration = x[:: len(x) // CALIBRATION_READINGS + 1]
        compression = {"quantize": "int8", "float_ports": True, "calibration": calibration, **pruning}
        nets.append(tinycc.compile(network, "esp32-wroom", optimize="flash", **compression))

    positions = ",".join(f"{{{x:.3f}f,{y:.3f}f}}" for x, y in site.anchors)
    defines = [f"ANCHOR_POSITIONS={positions}", f"TYPICAL_RSSI={TYPICAL_RSSI}", f"RSSI_SPREAD={RSSI_SPREAD}"]
    walks, test = records(site.walks), records(site.test)
    firmware = Firmware(Path(__file__).with_name("main.c"), nets, walks[:1], defines)
    firmware.write(options.output / model.name)
    walked, tested = np.split(firmware.run_many(np.concatenate([walks, test]), options.quick, FIX), [len(walks)])
    name = f"{model.name.removeprefix('dense-')}-1, int8" + (f", {prune:.0%} zeros" if prune else "")
    return Deployment(name, firmware, distance_error(tested["distances"], site), walked["position"])


def distance_error(distances: np.ndarray, site: Site) -> float:
    return float(np.abs(distances - site.test.distances).mean())


def row(deployment: Deployment, site: Site) -> Row:
    return {
        "Five networks": deployment.name,
        "Flash B": deployment.firmware.flash_bytes,
        "RAM B": deployment.firmware.ram_bytes,
        "Instructions a fix": deployment.firmware.counts[0].instructions,
        "Distance MAE m": deployment.distance_error,
        "Error on walks m": float(np.linalg.norm(deployment.positions - site.walks.positions, axis=1).mean()),
    }


def plot(report: Report, site: Site, deployment: Deployment) -> None:
    longest = site.walks.walk == mode(site.walks.walk)
    axes = report.axes(title="The longest walk", xlabel="m", ylabel="m", aspect="equal")
    axes.plot(*site.walks.positions[longest].T, "k-", label="walked")
    axes.plot(*deployment.positions[longest].T, ".-", linewidth=0.6, label="firmware")
    axes.plot(*site.anchors.T, "r^", label="anchors")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def run(options: Options, report: Report) -> None:
    site = load_site(options)
    model = train(options, site, QUICK_WIDTHS if options.quick else PUBLISHED_WIDTHS, dropout=0.1)
    float_error = distance_error(predict(model, site.test.features), site)
    report.note(f"In float, the distance MAE on {len(site.test.rssi):,} unfiltered readings is {float_error:.2f} m.")

    def growth(deployment: Deployment) -> float:
        return 100 * (deployment.distance_error / float_error - 1)

    pruned = deploy(options, site, model, prune=0.8)
    deployments = [pruned]
    report.note(f"Pruned and in int8, it is {pruned.distance_error:.2f} m, in {pruned.firmware.flash_bytes:,} B.")
    for widths in SMALL_WIDTHS[1:2] if options.quick else SMALL_WIDTHS:
        small = deploy(options, site, train(options, site, widths, dropout=0))
        deployments.append(small)
        if growth(small) <= MOST_GROWTH:
            report.note(f"The smallest variant tried that is within {MOST_GROWTH:g}% of that is {small.name}.")
            break
    report.table("Firmware", [row(deployment, site) for deployment in deployments])
    report.goal("Flash, B", pruned.firmware.flash_bytes, int(1.8 * MB), "1 MB a network, on an SD card")
    report.goal("RAM, B", pruned.firmware.ram_bytes, 16 * KB, "4 MB of PSRAM")
    report.goal("Growth of the distance MAE, %", growth(pruned), MOST_GROWTH, "")
    plot(report, site, pruned)


main = Command("positioning", "Indoor positioning on an ESP32", run)

if __name__ == "__main__":
    main()
