from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from tinycc import TinyccError, arguments

CASES = {
    "FLAG": ([True, 0, np.True_], ["yes", 2, None, [True]]),
    "TEXT": (["a", np.str_("a")], [b"a", Path("a"), 3]),
    "TEXTS": ([[], ("a",), {"a"}, {"a": 1}.keys()], ["a", [1], [b"a"]]),
    "NUMBER": ([1, 0.5, np.float32(1), np.float64(1)], [True, "1", [1]]),
    "COUNT": ([1, np.int64(3)], [0, 1.0, True, "1"]),
    "PATH": (["a", Path("ö"), "\udcff"], [b"a", "a\0", "\ud800", None]),
    "SHAPES": ([{0: (1, 2)}, {np.int64(0): range(2)}, MappingProxyType({"x": np.array([1])})], [[1], {0: [1.5]}]),
    "VALUES": ([{0: 1}, {"x": np.ones((2, 2))}], [[(0, 1)], {0: "a"}, {0: [[1], [1, 2]]}]),
}


@pytest.mark.parametrize("kind", CASES)
def test_numpy_values_pass_and_other_types_get_one_line(kind):
    expected, (good, bad) = getattr(arguments, kind), CASES[kind]
    assert [value for value in good if not expected.accepts(value)] == []
    for value in bad:
        with pytest.raises(TinyccError, match=r"^option takes .*, not .*$"):
            expected.check("option", value)
