"""Text that changes: redrawn in place on a terminal."""

from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text


class Screen:
    def __init__(self, *, redraw: bool = True) -> None:
        self._console = Console()
        self._display = Live(console=self._console, auto_refresh=False, transient=True)
        self.live = redraw and self._console.file.isatty() and not self._console.is_dumb_terminal
        """False in a pipe, where nothing can be redrawn."""

    def __enter__(self) -> Self:
        if self.live:
            self._display.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._display.stop()

    def show(self, text: str) -> None:
        """Replace what was shown before. It is erased at the end."""
        self._display.update(Text(text), refresh=True)

    def say(self, text: str) -> None:
        """Add lines that stay."""
        print(text, flush=True)
