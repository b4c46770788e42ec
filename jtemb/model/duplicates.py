"""Items that must share a fold: a user's groups, near-duplicates, and stretches of a log."""

import numpy as np
import pandas as pd
from scipy import fft, ndimage, sparse
from scipy.sparse.csgraph import connected_components
from sklearn.preprocessing import normalize

from jtemb.classify.voting import distinct_rows
from jtemb.reading.items import group_numbers
from jtemb.run.neighbors import nearest_others
from jtemb.run.rows import Matrix, Rows

_MOST_COPIES = 30
_SKETCH = 64
_FEWEST_COLUMNS, _MANY_COLUMNS = 4, 8
_MANY_VALUES, _SAMPLE = 30, 5000
_SMALLEST_ALIGNED, _ALIGNED_SIDE, _LOW_WAVES = 16, 32, 10
_LEAST_AUTOCORRELATION = 0.8


def joined_groups(*groupings: np.ndarray | None) -> np.ndarray:
    """Numbers that two items share if a chain of these groupings' groups leads between them."""
    numbers = [group_numbers(one) for one in groupings if one is not None]
    n = len(numbers[0])
    firsts = [np.unique(one, True, True) for one in numbers]
    ends = np.hstack([[np.arange(n), first[kinds]] for _, first, kinds in firsts])
    links = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (n, n))
    return np.asarray(connected_components(links, directed=False)[1])


def _fine_columns(rows: np.ndarray) -> np.ndarray:
    """The standardised columns of many values. Unrelated rows often agree in the others."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(rows[:_SAMPLE], axis=0), axis=0), axis=0)
    fine = rows[:, n_values >= min(_MANY_VALUES, len(rows) / 2 + 1)]
    return np.asarray((fine - fine.mean(axis=0)) / fine.std(axis=0))


def _sketch(values: np.ndarray) -> np.ndarray:
    """At most 64 numbers an item, whose distances are about those of the `values`."""
    rows = Rows.of(values)
    if rows.width <= _SKETCH:
        return rows.read().reshape(len(rows), -1)
    mixing = np.random.default_rng(0).standard_normal((rows.width, _SKETCH), np.float32)
    return np.vstack([block @ mixing for _, block in rows.blocks()])


def _spectra(images: np.ndarray) -> np.ndarray:
    """Of small grey images whose local contrast is even, so that the exposure does not show."""
    step = max(1, min(images.shape[1:3]) // _ALIGNED_SIDE)
    grey = images.reshape(*images.shape[:3], -1).mean(axis=3, dtype=np.float32)
    grey = ndimage.gaussian_filter(grey, (0, 0.6 * step, 0.6 * step))[:, ::step, ::step]
    detail = grey - ndimage.gaussian_filter(grey, (0, 2, 2))
    contrast = np.sqrt(ndimage.gaussian_filter(detail**2, (0, 3, 3)))
    detail /= contrast + 0.3 * contrast.mean(axis=(1, 2), keepdims=True) + 1e-30
    detail *= np.sqrt(np.outer(*(np.hanning(side + 2)[1:-1] for side in detail.shape[1:])))
    return np.asarray(
        fft.rfft2(detail / (np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 1e-30))
    )


def _aligned_neighbors(
    images: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """`nearest_others`, with each pair of images shifted to where they match best."""
    spectra = np.vstack(
        [_spectra(images[part]) for part in np.array_split(rows, 1 + len(rows) // 512)]
    )
    # No shift changes the waves' strengths, so those find the candidates.
    waves = abs(spectra[:, np.r_[-_LOW_WAVES : _LOW_WAVES + 1], :_LOW_WAVES]).reshape(len(rows), -1)
    waves = np.sqrt(waves / (waves.mean(axis=0) ** 0.7 + 1e-30))
    found = nearest_others(normalize(waves - waves.mean(axis=0)), k)[1]
    best = [
        fft.irfft2(own.conj() * spectra[near]).max(axis=(1, 2))
        for own, near in zip(spectra, found, strict=True)
    ]
    distances = np.sqrt((2 - 2 * np.array(best)).clip(1e-5))
    return np.sort(distances), np.take_along_axis(found, distances.argsort(), axis=1)


def _repeats_by_nature(rows: np.ndarray) -> bool:
    """Whether the columns take so few values that new rows will repeat the old ones too."""
    n_values = pd.DataFrame(rows[:, :1000]).nunique()
    coarse = n_values.max() <= len(rows) / 3
    return bool(coarse and np.log(n_values).sum() <= np.log(100 * len(rows)))


def _joined_by_gaps(
    kinds: np.ndarray,
    distances: np.ndarray,
    found: np.ndarray,
    gap: float,
    usual: float,
    labels: np.ndarray,
) -> np.ndarray:
    """Join items if each is far nearer the other than the rest.

    A tight group that holds most of a class is that class, and only closer items are joined.
    """
    before_gap = (distances[:, :-1] < gap * distances[:, 1:]) & (distances[:, :-1] < gap * usual)
    classes, groups, counts = pd.Series(labels), kinds, np.arange(1, found.shape[1])
    last_gap, shape = (before_gap * counts).max(axis=1), (len(found), len(found))
    for n_near in (np.minimum(before_gap.argmax(axis=1) + 1, last_gap), last_gap):
        rows, ranks = np.nonzero(counts <= n_near[:, None])
        links = sparse.csr_array((np.ones(len(rows)), (rows, found[rows, ranks])), shape)
        wider = connected_components(links.multiply(links.T), directed=False)[1][kinds]
        sizes = classes.groupby([wider, classes]).transform("size")
        is_class = (sizes > classes.map(classes.value_counts()) / 2).groupby(wider).transform("any")
        groups = np.where(is_class, groups, groups.max() + 1 + wider)
    return np.asarray(np.unique(groups, return_inverse=True)[1])


def near_duplicates(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each image or row, which its copies and near-duplicates share."""
    if values.ndim == 2 and _repeats_by_nature(values):
        return np.arange(len(values))
    fine = values if values.ndim > 2 else _fine_columns(values)
    if fine[0].size < _FEWEST_COLUMNS:
        return distinct_rows(values)[1]
    first, kinds = distinct_rows(sketch := _sketch(fine))
    if len(first) < 4:
        return kinds
    k = min(_MOST_COPIES + 1, len(first) - 1)
    if values.ndim > 2 and min(values.shape[1:3]) >= _SMALLEST_ALIGNED:
        return _joined_by_gaps(kinds, *_aligned_neighbors(values, first, k), 0.75, 2**0.5, labels)
    distances, found = nearest_others(sketch[first], k)
    # In few dimensions, chance alone leaves wide gaps between the nearest neighbours.
    gap = 0.5 if sketch.shape[1] >= _MANY_COLUMNS else 0.1
    usual = np.sqrt(2 * sketch.var(axis=0).sum())
    return _joined_by_gaps(kinds, distances, found, gap, usual, labels)


def stretches(rows: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """If each row is like the one before, as in a log, a number for each stretch of rows.

    A stretch is a run of one class, and at most a tenth of the class.
    """
    classes = pd.Series(targets if targets.dtype.kind != "f" else np.zeros(len(rows)))
    fine, runs = pd.DataFrame(_fine_columns(rows[:, :1000])), (classes != classes.shift()).cumsum()
    steps, around = fine.groupby(runs).diff(), fine - fine.groupby(classes).transform("mean")
    alike = 1 - (steps**2).mean() / (2 * (around**2).mean() + 1e-30)
    if len(alike) < 2 or not alike.median() > _LEAST_AUTOCORRELATION:
        return None
    longest = np.maximum(classes.map(classes.value_counts()) // 10, 1)
    return np.asarray(runs.groupby([runs, runs.groupby(runs).cumcount() // longest]).ngroup())


def kept_together(values: Matrix, targets: np.ndarray) -> dict[str, np.ndarray]:
    """The stored columns `copy` and, for a log, `stretch`."""
    values = _sketch(values) if sparse.issparse(values) else np.asarray(values)
    if values.dtype == np.float16:
        values = values.astype(np.float32)
    copies = near_duplicates(values, targets)
    found = stretches(values, targets) if values.ndim == 2 else None
    return {"copy": copies, "stretch": np.arange(len(copies)) if found is None else found}
