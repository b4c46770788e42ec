"""How well `jtemb.fit` finds planted copies: those that it keeps in one fold, and `audit`'s.

Cells are images-NAME and table-NAME. A fifth of up to 1,000 items get a copy, saved again in one of
several ways. cars.npz and NAME.csv are in --data-dir, as docs/confidence.md says.
"""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

import jtemb
from experiments import tables
from experiments.harness.experiment import Experiment
from experiments.harness.provenance import timed
from experiments.harness.run import Record, Run
from experiments.harness.small_sets import small_set

IMAGES = {"cars": "Cars196 photographs", "cifar10": "CIFAR-10 photographs", "mnist": "MNIST digits"}
TABLES = ("anneal", "ionosphere", "segment", "reg-abalone", "reg-cpu-act")
_ITEMS, _COPIED = 1000, 0.2


def _as_jpeg(image: Image.Image) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=50)
    return Image.open(stream)


def _cropped(image: Image.Image) -> Image.Image:
    return image.crop((image.width // 20, image.height // 20, *image.size))


IMAGE_CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "jpeg": _as_jpeg,
    "smaller": lambda image: image.resize((2 * image.width // 3, 2 * image.height // 3)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "grey": lambda image: image.convert("L").convert(image.mode),
    "mirrored": lambda image: _as_jpeg(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)),
    "turned": lambda image: _as_jpeg(image.transpose(Image.Transpose.ROTATE_90)),
    "half turn": lambda image: image.transpose(Image.Transpose.ROTATE_180),
    "cropped": _cropped,
}


def _rounded(row: pd.Series, table: pd.DataFrame) -> pd.Series:
    """To a hundredth of each column's deviation, or finer."""
    deviations = table.select_dtypes("number").std().replace(0, 1).fillna(1)
    digits = np.ceil(-np.log10(deviations / 100)).astype(int).clip(lower=0)
    return pd.Series({x: round(row[x], digits[x]) if x in digits else row[x] for x in row.index})


def _measured_again(row: pd.Series, table: pd.DataFrame) -> pd.Series:
    """With noise of a hundredth of a deviation, in the columns that hold fractions."""
    numbers = table.select_dtypes("number")
    deviations = numbers.loc[:, (numbers % 1 > 0).any()].std()
    noise = deviations * np.random.default_rng(row.name).normal(size=len(deviations)) / 100
    return pd.Series({x: row[x] + noise[x] if x in noise else row[x] for x in row.index})


def _with_gap(row: pd.Series, table: pd.DataFrame) -> pd.Series:
    return row.mask(np.arange(len(row)) == np.random.default_rng(row.name).integers(len(row)))


ROW_CHANGES: dict[str, Callable[[pd.Series, pd.DataFrame], pd.Series]] = {
    "exact": lambda row, table: row,
    "rounded": _rounded,
    "noisy": _measured_again,
    "a cell emptied": _with_gap,
}


def scores(numbers: np.ndarray, originals: np.ndarray, changes: np.ndarray) -> Record:
    """The copies are the last items. Precision is the planted share of the joined items."""
    n = len(numbers) - len(originals)
    found = numbers[n:] == numbers[originals]
    n_marked = np.sum(np.bincount(numbers)[numbers] > 1)
    return {
        "precision": round(200 * found.sum() / max(1, n_marked), 1),
        "recall": round(100 * found.mean(), 1),
        "recall_by_change": (100 * pd.Series(found).groupby(changes).mean()).round(1).to_dict(),
    }


def _plan(n: int, changes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    originals = np.random.default_rng(0).choice(n, int(_COPIED * n), replace=False)
    return originals, np.resize(changes, len(originals))


def _found(data: object, originals: np.ndarray, changes: np.ndarray, **flags: int) -> Record:
    stored = jtemb.fit(data, **flags)[-1].items_
    each = {"folds": stored["copy"], "audit": stored["duplicate"]}
    return {"items": len(stored["point"])} | {
        job: scores(numbers, originals, changes) for job, numbers in each.items()
    }


def planted_images(images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images with copies after them, the copies' originals, and how each was changed."""
    originals, changes = _plan(len(images), list(IMAGE_CHANGES))
    pictures = [Image.fromarray(images[row].squeeze()) for row in originals]
    copies = [
        IMAGE_CHANGES[x](one).resize(one.size) for x, one in zip(changes, pictures, strict=True)
    ]
    return np.vstack([images, np.array(copies).reshape(-1, *images.shape[1:])]), originals, changes


def planted_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    table = table.drop_duplicates().sample(frac=1, random_state=0)[:_ITEMS].reset_index(drop=True)
    originals, changes = _plan(len(table), list(ROW_CHANGES))
    copies = [
        ROW_CHANGES[x](table.loc[row], table) for x, row in zip(changes, originals, strict=True)
    ]
    return pd.concat([table, pd.DataFrame(copies)], ignore_index=True), originals, changes


def of_images(run: Run, name: str) -> Record:
    images = small_set(run, name)[0] if name == "cars" else run.dataset(name).test_images
    return _found(*planted_images(images[-_ITEMS:]), atoms=16, layers=1)


def of_table(run: Run, name: str) -> Record:
    return _found(*planted_rows(tables.table(run, name)[0]))


def cells(run: Run) -> None:
    works = {f"images-{name}": partial(of_images, run, name) for name in IMAGES}
    works |= {f"table-{name}": partial(of_table, run, name) for name in TABLES}
    for cell in filter(run.wants, works):
        run.record(cell, {"size": run.args.preset}, [timed(works[cell])])


main = Experiment("duplicates", __doc__, cells)

if __name__ == "__main__":
    main()
