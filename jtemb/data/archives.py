"""Readers of the original MNIST, CIFAR-10 and STL-10 archives. Each keeps the original order."""

import gzip
import tarfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

Arrays = dict[str, np.ndarray]


def _members(archive: Path, wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(archive, "r:gz") as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if wanted(name) and (stream := tar.extractfile(member)):
                yield name, stream.read()


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def read_mnist(files: Mapping[str, Path]) -> Arrays:
    arrays = {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        arrays[f"{split}_images"] = _read_idx(files[f"{prefix}-images-idx3-ubyte.gz"])
        arrays[f"{split}_labels"] = _read_idx(files[f"{prefix}-labels-idx1-ubyte.gz"])
    return arrays


def read_cifar10(files: Mapping[str, Path]) -> Arrays:
    batches = dict(_members(files["cifar-10-binary.tar.gz"], lambda name: name.endswith(".bin")))
    arrays = {}
    for split, prefix in (("train", "data_batch"), ("test", "test_batch")):
        content = b"".join(batches[name] for name in sorted(batches) if name.startswith(prefix))
        records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        arrays[f"{split}_labels"] = records[:, 0]
        arrays[f"{split}_images"] = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return arrays


def read_stl10(files: Mapping[str, Path]) -> Arrays:
    arrays = {}
    for name, content in _members(
        files["stl10_binary.tar.gz"], lambda name: name.endswith((".bin", "fold_indices.txt"))
    ):
        split = name.partition("_")[0]
        values = np.frombuffer(content, np.uint8)
        if name.endswith("_X.bin"):  # stored column by column
            arrays[f"{split}_images"] = values.reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)
        elif name.endswith("_y.bin"):  # counted from 1
            arrays[f"{split}_labels"] = values - 1
        else:
            arrays["folds"] = np.loadtxt(content.decode().splitlines(), dtype=np.int64, ndmin=2)
    return arrays
