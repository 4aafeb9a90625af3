"""Shows long steps on the standard error stream: as a bar on a terminal, and as a line each in a log."""

from types import TracebackType


class ProgressDisplay:
    def __init__(self) -> None:
        self._step: str | None = None

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __call__(self, step: str, done: int, total: int) -> None:
        if self._step is None:
            self._start()
        if step != self._step:
            self._step = step
            self._bar.reset(self._task, description=step, total=total)
            if not self._bar.console.is_terminal:
                self._bar.console.print(f"{step}...", soft_wrap=True)
        self._bar.update(self._task, completed=done)

    def _start(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True, markup=False, highlight=False)
        self._bar = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("")
        self._bar.start()

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._step is not None and self._bar.console.is_terminal:
            self._bar.stop()
