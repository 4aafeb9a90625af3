"""The lowering of every layer and operation, by its name in a saved model."""

from tinycc.frontends.keras.call import Rule
from tinycc.frontends.keras.layers import (
    activations,
    attention,
    audio,
    core,
    images,
    models,
    movement,
    normalization,
    operations,
    optimization,
    recurrent,
    reshaping,
    resizing,
)

RULES: dict[str, Rule] = {
    **activations.LAYERS,
    **attention.LAYERS,
    **audio.LAYERS,
    **core.LAYERS,
    **images.LAYERS,
    **models.LAYERS,
    **movement.LAYERS,
    **normalization.LAYERS,
    **operations.LAYERS,
    **optimization.LAYERS,
    **recurrent.LAYERS,
    **reshaping.LAYERS,
    **resizing.LAYERS,
}
