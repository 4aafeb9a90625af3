"""Other runtimes that tinycc's interpreter is held to."""
