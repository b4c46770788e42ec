"""What the estimators share in reading their arguments."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax.experimental import multihost_utils
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import validate_data

from jtemb.reading.items import NO_LABEL, group_numbers
from jtemb.run import devices
from jtemb.run.keys import host_key

# Finite values are checked block by block in the core, which never copies a memory map.
LAZY = {"dtype": "numeric", "accept_sparse": "csr", "ensure_all_finite": False}

Seed = int | np.random.RandomState | None


def checked_rows(estimator: Any, X: Any, **options: Any) -> Any:
    """scikit-learn's `validate_data`, which leaves rows on an accelerator where they are."""
    held = devices.holds(X) and X.ndim == 2 and X.size > 1
    return validate_data(estimator, X, skip_check_array=held, **LAZY, **options)


def make_key(random_state: Seed) -> Array:
    """A JAX key from scikit-learn's `random_state`. Every host gets the first host's."""
    seed = np.int32(check_random_state(random_state).randint(2**31 - 1))
    if jax.process_count() > 1:
        seed = multihost_utils.broadcast_one_to_all(seed)
    return host_key(int(seed))


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_aligned(index: object, **given: object) -> None:
    """Refuse a Series that has the rows' own `index` in another order."""
    for name, column in given.items():
        if not (isinstance(index, pd.Index) and isinstance(column, pd.Series | pd.DataFrame)):
            continue
        if not index.equals(column.index) and index.isin(column.index).all():
            raise ValueError(
                f"{name} has the index of X, but not row for row. Give {name}.loc[X.index] to go "
                f"by the index, or {name}.to_numpy() to go by position."
            )


def check_labels_given(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    # A list that mixes names with a marker such as -1 must not become all text.
    mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
    labels = np.asarray(y, dtype=object if mixed else None)
    if labels.ndim == 0 or len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has shape {labels.shape}.")
    return labels


def has_label(labels: np.ndarray, unlabeled: Any) -> np.ndarray:
    """None, NaN, `pd.NA` and "" are never labels, and nor is the mark `unlabeled`."""
    known = ~pd.isna(labels)
    if labels.dtype.kind in "OU":
        known[known] = labels[known] != NO_LABEL
    if not pd.isna(unlabeled):
        known[known] = labels[known].astype(object) != unlabeled
    return np.asarray(known)


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Each row's group as a number. A row with none is alone in its own."""
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but groups has shape {np.shape(groups)}.")
    return group_numbers(np.asarray(groups, object))


def read_marks(validation: Any, n_rows: int, n_members: int = 1) -> np.ndarray | None:
    """True for each row to hold out or, for several members, the one that holds it out, or -1."""
    if validation is None:
        return None
    marks, each = np.asarray(validation), f"for each of the {n_rows} rows"
    if n_members == 1 and (marks.shape != (n_rows,) or marks.dtype != bool):
        raise ValueError(f"validation must hold True or False {each}.")
    numbered = marks.dtype.kind in "iu" and np.isin(marks, range(-1, n_members)).all()
    if n_members > 1 and not (marks.shape == (n_rows,) and numbered):
        raise ValueError(f"validation must hold a number from -1 to {n_members - 1} {each}.")
    return marks


def read_values(y: Any, n_rows: int, unlabeled: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that have a measured value in each column, and those values."""
    given = check_labels_given(y, n_rows)
    rows = np.flatnonzero(has_label(given, unlabeled).reshape(n_rows, -1).all(axis=1))
    try:
        values = given[rows].astype(np.float64)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Measured values must be numbers: {error}.") from error
    if len(rows) == 0 or not np.isfinite(values).all():
        raise ValueError("y must hold a value, and no infinity. NaN marks a row without one.")
    return rows, values


def encode_labels(y: np.ndarray, unlabeled: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of the labelled rows, the classes, and each labelled row's class from 0."""
    labels = column_or_1d(y, warn=True) if y.ndim != 1 else y
    rows = np.flatnonzero(has_label(labels, unlabeled))
    if len(rows) == 0:
        raise ValueError(f"No row has a label: each is NaN, None or unlabeled={unlabeled!r}.")
    labels = labels[rows]
    kind = pd.api.types.infer_dtype(labels)
    if kind in ("floating", "mixed-integer-float"):
        numbers = labels.astype(float)
        if not (np.isfinite(numbers) & (numbers == numbers.round())).all():
            raise ValueError(
                "Unknown label type: y is continuous or holds infinity. Give classes, or use "
                "TEmbedding(target='values') and NeighborRegressor."
            )
    elif kind not in ("string", "bytes", "integer", "boolean"):
        raise ValueError(f"Unknown label type: {kind}. Labels must be all text or all numbers.")
    classes, codes = np.unique(labels, return_inverse=True)
    return rows, classes, codes.astype(np.int32)


def is_lost_code(argument: object) -> bool:
    """Whether this is the note that a model file keeps in place of a user's code."""
    return isinstance(argument, str) and argument.startswith("<")


def lost_code(name: str) -> str:
    return f"A model file holds no code. Give this model its {name} again: set_params({name}=...)."
