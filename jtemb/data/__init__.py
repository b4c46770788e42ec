"""The named data sets, and the user's own files."""

from jtemb.data.named import Dataset, load_dataset

__all__ = ["Dataset", "load_dataset"]
