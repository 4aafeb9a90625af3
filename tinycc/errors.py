"""The errors that tinycc reports to its users."""


class TinyccError(Exception):
    """Something the user can put right. The message names the cause and the way out."""


class ModelError(TinyccError):
    """The model is damaged, or holds something that cannot be compiled correctly."""


class ToolError(TinyccError):
    """A compiler or emulator is missing, failed or ran out of time."""


class BudgetError(TinyccError):
    """No schedule fits the RAM or flash that was given."""
