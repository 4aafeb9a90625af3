"""The types of the kernel IR, which are C's."""

from typing import Any, NamedTuple

import numpy as np

from tinycc.compiler.types import DType


class Type(NamedTuple):
    name: str
    """As C spells it."""
    itemsize: int
    element: "Type | None" = None
    """What it points at, if it is a pointer."""

    @classmethod
    def of(cls, dtype: DType | np.dtype[Any]) -> "Type":
        return cls(c_type(dtype), dtype.itemsize)

    @classmethod
    def named(cls, text: str) -> "Type":
        """From its C spelling, such as "const int8_t *"."""
        scalar = _BY_NAME[text.removeprefix("const ").strip(" *")]
        return scalar.pointer(writable=not text.startswith("const ")) if "*" in text else scalar

    def pointer(self, writable: bool = False) -> "Type":
        return Type(f"{self.name}*" if self.element else f"{'' if writable else 'const '}{self.name} *", 4, self)

    @property
    def pointee(self) -> "Type":
        if not self.element:
            raise TypeError(f"{self.name} is not a pointer")
        return self.element

    @property
    def is_writable(self) -> bool:
        return bool(self.pointee.element) or not self.name.startswith("const ")

    def declare(self, name: str) -> str:
        return f"{self.name}{name}" if self.element else f"{self.name} {name}"


def c_type(dtype: DType | np.dtype[Any]) -> str:
    """Half floats travel as their bits, since C99 has no type for them."""
    name = str(dtype)
    return {"bool": "uint8_t", "float16": "uint16_t", "float32": "float"}.get(name, f"{name}_t")


INDEX = Type("int", 4)
"""Of positions and counts. They never overflow, so their sums may be rearranged; sums of data are left as written."""
INT8, INT16, INT32, INT64 = (Type(f"int{8 * size}_t", size) for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (Type(f"uint{8 * size}_t", size) for size in (1, 2, 4, 8))
FLOAT, VOID = Type("float", 4), Type("void", 1)
WORD, HALFWORD = Type("tinycc_word", 4), Type("tinycc_halfword", 2)
"""Aligned pieces of a tensor of any type."""

_BY_NAME = {
    type.name: type
    for type in (INDEX, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT, VOID, WORD, HALFWORD)
}


def promoted(*types: Type) -> Type:
    """The type of arithmetic on these, by C's rules."""
    if types.count(INDEX) == len(types):
        return INDEX
    widest = next((type for type in (FLOAT, UINT64, INT64, UINT32, WORD) if type in types), INT32)
    return UINT32 if widest == WORD else widest
