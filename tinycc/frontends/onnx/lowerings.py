"""Every operator that can be imported, by name."""

from tinycc.frontends.onnx import (
    control,
    convolutions,
    elementwise,
    estimators,
    fourier,
    functions,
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
from tinycc.frontends.onnx.layer import Lowering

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
