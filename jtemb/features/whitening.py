"""Pickles of `LayeredFeatures` name `Whitening` by this path."""

from jtemb.core.patches.whitening import Whitening

__all__ = ["Whitening"]
