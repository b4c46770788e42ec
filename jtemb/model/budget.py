"""When to stop early: at a time limit, or at Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from jtemb.run.callbacks import Hooks, Progress, note

# The share of a time limit by which each stage ends, so that the final fit has its turn.
SEARCHING, FEATURES, MEASURING = 0.25, 0.55, 0.8


class OutOfTime(Exception):
    """Abandons a stage that the model can do without."""


class Budget:
    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds
        self._started = time.monotonic()
        self.interrupted = False
        self.cut_short = False

    def spent(self, share: float = 1.0) -> bool:
        """Whether to stop, for a stage that may last until this `share` of the time is gone.

        Callers that hear yes leave work out, which `cut_short` remembers.
        """
        late = self.seconds is not None and time.monotonic() - self._started > share * self.seconds
        self.cut_short |= late or self.interrupted
        return late or self.interrupted

    def hooks(self, progress: Progress, share: float) -> Hooks:
        return Hooks(progress, should_stop=partial(self.spent, share))

    def guard(self, progress: Progress, share: float) -> Progress:
        """`progress`, made to raise `OutOfTime` once that share is spent."""

        def guarded(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            if done < total and self.spent(share):
                raise OutOfTime

        return guarded

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """Make the first Ctrl-C spend the budget. A second one quits."""

        def handle(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)
            note("", "Finishing with the best model so far. Ctrl-C again quits.")

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
