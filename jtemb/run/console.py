"""Progress on standard error: bars on a terminal, and lines in a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import jax
from tqdm import tqdm

from jtemb.run.callbacks import Progress, note, silent
from jtemb.run.devices import describe_devices

_QUIET_SECONDS, _FIRST_LINE_SECONDS, _LINE_SECONDS = 3, 10, 30
_LINE = "{desc}: {percentage:.0f}%, {n_fmt}/{total_fmt}, {remaining} left"
_FORMAT = (
    "{desc}: {percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt}, {elapsed} spent, {remaining} left"
)


def _can_redraw() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or bool(sys.stderr and sys.stderr.isatty())


class _Lines:
    """In place of a bar, for a log file: a line now and then."""

    def __init__(self, *, desc: str, initial: int, total: int, **_: object) -> None:
        self.desc, self.initial, self.n, self.total = desc, initial, initial, total
        self.due = monotonic() + _FIRST_LINE_SECONDS
        self.timed_from: float | None = None

    def update(self, n_more: int) -> None:
        self.n, now = self.n + n_more, monotonic()
        if self.timed_from is None:
            # The first step may wait for a compiler, and tells nothing of the others' pace.
            if n_more:
                self.timed_from, self.initial = now, self.n
        elif now >= self.due and self.initial < self.n < self.total:
            self.due, spent = now + _LINE_SECONDS, now - self.timed_from
            options = {"prefix": self.desc, "initial": self.initial, "bar_format": _LINE}
            note(tqdm.format_meter(self.n, self.total, spent, **options))

    def close(self) -> None:
        """A log keeps its lines."""


@contextmanager
def progress_bars(enabled: bool = True, instead: Progress | None = None) -> Iterator[Progress]:
    """Yield a callback that draws a bar, with the device and the time left, for each long stage.

    A caller's own callback, given as `instead`, is yielded as it is.
    """
    if instead or not enabled:
        yield instead or silent
        return
    bars: dict[str, Any] = {}

    def close() -> None:
        while bars:
            bars.popitem()[1].close()

    def report(stage: str, done: int, total: int) -> None:
        if jax.process_index() != 0:
            return
        if stage not in bars or done < bars[stage].n:
            close()
            bars[stage] = (tqdm if _can_redraw() else _Lines)(
                desc=f"{stage} on {describe_devices()}",
                initial=done,
                total=total,
                delay=_QUIET_SECONDS,
                mininterval=1,
                bar_format=_FORMAT,
            )
        bars[stage].update(done - bars[stage].n)
        if done == total:
            close()

    try:
        yield report
    finally:
        close()
