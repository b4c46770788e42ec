"""From vectors to points: `TEmbedding`, and the recipes that turn its arguments into a plan."""

from jtemb.embedding.jobs import fit
from jtemb.embedding.sweeping import differ_in_leaves, sweep

__all__ = ["differ_in_leaves", "fit", "sweep"]
