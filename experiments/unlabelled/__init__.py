"""Data with no labels, and classes that training never saw."""
