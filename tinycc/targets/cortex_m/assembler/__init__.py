"""Thumb-2 routines written with named registers, then scheduled for a core and given real ones."""

from tinycc.targets.cortex_m.assembler.assembler import Assembler
from tinycc.targets.cortex_m.assembler.function import Function
from tinycc.targets.cortex_m.assembler.pipeline import Core

__all__ = ["Assembler", "Core", "Function"]
