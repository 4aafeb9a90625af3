"""Writes a scheduled program as C files and build files."""
