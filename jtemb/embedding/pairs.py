"""The tiled pass over pairs of `jtemb.core`."""

from jtemb.core.pairs import Tile, centre, summarize_pairs

__all__ = ["Tile", "centre", "summarize_pairs"]
