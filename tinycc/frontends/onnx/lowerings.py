"""Every operator that can be imported, by name."""

from tinycc.frontends.onnx import functions
from tinycc.frontends.onnx.layer import Lowering
from tinycc.frontends.onnx.operators import (
    control,
    convolutions,
    elementwise,
    estimators,
    fourier,
    indexing,
    linear,
    movement,
    normalizations,
    pools,
    quantization,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
)

LOWERINGS: dict[str, Lowering] = {
    **control.LOWERINGS,
    **convolutions.LOWERINGS,
    **elementwise.LOWERINGS,
    **estimators.LOWERINGS,
    **fourier.LOWERINGS,
    **functions.LOWERINGS,
    **indexing.LOWERINGS,
    **linear.LOWERINGS,
    **movement.LOWERINGS,
    **normalizations.LOWERINGS,
    **pools.LOWERINGS,
    **quantization.LOWERINGS,
    **quantized.LOWERINGS,
    **recurrent.LOWERINGS,
    **reductions.LOWERINGS,
    **resize.LOWERINGS,
    **shapes.LOWERINGS,
}
