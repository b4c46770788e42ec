"""How a caller watches and steers long work."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def printable(text: str) -> str:
    """One line, without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def note(*messages: str) -> None:
    """Tell the user what was done with their data, on standard error."""
    for message in messages:
        print(printable(message), file=sys.stderr)


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


@dataclass(frozen=True)
class Hooks:
    """What the caller of a fit may see and steer.

    `resume` is given the fresh state, and returns the state to start from. `on_epoch` is given
    the state after each epoch. `should_stop` is asked after each chunk of steps.
    """

    progress: Progress = silent
    resume: Callable[[Any], Any] = lambda state: state
    on_epoch: Callable[[Any], None] = lambda state: None
    should_stop: Callable[[], bool] | None = None

    def stopped(self) -> bool:
        return self.should_stop is not None and self.should_stop()
