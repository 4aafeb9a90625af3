"""Descriptions of a compiled model, for people and for scripts."""
