"""The real builders of tensorflow-datasets, on small archives that a loopback server holds."""

import gzip
import io
import os
import struct
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from tests.data.test_named import write_tar

pytestmark = pytest.mark.slow

# Every Python that a test starts, the one that prepares too, gets its files from the server, and
# expects their checksums. Nothing else of tensorflow-datasets is changed.
SITE = """
import hashlib, os, sys
from pathlib import Path
import requests
from tensorflow_datasets.core.download import checksums

served, send = Path(os.environ["SERVED"]), requests.Session.send
def from_loopback(self, request, **options):
    request.url = os.environ["SERVER"] + request.url.rpartition("/")[2]
    return send(self, request, **options | {"proxies": {}})
requests.Session.send = from_loopback

def small(parse):
    def infos(*arguments):
        found = parse(*arguments)
        for url, info in found.items():
            if (path := served / url.rpartition("/")[2]).is_file():
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                found[url] = type(info)(path.stat().st_size, digest, info.filename)
        return found
    return infos
checksums._parse_url_infos = small(checksums._parse_url_infos)

from tensorflow_datasets.image_classification import mnist
mnist._TRAIN_EXAMPLES = mnist._TEST_EXAMPLES = 40
with (served / "processes").open("a") as log:
    print(os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
"""
LOAD = """
import sys, numpy as np
from jtemb.data import load_dataset
data = load_dataset(sys.argv[1], "data")
assert "tensorflow" not in sys.modules
np.savez("read.npz", x=np.vstack([data.train_images, data.test_images]),
         y=np.append(data.train_labels, data.test_labels), names=data.class_names)
"""
LABELS = np.arange(80) % 4


def pictures(side, channels):
    """Each class has its own brightness, and a dark left edge that shows which way round it is."""
    images = np.random.default_rng(0).integers(20, size=(80, side, side, channels))
    images += 60 + 50 * LABELS[:, None, None, None]
    images[:, :, : side // 4] = 0
    return images.astype(np.uint8)


def idx_files(folder):
    for prefix, rows in (("train", slice(40)), ("t10k", slice(40, None))):
        pixels = struct.pack(">4I", 2051, 40, 28, 28) + pictures(28, 1)[rows].tobytes()
        labels = struct.pack(">2I", 2049, 40) + bytes(LABELS[rows].tolist())
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def cifar100(folder):
    planes = pictures(32, 3).transpose(0, 3, 1, 2).reshape(80, -1)
    records = np.c_[0 * LABELS, LABELS, planes].astype(np.uint8)
    files = {"train.bin": records[:40].tobytes(), "test.bin": records[40:].tobytes()}
    for name, count in (("coarse", 20), ("fine", 100)):
        files[f"{name}_label_names.txt"] = "\n".join(f"{name}{n}" for n in range(count)).encode()
    write_tar(
        folder / "cifar-100-binary.tar.gz", {f"cifar-100-binary/{k}": x for k, x in files.items()}
    )


def svhn(folder):
    for name, rows in (("train", slice(40)), ("test", slice(40, None)), ("extra", slice(2))):
        digits = np.where(LABELS == 0, 10, LABELS)[rows, None]
        savemat(
            folder / f"{name}_32x32.mat",
            {"X": np.moveaxis(pictures(32, 3)[rows], 0, -1), "y": digits},
        )


def eurosat(folder):
    names = ["AnnualCrop", "Forest", "HerbaceousVegetation", "Highway"]
    with zipfile.ZipFile(folder / "EuroSAT.zip", "w") as archive:
        for number, image in enumerate(pictures(64, 3)):
            Image.fromarray(image).save(encoded := io.BytesIO(), "JPEG")
            name = names[LABELS[number]]
            archive.writestr(f"2750/{name}/{name}_{number}.jpg", encoded.getvalue())


@pytest.fixture
def python(tmp_path):
    (served := tmp_path / "served").mkdir()
    (served / "sitecustomize.py").write_text(SITE, encoding="utf-8")
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = os.environ | {
            "SERVED": str(served),
            "SERVER": f"http://127.0.0.1:{server.server_port}/",
            "PYTHONPATH": os.pathsep.join(map(str, [served, Path(__file__).parents[2]])),
            "CUDA_VISIBLE_DEVICES": "0",
        }
        options = {"env": variables, "cwd": tmp_path, "capture_output": True, "text": True}
        yield lambda *arguments: subprocess.run([sys.executable, *arguments], **options)
        server.shutdown()


needs_tensorflow = pytest.mark.skipif(not find_spec("tensorflow"), reason="needs jtemb[tfds]")


@needs_tensorflow
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("fashion_mnist", idx_files),
        ("cifar100", cifar100),
        ("svhn_cropped", svhn),
        ("eurosat", eurosat),
    ],
)
def test_a_set_is_prepared_in_a_child_that_sees_no_gpu(name, write, python, tmp_path):
    write(tmp_path / "served")
    done = python("-c", LOAD, name)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "served/processes").read_text(encoding="utf-8").split() == ["0", "-1"]
    read = np.load(tmp_path / "read.npz")
    assert len(read["y"]) == 80 and read["x"][:, :, 1].mean() < 5 and len(read["names"]) >= 10
    np.testing.assert_allclose(read["x"][:, :, -4:].mean((1, 2, 3)), 70 + 50 * read["y"], atol=4)


@needs_tensorflow
def test_a_failed_download_is_one_line(python):
    done = python("-m", "experiments.run", "--dataset", "cifar100", "--data-dir", "data")
    assert done.stderr.splitlines()[-1].startswith("run: tensorflow-datasets could not prepare")


def test_the_main_job_downloads_its_data(python, tmp_path):
    idx_files(tmp_path / "served")
    makefile = (Path(__file__).parents[2] / "Makefile").read_text(encoding="utf-8")
    (job,) = (x.split()[1:-1] for x in makefile.splitlines() if "experiments.mnist" in x)
    done = python(*job, "--atoms", "8", "--patches", "500", "--data-dir", "data")
    assert '"accuracy": 100.0' in done.stdout, done.stderr
    assert list(tmp_path.glob("output/full/mnist/P-mcml-100,*data=*.json"))
