"""When to stop early: at a time limit, or at Ctrl-C."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jtemb.run.callbacks import Progress


class OutOfTime(Exception):
    """Abandons a stage that the model can do without."""


class Budget:
    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds
        self._started = time.monotonic()
        self.interrupted = False
        self.cut_short = False

    def spent(self) -> bool:
        """Whether to stop. Callers that hear yes leave work out, which `cut_short` remembers."""
        late = self.seconds is not None and time.monotonic() - self._started > self.seconds
        self.cut_short = late or self.interrupted
        return self.cut_short

    def guard(self, progress: Progress) -> Progress:
        """`progress`, made to raise `OutOfTime` once the budget is spent."""

        def guarded(stage: str, done: int, total: int) -> None:
            progress(stage, done, total)
            if done < total and self.spent():
                raise OutOfTime

        return guarded

    @contextmanager
    def catching_interrupt(self) -> Iterator[None]:
        """Make the first Ctrl-C spend the budget. A second one quits."""

        def handle(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)
            print("\nFinishing with the best model so far. Ctrl-C again quits.", file=sys.stderr)

        previous = signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
