import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jtemb
from tests.command.conftest import command  # noqa: F401

SMALL = {"atoms": 16, "patch_size": 4, "contrast": False, "pool_grid": 2}


def make_blobs(n, gap, seed):
    y = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, 8)) + gap * np.eye(8)[y], y


def added(model, *data, **flags):
    summary = jtemb.add(model, *data, **flags)[-1].report_["last_add"]
    return summary["added"], summary["relabelled"], summary["already_stored"]


def customers(seed, n=150):
    rng = np.random.default_rng(seed)
    plan, region = rng.choice(["basic", "plus", "max"], n), rng.choice(list("NESW"), n)
    left = np.where(rng.random(n) < np.where(plan == "basic", 0.7, 0.3), "yes", "no")
    return pd.DataFrame(
        {"plan": plan, "region": region, "years": rng.integers(10, size=n), "left": left}
    )


def blob_table(n, seed):
    x, y = make_blobs(n, 3, seed)
    return pd.DataFrame(x.round(4), columns=list("abcdefgh")).assign(y=y)


def write_images(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / str(label) / f"{number:03}.png")
    return root


@pytest.fixture(scope="session")
def three_digits(digits):
    return 15 * digits[0][digits[1] < 3], digits[1][digits[1] < 3]
