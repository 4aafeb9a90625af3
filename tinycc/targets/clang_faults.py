"""Where C must hide a value from clang for Xtensa, by `tinycc_opaque`, which costs other compilers nothing."""

FAR_REACH = 256
"""A window that reaches so far adds constants that can crash it: see `tinycc_shift_left`."""
LONGEST_TABLED_AXIS = 4
"""Along so short an axis, it can merge the bounds tests of a window's taps into a jump table, and then misplaces the
next function's literals."""


def within(position: str, length: int) -> str:
    """The condition that a tap's position is inside an axis."""
    hidden = f"tinycc_opaque({position})" if length <= LONGEST_TABLED_AXIS else f"({position})"
    return f"(unsigned){hidden} < {length}"
