"""How a caller watches and steers long work. Nothing below `console` prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


@dataclass(frozen=True)
class Hooks:
    """What the caller of a fit may see and steer.

    `resume` is given the fresh state, and returns the state to start from. `on_epoch` is given
    the state after each epoch. `should_stop` is asked after each minibatch.
    """

    progress: Progress = silent
    resume: Callable[[Any], Any] = lambda state: state
    on_epoch: Callable[[Any], None] = lambda state: None
    should_stop: Callable[[], bool] | None = None
