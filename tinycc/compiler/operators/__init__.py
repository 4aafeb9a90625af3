"""The operator families that every front end lowers to."""

from tinycc.compiler.operators.base import OPERATORS, Banding, Operator, RowWindow, Signature
from tinycc.compiler.operators.contraction import Conv, Dense, MatMul
from tinycc.compiler.operators.elementwise import Elementwise, Lookup
from tinycc.compiler.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from tinycc.compiler.operators.reduction import ArgReduce, Pool, Reduce
from tinycc.compiler.operators.resize import Resize
from tinycc.compiler.operators.scan import Scan
from tinycc.compiler.operators.signal import Signal
from tinycc.compiler.operators.softmax import Softmax
from tinycc.compiler.operators.window import Window

__all__ = [
    "OPERATORS",
    "ArgReduce",
    "Banding",
    "Broadcast",
    "Concat",
    "Conv",
    "Dense",
    "Elementwise",
    "Gather",
    "Lookup",
    "MatMul",
    "Operator",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "RowWindow",
    "Scan",
    "Signal",
    "Signature",
    "Slice",
    "Softmax",
    "Transpose",
    "Window",
]
