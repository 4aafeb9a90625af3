"""The settings that no lowering needs to see, because they cannot change what a trained model computes."""

import reprlib
from typing import Any

from tinycc.compiler.graph import Value
from tinycc.frontends.keras.model import Layer, flatten
from tinycc.frontends.keras.wiring import SHAPE_KEYS

TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_FOR_TRAINING = "dropout recurrent_dropout seed momentum synchronized renorm_momentum renorm_clipping unit_forget_bias"
_FOR_SPEED = "unroll implementation use_cudnn flash_attention fused"
_FOR_MASKS = "zero_output_for_mask robust_masking softmax_robust_masking"
_DESCRIPTIVE = "name input_length input_dim query_shape key_shape value_shape optional autocast dynamic"
HARMLESS = frozenset([*f"{_FOR_TRAINING} {_FOR_SPEED} {_FOR_MASKS} {_DESCRIPTIVE}".split(), *SHAPE_KEYS])

OFF_BY_DEFAULT = frozenset(
    {
        *("training", "mask", "query_mask", "value_mask", "key_mask", "attention_mask", "mask_zero", "constants"),
        *("sparse", "ragged", "quantization_config", "lora_rank", "rms_scaling", "use_gate"),
        *("sliding_window", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio", "preserve_aspect_ratio"),
        *("initial", "output_type", "var", "optimize", "conjugate", "validate_indices", "num", "squeeze_dims", "dim"),
        *("adjoint_a", "adjoint_b", "a_is_sparse", "b_is_sparse", "grad_a", "grad_b", "dtype_hint", "layout"),
    }
)
"""Features that are refused only when they are switched on."""

DEFAULTS = {"groups": 1, "batch_dims": 0, "fill_mode": "constant", "fill_value": 0.0}
FLOAT_POLICIES = (None, "float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16")

TRAINING_ONLY_LAYERS = (
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("ActivityRegularization", "RandomBrightness", "RandomContrast", "RandomFlip", "RandomRotation", "RandomZoom"),
    *("RandomTranslation", "RandomShear", "RandomHue", "RandomSaturation", "RandomSharpness", "RandomErasing"),
    *("RandomColorJitter", "RandomGrayscale", "RandomGaussianBlur", "RandomHeight", "RandomWidth"),
)
"""Layers that pass their input through when not training, whatever their settings."""

SYNONYMS = {
    **{
        "x2": "y",
        "b": "y",
        "keep_dims": "keepdims",
        "newshape": "shape",
        "size": "shape",
        "perm": "axes",
        "multiples": "repeats",
    },
    **{"clip_value_min": "x_min", "clip_value_max": "x_max", "paddings": "pad_width", "slice_spec": "key"},
    **{"negative_slope": "alpha", "num_or_size_splits": "sizes", "method": "interpolation", "x1": "x"},
    **{"head_dim": "key_dim", "num_query_heads": "num_heads"},
}
"""Where Keras 2, Keras 3 and TensorFlow have several names for a parameter: the one that the lowerings use."""


def is_harmless(layer: Layer, key: str, value: Any) -> bool:
    if key in OFF_BY_DEFAULT:
        return all(leaf is None or leaf is False for leaf in flatten(value))
    if key == "dtype":
        policy = value["config"].get("name") if isinstance(value, dict) else value
        return layer.kind in ("InputLayer", "Embedding") or policy in FLOAT_POLICIES
    is_default = key in DEFAULTS and value == DEFAULTS[key]
    return is_default or key in HARMLESS or key.endswith(TRAINING_SUFFIXES) or layer.kind in TRAINING_ONLY_LAYERS


def describe(value: Any) -> str:
    return "a tensor" if any(isinstance(leaf, Value) for leaf in flatten(value)) else reprlib.repr(value)
