import gzip
import hashlib
import io
import struct
import tarfile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from jtemb.data import load_dataset


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("requests.Session.send", refuse)


@pytest.fixture
def trusting(monkeypatch, tmp_path):
    """Make tfds expect the checksums of the small archives, under their real addresses."""

    def trust(name):
        infos = {}
        for url, info in tfds.builder_cls(name).url_infos.items():
            content = (tmp_path / info.filename).read_bytes()
            infos[url] = type(info)(
                len(content), hashlib.sha256(content).hexdigest(), info.filename
            )
        monkeypatch.setattr(tfds, "builder_cls", lambda _: SimpleNamespace(url_infos=infos))
        return load_dataset(name, tmp_path)

    return trust


def test_mnist_archives(tmp_path, rng, trusting):
    images = rng.integers(256, size=(5, 28, 28), dtype=np.uint8)
    for prefix, rows in (("train", slice(3)), ("t10k", slice(3, 5))):
        n = len(images[rows])
        pixels = struct.pack(">4I", 2051, n, 28, 28) + images[rows].tobytes()
        labels = struct.pack(">2I", 2049, n) + bytes([5, 0, 4, 7, 2][rows])
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        (tmp_path / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    data = trusting("mnist")
    np.testing.assert_array_equal(data.train_images[..., 0], images[:3])
    assert data.test_labels.tolist() == [7, 2]


def test_cifar10_archive_keeps_the_order_of_its_batches(tmp_path, rng, trusting):
    images = rng.integers(256, size=(6, 32, 32, 3), dtype=np.uint8)
    names = {4: "data_batch_5", 5: "test_batch"} | {n: f"data_batch_{n + 1}" for n in range(4)}
    members = {
        f"cifar-10-batches-bin/{name}.bin": bytes([n]) + images[n].transpose(2, 0, 1).tobytes()
        for n, name in names.items()
    }
    write_tar(tmp_path / "cifar-10-binary.tar.gz", members)
    data = trusting("cifar10")
    np.testing.assert_array_equal(data.train_images, images[:5])
    assert data.train_labels.tolist() == [0, 1, 2, 3, 4] and data.test_labels.tolist() == [5]


def test_stl10_archive_with_folds_and_unlabelled_images(tmp_path, rng, trusting):
    images = rng.integers(256, size=(3, 2, 96, 96, 3), dtype=np.uint8)
    members = {
        "train_y.bin": b"\x01\x0a",
        "test_y.bin": b"\x02\x03",
        "fold_indices.txt": b"0 1 \n1 0 \n",
    }
    for split, part in zip(("train", "test", "unlabeled"), images, strict=True):
        members[f"{split}_X.bin"] = b"".join(image.tobytes(order="F") for image in part)
    write_tar(
        tmp_path / "stl10_binary.tar.gz", {f"stl10_binary/{n}": c for n, c in members.items()}
    )
    data = trusting("stl10")
    np.testing.assert_array_equal(
        [data.train_images, data.test_images, data.unlabeled_images], images
    )
    assert data.train_labels.tolist() == [0, 9] and data.folds.tolist() == [[0, 1], [1, 0]]


def test_an_npz_file_comes_first_and_must_be_complete(tmp_path):
    arrays = {"train_images": np.zeros((2, 4, 4)), "train_labels": [1, 2], "test_labels": [3]}
    np.savez(tmp_path / "mnist.npz", **arrays)
    with pytest.raises(ValueError, match="lacks test_images"):
        load_dataset("mnist", tmp_path)
    np.savez(tmp_path / "mnist.npz", **arrays, test_images=np.zeros((1, 4, 4)))
    assert load_dataset("mnist", tmp_path).train_images.shape == (2, 4, 4, 1)


def test_without_a_network_the_error_says_which_file_goes_where(tmp_path):
    with pytest.raises(OSError, match=r"https://\S+ as ") as error:
        load_dataset("cifar10", tmp_path)
    assert str(tmp_path / "cifar-10-binary.tar.gz") in str(error.value)


def test_a_damaged_archive_is_refused(tmp_path):
    (tmp_path / "cifar-10-binary.tar.gz").write_bytes(b"half a download")
    with pytest.raises(OSError, match="Checksum"):
        load_dataset("cifar10", tmp_path)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="'mnist', 'cifar10'"):
        load_dataset("imagenet")


def test_a_file_like_medmnists_a_plain_one_and_a_folder(tmp_path, rng):
    images, labels = rng.integers(256, size=(30, 6, 6), dtype=np.uint8), np.arange(30) % 3 * 5
    parts = {"train": slice(20), "val": slice(20, 24), "test": slice(24, None)}
    arrays = {f"{name}_images": images[rows] for name, rows in parts.items()}
    np.savez(tmp_path / "a.npz", **arrays, **{f"{x}_labels": labels[parts[x], None] for x in parts})
    data = load_dataset(tmp_path / "a.npz")
    assert (data.name, data.class_names) == ("a", ("0", "5", "10"))
    np.testing.assert_array_equal(data.test_images[..., 0], images[24:])
    np.testing.assert_array_equal(data.train_labels * 5, labels[:20])
    assert load_dataset("a", tmp_path, side=3).train_images.shape == (20, 3, 3, 1)

    np.savez(tmp_path / "b.npz", images=images, labels=labels)
    for number, image in enumerate(images):
        (tmp_path / "c" / str(labels[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"c/{labels[number]}/{number}.png")
    Image.fromarray(images[0]).save(tmp_path / "c/loose.png")
    for data in map(load_dataset, (str(tmp_path / "b.npz"), str(tmp_path / "c"))):
        assert np.bincount(data.test_labels).tolist() == [2] * 3 and len(data.train_labels) == 24
        for image, label in zip(data.test_images, data.test_labels, strict=True):
            assert labels[(images == image[..., 0]).all(axis=(1, 2))].tolist() == [5 * label]
    assert len(data.unlabeled_images) == 1


def test_a_prepared_tfds_set_is_read_without_tensorflow(tmp_path, rng):
    images = rng.integers(256, size=(10, 5, 5, 3), dtype=np.uint8)

    class Shapes(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "shapes", tfds.core.Version("1.0.0")

        def _info(self):
            kinds = {
                "image": tfds.features.Image(shape=(5, 5, 3)),
                "label": tfds.features.ClassLabel(names=["round", "square"]),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(kinds))

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples(range(7)),
                "test": self._generate_examples([7, 8, 9]),
            }

        def _generate_examples(self, rows):
            for row in rows:
                Image.fromarray(images[row]).save(encoded := io.BytesIO(), "PNG")
                yield row, {"image": encoded.getvalue(), "label": row % 2}

    with mock.patch("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True):
        builder = Shapes(data_dir=tmp_path, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    data = load_dataset("shapes", tmp_path)
    assert data.class_names == ("round", "square") and len(data.train_labels) == 7
    rows = [(images == image).all(axis=(1, 2, 3)).argmax() for image in data.test_images]
    assert sorted(rows) == [7, 8, 9] and data.test_labels.tolist() == [row % 2 for row in rows]


def test_an_unprepared_set_names_the_extra_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("jtemb.data.prepared.find_spec", lambda name: name != "tensorflow")
    with pytest.raises(OSError, match=r"^fashion_mnist is not prepared.*jtemb\[tfds\]'$"):
        load_dataset("fashion_mnist", tmp_path)
