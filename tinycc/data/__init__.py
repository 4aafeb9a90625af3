"""Reads users' samples and labels, and fits them to a model's ports."""
