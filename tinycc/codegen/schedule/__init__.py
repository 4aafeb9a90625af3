"""Chooses kernels, fuses layers into groups, and plans the memory."""
