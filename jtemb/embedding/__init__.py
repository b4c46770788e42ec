"""Maps to a few dimensions, the tiled pass over pairs that scores them, and their trainer."""

from typing import Any


def __getattr__(name: str) -> Any:
    # The trainer imports `jtemb.objectives`, which imports this package, so it loads on first use.
    if name == "fit":
        from jtemb.embedding.linear import fit

        return fit
    raise AttributeError(f"module 'jtemb.embedding' has no attribute {name!r}")
