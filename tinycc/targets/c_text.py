"""Lines and blocks of C."""

from collections.abc import Iterable
from textwrap import indent

Text = str | Iterable[str]


def lines(*parts: Text) -> str:
    """The parts that are not empty, one below another."""
    flat = (line for part in parts for line in ([part] if isinstance(part, str) else part))
    return "\n".join(filter(None, flat))


def block(head: str, *body: Text) -> str:
    return f"{head} {{\n{indent(lines(*body), '    ')}\n}}".lstrip()
