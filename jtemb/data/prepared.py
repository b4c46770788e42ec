"""Any image classification set of tensorflow-datasets.

TensorFlow prepares it, once, in a process of its own: that of `preparing.py`.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from jtemb.reading.images import resize, with_channels, working_shape
from jtemb.run import memory
from jtemb.run.callbacks import note

Part = tuple[np.ndarray, np.ndarray]
_SAMPLED_SHAPES = 64


def versions(name: str, root: Path) -> list[Path]:
    """The folders of the set's prepared versions, oldest first."""
    return sorted(
        (info.parent for info in (root / name).glob("**/dataset_info.json")),
        key=lambda folder: [part.zfill(8) for part in folder.name.split(".")],
    )


def is_tfds_name(name: str, root: Path) -> bool:
    """Asked for a name that it does not know, tfds would search a cloud index."""
    import tensorflow_datasets as tfds

    known = tfds.list_builders(with_community_datasets=False)
    return name.partition("/")[0] in known or bool(versions(name, root))


def _prepare(name: str, root: Path) -> None:
    if not find_spec("tensorflow"):
        raise OSError(f"{name} is not prepared yet, which needs: pip install 'jtemb[tfds]'")
    note(f"Downloading and preparing {name} in {root}. This is done once.")
    # TensorFlow would take all of a GPU's memory, and keep it.
    no_gpu = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "-1")
    environment = os.environ | no_gpu | {"JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}
    command = [sys.executable, "-P", str(Path(__file__).with_name("preparing.py")), name, str(root)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        cause = done.stdout.strip() or f"it ended with status {done.returncode}"
        raise OSError(f"tensorflow-datasets could not prepare {name}: {cause}")


def _builder(name: str, root: Path) -> Any:
    import tensorflow_datasets as tfds

    if not find_spec("array_record"):
        raise OSError(
            f"Reading {name} needs array_record, which tensorflow-datasets installs only on "
            "Linux. Give its images as a folder or an .npz file instead."
        )
    folders = versions(name, root)
    if len(variants := sorted({str(one.parent.relative_to(root)) for one in folders})) > 1:
        raise ValueError(f"{root} holds several variants. Name one of {', '.join(variants)}.")
    if not folders:
        _prepare(name, root)
        folders = versions(name, root)
    builder = tfds.builder_from_directory(folders[-1])
    if builder.info.file_format not in tfds.core.FileFormat.with_random_access():
        raise OSError(f"{folders[-1]} holds TFRecords, which need TensorFlow. Move it, and retry.")
    return builder


def read_prepared(name: str, root: Path, side: int | None) -> tuple[list[Part], list[str]]:
    """The training part and, if the set has a labelled one, a test part; and the class names."""
    import tensorflow_datasets as tfds

    builder = _builder(name, root)
    features, splits = builder.info.features, builder.info.splits
    image, label = builder.info.supervised_keys or ("image", "label")
    kinds = [features[key] if key in features else None for key in (image, label)]  # noqa: SIM401
    if not all(map(isinstance, kinds, (tfds.features.Image, tfds.features.ClassLabel))):
        raise ValueError(f"{name} has no image and class, but {', '.join(features)}.")
    train = builder.as_data_source("train" if "train" in splits else next(iter(splits)))
    step = max(1, len(train) // _SAMPLED_SHAPES)
    shapes = [train[row][image].shape for row in range(0, len(train), step)]
    native = side is None and None not in features[image].shape
    shape = shapes[0][:2] if native else working_shape([one[:2] for one in shapes], side)
    channels = max(one[2] for one in shapes)

    def read(source: Any) -> Part:
        size = 2 * len(source) * shape[0] * shape[1] * channels
        memory.require(size, memory.host_bytes(), f"Reading {name}", "the side")
        rows = [(with_channels(resize(x[image], shape), channels), x[label]) for x in source]
        return np.stack([row[0] for row in rows]), np.array([row[1] for row in rows])

    # Some sets withhold their test labels, as -1.
    others = (builder.as_data_source(part) for part in ("test", "validation") if part in splits)
    test = next((part for part in others if "train" in splits and part[0][label] >= 0), None)
    return [read(part) for part in (train, test) if part is not None], features[label].names
