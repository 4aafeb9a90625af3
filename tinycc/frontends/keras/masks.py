"""Follows the masks that Keras attaches to padded sequences, from the layers that make them to those that obey them."""

from typing import Any

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.keras.model import MODELS, RECURRENT_LAYERS, Config, Layer, Release, flatten

HANDLED_BY = (*MODELS, *RECURRENT_LAYERS, "RNN", "Bidirectional", "TimeDistributed", "GlobalAveragePooling1D")
"""Layers whose lowerings look for a mask themselves."""
KEPT_BY = (
    *("Dense", "Activation", "ReLU", "LeakyReLU", "ELU", "PReLU", "BatchNormalization", "LayerNormalization"),
    *("Dropout", "SpatialDropout1D", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization"),
)
LOST_BY = (
    *("Conv1D", "DepthwiseConv1D", "SeparableConv1D", "MaxPooling1D", "AveragePooling1D", "GlobalMaxPooling1D"),
    *("Flatten", "Reshape", "Permute"),
)
FORGETFUL_RELEASE = (3, 16, 0)
"""Its recurrent and time-distributed layers lose their mask, which earlier ones keep."""


class Masks:
    """For each masked tensor, which of its steps count, as booleans of [batch, steps]."""

    def __init__(self, release: Release) -> None:
        self._release = release
        self._masks: dict[Value, Value | None] = {}

    def __contains__(self, x: object) -> bool:
        return isinstance(x, Value) and x in self._masks

    def attach(self, x: Value, mask: Value | None) -> Value:
        if mask:
            self._masks[x] = mask
        return x

    def attach_after_loop(self, x: Value, mask: Value | None) -> Value:
        if mask and self._release > FORGETFUL_RELEASE:
            self.doubt(x)
        return self.attach(x, mask if self._release < FORGETFUL_RELEASE else None)

    def doubt(self, x: Value) -> None:
        """Note that Keras may give `x` a mask, so that a layer which would obey it is refused."""
        self._masks[x] = None

    def copy(self, source: Value, x: Value) -> Value:
        if source in self._masks:
            self._masks[x] = self._masks[source]
        return x

    def of(self, x: Value, given: Value | None = None) -> Value | None:
        """The mask that a layer obeys: the one that it is given, or else its input's."""
        mask = given or self._masks.get(x)
        require(mask or x not in self, "it is not known whether Keras masks its input; pass it `mask` yourself")
        require(not mask or mask.type.shape == x.type.shape[:2], f"its mask does not fit {x.type}")
        return mask

    def follow(self, layer: Layer, args: list[Any], kwargs: Config, result: Any) -> bool:
        """Pass a call's mask on to its result, as Keras does. False if what Keras does is not known."""
        if layer.kind in KEPT_BY and args:
            self.attach(self.copy(args[0], result), kwargs.get("mask"))
        if layer.kind in (*HANDLED_BY, *KEPT_BY) or not self._masks:
            return True
        if not any(x in self for x in flatten([args, kwargs])):
            return True
        loses = layer.kind in LOST_BY or layer.kind.startswith(("ops.", "tf."))
        return loses and not any(y in self for y in flatten(result))
