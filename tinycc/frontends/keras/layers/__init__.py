"""The lowering of every layer and operation, by its name in a saved model."""

from tinycc.frontends.keras.call import Rule
from tinycc.frontends.keras.layers import (
    activations,
    attention,
    core,
    images,
    movement,
    normalization,
    operations,
    optimization,
    recurrent,
    reshaping,
)

_FAMILIES = (
    activations,
    attention,
    core,
    images,
    movement,
    normalization,
    operations,
    optimization,
    recurrent,
    reshaping,
)
LAYERS: dict[str, Rule] = {kind: rule for family in _FAMILIES for kind, rule in family.LAYERS.items()}
