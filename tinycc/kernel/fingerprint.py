"""Tells whether two routines give the same code."""

import hashlib
from weakref import WeakKeyDictionary

from tinycc.kernel.statements import Assembly, Function
from tinycc.kernel.to_c import CWriter

# Fitting a budget emits several programs, which share most of their kernels.
_fingerprints: WeakKeyDictionary[Function | Assembly, str] = WeakKeyDictionary()


def fingerprint(routine: Function | Assembly) -> str:
    """It is the same for routines that give the same code, whatever their names and comments."""
    if routine not in _fingerprints:
        writer = CWriter("", lambda other: "self" if other is routine else fingerprint(other))
        if isinstance(routine, Assembly):
            lines = [*routine.directives("self"), *routine.lines("self")]
        else:
            lines = list(writer.body(routine))
        _fingerprints[routine] = hashlib.sha256("\n".join([writer.prototype(routine), *lines]).encode()).hexdigest()
    return _fingerprints[routine]
