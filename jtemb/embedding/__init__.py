"""From vectors to points: `TEmbedding`, and the recipes that turn its arguments into a method."""

from jtemb.embedding.planning import fit

__all__ = ["fit"]
