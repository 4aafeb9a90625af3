"""From an optimized graph to a folder of C."""
