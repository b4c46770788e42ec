"""From vectors to points: `TEmbedding`, and the recipes that turn its arguments into a plan."""

from jtemb.embedding.jobs import fit

__all__ = ["fit"]
