import numpy as np
import pytest
from PIL import Image

from tests.command.conftest import command  # noqa: F401

SMALL = {"atoms": 16, "patch_size": 4, "contrast": False, "pool_grid": 2}


def make_blobs(n, gap, seed):
    y = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, 8)) + gap * np.eye(8)[y], y


def write_images(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / str(label) / f"{number:03}.png")
    return root


@pytest.fixture(scope="session")
def three_digits(digits):
    return 15 * digits[0][digits[1] < 3], digits[1][digits[1] < 3]
