"""Progress bars on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from tqdm import tqdm

from jtemb.run.callbacks import Progress, silent
from jtemb.run.devices import describe_devices

_QUIET_SECONDS = 3
_FORMAT = (
    "{desc}: {percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt}, {elapsed} spent, {remaining} left"
)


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
            bars[stage] = tqdm(
                desc=f"{stage} on {describe_devices()}",
                initial=done,
                total=total,
                delay=_QUIET_SECONDS,
                mininterval=1,
                disable=False if "ipykernel" in sys.modules else None,  # None: unless in a pipe
                bar_format=_FORMAT,
            )
        bars[stage].update(done - bars[stage].n)
        if done == total:
            close()

    try:
        yield report
    finally:
        close()
