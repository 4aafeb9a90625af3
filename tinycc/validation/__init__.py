"""Runs generated code and checks it against references."""
