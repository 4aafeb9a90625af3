"""Instruction sets, and the chips and boards that have them."""
