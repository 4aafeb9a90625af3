"""Signal strengths measured at known places in one room, by five anchors."""

from dataclasses import dataclass

import numpy as np

from examples.common.command import Arrays, DataError, Options

ANCHORS = 5
NOT_HEARD = -105
TYPICAL_RSSI, RSSI_SPREAD = -80, 10


@dataclass(frozen=True)
class Readings:
    rssi: np.ndarray
    positions: np.ndarray
    distances: np.ndarray
    """To each anchor, along the floor."""
    walk: np.ndarray
    """Readings with the same number follow each other a second apart."""

    @property
    def features(self) -> np.ndarray:
        return ((self.rssi - TYPICAL_RSSI) / RSSI_SPREAD).astype(np.float32)


@dataclass(frozen=True)
class Site:
    anchors: np.ndarray
    train: Readings
    test: Readings
    walks: Readings


def load_site(options: Options) -> Site:
    if options.data:
        train, test = (options.load(f"ble_rssi_{part}.npz", ["x", "y"]) for part in ("train", "test"))
        walks = options.load("ble_rssi_tracks.npz", ["x", "y", "anchors", "track"])
    else:
        train, test, walks = _synthetic()
    chosen = _spread_out(walks["anchors"][:, :2])
    anchors = walks["anchors"][chosen, :2]

    def readings(arrays: Arrays) -> Readings:
        """A walk keeps its missed readings, which the filter bridges."""
        rssi = arrays["x"][:, chosen]
        kept = (rssi > NOT_HEARD).all(axis=1) | ("track" in arrays)
        positions, walk = arrays["y"][kept], arrays.get("track", np.arange(len(rssi)))[kept]
        return Readings(rssi[kept], positions, _distances(positions, anchors), walk)

    return Site(anchors, readings(train), readings(test), readings(walks))


def _distances(positions: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(positions[:, None] - anchors, axis=-1).astype(np.float32)


def _spread_out(anchors: np.ndarray) -> list[int]:
    """The most central anchor, and then each time the one farthest from those chosen."""
    if len(np.unique(anchors, axis=0)) < ANCHORS:
        raise DataError(f"the site needs at least {ANCHORS} anchors, in different places")
    apart = _distances(anchors, anchors)
    chosen = [int(apart.sum(axis=1).argmin())]
    while len(chosen) < ANCHORS:
        chosen.append(int(apart[chosen].min(axis=0).argmax()))
    return chosen


def _synthetic() -> tuple[Arrays, Arrays, Arrays]:
    """Log-distance path loss with 3 dB of noise, and one walk around an ellipse."""
    random = np.random.default_rng(0)
    anchors = np.array([[0, 0], [20, 0], [0, 16], [20, 16], [10, 8]], np.float32)

    def heard_at(positions: np.ndarray) -> Arrays:
        loss = 20 * np.log10(np.hypot(_distances(positions, anchors), 1))
        return {"x": -60 - loss + random.normal(0, 3, loss.shape), "y": positions}

    angles = np.linspace(0, 2 * np.pi, 80)
    walk = heard_at(np.stack([10 + 7 * np.cos(angles), 8 + 5 * np.sin(angles)], axis=1))
    train, test = (heard_at(random.uniform(0, (20, 16), (count, 2))) for count in (2000, 500))
    return train, test, walk | {"anchors": anchors, "track": np.zeros(len(angles))}
