"""How alike items are: images in any orientation and place, and rows against what chance gives."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy import fft, ndimage
from sklearn.preprocessing import normalize

from jtemb.classify.voting import blocks
from jtemb.run.index import near_others
from jtemb.run.rows import Matrix, Rows, some_rows

_SKETCH, _CELLS_PROBED = 64, 8
_MANY_VALUES, _SAMPLE, _MOST_COLUMNS = 30, 5000, 1000
_FEWEST_TO_JUDGE = 5
_SIDES, _LOW_WAVES = (16, 32), 10
_IMAGES_AT_ONCE, _PAIRS_AT_ONCE = 512, 1024


class Near(NamedTuple):
    """For each item: the distances to its nearest others, in rising order, and their numbers."""

    distances: np.ndarray
    found: np.ndarray


def sketch(values: Matrix | Rows, width: int = _SKETCH) -> np.ndarray:
    """At most `width` numbers an item, whose distances are in proportion to those of `values`."""
    rows = values if isinstance(values, Rows) else Rows.of(values)
    mixing = np.eye(min(width, rows.width))
    if rows.width > width:
        mixing = np.random.default_rng(0).standard_normal((rows.width, width))
    return np.vstack([(block @ mixing).astype(np.float32) for _, block in rows.blocks()])


def _details(images: np.ndarray) -> np.ndarray:
    """Small grey squares of length 1, whose local contrast is even so that no exposure shows."""
    side = int(np.clip(2 * (max(images.shape[1:3]) // 2), *_SIDES))
    grey = images.reshape(*images.shape[:3], -1).mean(axis=3, dtype=np.float32)
    squares = [Image.fromarray(x).resize((side, side), Image.Resampling.BILINEAR) for x in grey]
    grey = ndimage.gaussian_filter(np.array(squares), (0, 0.6, 0.6))
    detail = grey - ndimage.gaussian_filter(grey, (0, 2, 2))
    contrast = np.sqrt(ndimage.gaussian_filter(detail**2, (0, 3, 3)))
    detail /= contrast + 0.3 * contrast.mean(axis=(1, 2), keepdims=True) + 1e-30
    window = np.hanning(side + 2)[1:-1]
    detail *= np.sqrt(np.outer(window, window))
    return np.asarray(detail / (np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 1e-30))


def _spectra(details: np.ndarray) -> np.ndarray:
    """In the four orientations whose waves differ in strength. A half turn only conjugates them."""
    turned = details.swapaxes(1, 2)
    views = np.stack([details, details[:, ::-1], turned, turned[:, ::-1]], axis=1)
    return np.asarray(fft.rfft2(views))


def _strengths(details: np.ndarray) -> np.ndarray:
    """(n, 4, waves, waves) of the long waves, which no shift changes."""
    count = min(_LOW_WAVES, details.shape[1] // 2)
    parts = blocks(len(details), _IMAGES_AT_ONCE)
    waves = np.vstack([abs(_spectra(details[part])[:, :, :count, :count]) for part in parts])
    return np.asarray(np.sqrt(waves / (waves.mean(axis=(0, 1)) ** 0.7 + 1e-30)))


def nearest_images(images: np.ndarray, rows: np.ndarray, k: int) -> Near:
    """Among these rows. Each pair is turned, flipped and shifted to where it matches best.

    Distances reach √2.
    """
    parts = blocks(len(rows), _IMAGES_AT_ONCE)
    details = np.vstack([_details(some_rows(images, rows[part])) for part in parts])
    waves, upright = _strengths(details), fft.rfft2(details)
    # Sorted over the orientations, the strengths are the same in any of them.
    upper = np.triu_indices(waves.shape[2])
    unturned = np.sort(waves[:, :, upper[0], upper[1]], axis=1).reshape(len(waves), -1)
    found = near_others(normalize(unturned - unturned.mean(axis=0)), k, _CELLS_PROBED)[1]

    # An orientation's strengths and its mirror image's tell which one to try for each pair.
    waves, best = waves.reshape(len(waves), 4, -1), np.zeros(found.shape)
    for own in blocks(len(found), _PAIRS_AT_ONCE // k):
        with_mirrors = waves[own][:, [[0, 1], [1, 0], [2, 3], [3, 2]]]
        views = np.einsum("nkmw,nvmw->nkv", waves[found[own], :2], with_mirrors).argmax(axis=2)
        ours = _spectra(details[own])[np.arange(len(views))[:, None], views]
        theirs = upright[found[own]]
        matches = (fft.irfft2(theirs * x).max(axis=(2, 3)) for x in (ours.conj(), ours))
        best[own] = np.maximum(*matches)
    distances = np.sqrt((2 - 2 * best).clip(1e-5))
    return Near(np.sort(distances), np.take_along_axis(found, distances.argsort(), axis=1))


def leading_columns(rows: Matrix, most_rows: int | None = None) -> np.ndarray:
    """As many columns as it takes to tell a row from the others, in a dense array."""
    view = Rows.of(rows).subset(np.arange(rows.shape[0])[:most_rows])
    return np.vstack([block[:, :_MOST_COLUMNS].copy() for _, block in view.blocks()])


def is_fine(columns: np.ndarray) -> np.ndarray:
    """Mark the columns of many values. Unrelated rows often agree in the others."""
    steps = np.diff(np.sort(columns[:: 1 + len(columns) // _SAMPLE], axis=0), axis=0)
    n_values = 1 + np.count_nonzero(steps, axis=0)
    return np.asarray(n_values >= min(_MANY_VALUES, len(columns) / 2 + 1))


def _variables(columns: np.ndarray) -> dict[int, np.ndarray]:
    """Codes for what varies freely, each under the number of its first column.

    A column that adds at most one value to the variable before it is part of that, as a category's
    marks and a date's cycles are. If that has a value for most rows, no column could add many.
    """
    found: dict[int, np.ndarray] = {}
    start, n_values = 0, len(columns)
    for number, column in enumerate(columns.T):
        codes, values = pd.factorize(column, use_na_sentinel=False)
        if n_values <= len(columns) / 2:
            joint, pairs = pd.factorize(found[start] * len(values) + codes)
            if len(pairs) <= n_values + 1:
                found[start], n_values = joint, len(pairs)
                continue
        found[number], start, n_values = codes, number, len(values)
    return found


def chance_of_repeat(distinct: np.ndarray) -> float:
    """How often a new row would equal one of these, if its variables were drawn one by one."""
    n, variables = len(distinct), _variables(distinct)
    if len(variables) == 1 or n < _FEWEST_TO_JUDGE:
        return 1.0
    sizes = (np.bincount(codes) for codes in variables.values())
    return float(n * np.prod([(size * (size - 1)).sum() / (n * (n - 1)) for size in sizes]))


def chances_of_nearness(distinct: np.ndarray, rows: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """How often chance would put another row within `reach` of these `rows`, in every column."""
    n, fine = len(distinct), is_fine(distinct)
    chances = np.full(len(rows), float(n))
    for number, codes in _variables(distinct).items():
        counts = np.bincount(codes)[codes[rows]]
        if fine[number]:
            ordered, own = np.sort(distinct[:, number]), distinct[rows, number]
            counts = ordered.searchsorted(own + reach, "right") - ordered.searchsorted(own - reach)
        chances *= (counts - 1) / n
    return chances
