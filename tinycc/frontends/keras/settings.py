"""The settings that no lowering needs to see, because they cannot change what a trained model computes."""

import reprlib
from typing import Any

from tinycc.compiler.graph import Value
from tinycc.frontends.keras.model import Layer, flatten
from tinycc.frontends.keras.wiring import SHAPE_KEYS

TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_FOR_TRAINING = (
    *("dropout", "recurrent_dropout", "seed", "rng_type", "force_generator", "unit_forget_bias"),
    *("momentum", "synchronized", "renorm_momentum", "renorm_clipping"),
)
_FOR_SPEED = ("unroll", "implementation", "use_cudnn", "flash_attention", "fused")
_FOR_MASKED_ATTENTION = ("robust_masking", "softmax_robust_masking")
_SAVED_IN_WEIGHTS = ("lora_rank", "lora_alpha")
_DESCRIPTIVE = (
    *("name", "optional", "autocast", "dynamic", "input_length", "input_dim"),
    *("query_shape", "key_shape", "value_shape", *SHAPE_KEYS),
)
HARMLESS = frozenset([*_FOR_TRAINING, *_FOR_SPEED, *_FOR_MASKED_ATTENTION, *_SAVED_IN_WEIGHTS, *_DESCRIPTIVE])
HARMLESS_IN = {
    "BatchNormalization": ("mask",),
    "PruneLowMagnitude": ("pruning_schedule", "block_size", "block_pooling_type"),
    "STFTSpectrogram": ("fft_length", "window", "periodic", "scaling"),
}

OFF_BY_DEFAULT = frozenset(
    {
        *("training", "mask", "query_mask", "value_mask", "key_mask", "attention_mask", "constants"),
        *("sparse", "ragged", "quantization_config", "rms_scaling", "use_gate"),
        *("sliding_window", "antialias", "pad_to_aspect_ratio", "preserve_aspect_ratio"),
        *("initial", "output_type", "var", "optimize", "conjugate", "validate_indices", "num", "squeeze_dims", "dim"),
        *("adjoint_a", "adjoint_b", "a_is_sparse", "b_is_sparse", "grad_a", "grad_b", "dtype_hint", "layout"),
    }
)
"""Features that are refused only when they are switched on."""

DEFAULTS = {"groups": 1, "batch_dims": 0, "fill_mode": "constant", "fill_value": 0.0}
FLOAT_POLICIES = (None, "float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16")

NOISE_LAYERS = (
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "AlphaDropout", "GaussianDropout"),
    *("GaussianNoise", "ActivityRegularization"),
)
AUGMENTATIONS = (
    *("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomShear", "RandomHeight", "RandomWidth"),
    *("RandomBrightness", "RandomContrast", "RandomHue", "RandomSaturation", "RandomSharpness", "RandomInvert"),
    *("RandomColorJitter", "RandomColorDegeneration", "RandomGrayscale", "RandomPosterization", "Solarization"),
    *("RandomGaussianBlur", "RandomErasing", "RandomPerspective", "RandomElasticTransform"),
    *("RandAugment", "AugMix", "CutMix", "MixUp"),
)
TRAINING_ONLY_LAYERS = (*NOISE_LAYERS, *AUGMENTATIONS)
"""Layers that pass their input through when not training, whatever their settings."""
TRAINING_BY_DEFAULT = (*AUGMENTATIONS, "Resizing", "CenterCrop", "RandomCrop", "Pipeline")
"""Keras 3 may save `training=True` with a call of one of these, which `predict` then overrides."""

SYNONYMS = {
    "b": "y",
    "bias": "y",
    "clip_value_max": "x_max",
    "clip_value_min": "x_min",
    "head_dim": "key_dim",
    "keep_dims": "keepdims",
    "method": "interpolation",
    "multiples": "repeats",
    "negative_slope": "alpha",
    "newshape": "shape",
    "num_or_size_splits": "sizes",
    "num_query_heads": "num_heads",
    "paddings": "pad_width",
    "perm": "axes",
    "size": "shape",
    "slice_spec": "key",
    "x1": "x",
    "x2": "y",
}
"""Where Keras 2, Keras 3 and TensorFlow have several names for a parameter: the one that the lowerings use."""


def is_harmless(layer: Layer, key: str, value: Any) -> bool:
    if key in HARMLESS_IN.get(layer.kind, ()):
        return True
    if key == "training" and layer.version == 3 and layer.kind in TRAINING_BY_DEFAULT:
        return True
    if key in OFF_BY_DEFAULT:
        return all(leaf is None or leaf is False for leaf in flatten(value))
    if key == "dtype":
        policy = value["config"].get("name") if isinstance(value, dict) else value
        return layer.kind in ("InputLayer", "Embedding") or policy in FLOAT_POLICIES
    is_default = key in DEFAULTS and value == DEFAULTS[key]
    return is_default or key in HARMLESS or key.endswith(TRAINING_SUFFIXES) or layer.kind in TRAINING_ONLY_LAYERS


def describe(value: Any) -> str:
    return "a tensor" if any(isinstance(leaf, Value) for leaf in flatten(value)) else reprlib.repr(value)
