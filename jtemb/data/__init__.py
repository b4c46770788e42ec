"""Named data sets, and splits."""

from jtemb.data.datasets import load_dataset
from jtemb.data.named import Dataset, default_data_dir
from jtemb.data.splits import split_by_class

__all__ = ["Dataset", "default_data_dir", "load_dataset", "split_by_class"]
