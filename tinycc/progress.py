"""How long steps tell their caller how far they are."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]
"""Is told the step that is under way, how much of it is done, and how much there is."""


def quietly(step: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def tracked(items: Sequence[Item], step: str, progress: Progress) -> Iterator[Item]:
    for done, item in enumerate(items):
        progress(step, done, len(items))
        yield item
    progress(step, len(items), len(items))
