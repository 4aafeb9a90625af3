"""Draws the scheduler's choices by lot, so that small layers get what only large ones would."""

import re
import zlib
from collections import defaultdict

import numpy as np

from tests.strategies import pick
from tinycc.codegen.schedule.cores import Split, possible_splits


def _lot(seed, node):
    """Of a node's structure alone, so that a retrained model, or the same one under a budget, draws the same."""
    structure = type(node.op).__name__, [value.type.shape for value in (*node.inputs, *node.outputs)]
    return np.random.default_rng([seed, zlib.crc32(repr(structure).encode())])


def kernel_by_lot(seed, kernels, updatable):
    """Offers one of them, from any family alike, or from the one with the most code: the likeliest to be wrong.

    Updatable code takes no compressed weights, so a retrained model's zeros must not change its draw.
    """

    def offer(node):
        random, families = _lot(seed, node), defaultdict(list)
        for kernel in kernels(node):
            if not (updatable and kernel.weight_format):
                families[re.sub(r"\d+", "", kernel.encoding)].append(kernel)
        if not families:
            return []
        longest = max(families.values(), key=lambda family: family[0].code_bytes)
        return [pick(random, *pick(random, *families.values(), *[longest] * (len(families) // 2)))]

    return offer


def split_by_lot(seed):
    """Mostly shares a layer between the cores, however short it is."""

    def offer(layer, kernel, cores):
        shared = [split for split in possible_splits(layer, kernel, cores) if split != Split.NONE]
        return [pick(_lot(seed, layer.node), Split.NONE, *shared * 3)]

    return offer
