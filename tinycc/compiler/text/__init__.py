"""The IR as text: what `--dump-ir` shows, what pass tests are written in, and what a `.tir` file holds.

    tinycc-ir 1
    input %x: int8[1,2]<0.5, -3>
    const %w: int8[2,2]<(0.25, 0.5), (0, 0), axis=0> = [1, 2, 3, 4]
    const %"dense/bias": int32[2] = [0, 7]
    %y: int8[1,2]<0.125, 0> = dense(%x, %w, %"dense/bias", clamp=(0.0, inf))
    output %y

Angle brackets hold scales and zero points. `%x#1` is another value named "x". A state is declared like a constant, as
`state %h: TYPE = DATA`, and is written by `update %h = %next`. Large data is a string: little-endian bytes in base64.
Attributes are the fields of the operator's dataclass, less those at their defaults; a loop's body is in braces.
The line `simulated` marks a graph that `simulates_quantization`.
"""

from tinycc.compiler.text.parser import parse, read
from tinycc.compiler.text.printer import to_text

__all__ = ["parse", "read", "to_text"]
