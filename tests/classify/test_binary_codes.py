import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jtemb import BinaryCodes
from jtemb.classify import hamming_neighbors


@pytest.fixture(scope="module")
def rows(digits):
    return digits[0].reshape(256, -1).astype(float)


@pytest.fixture(scope="module")
def fitted(rows):
    return BinaryCodes(28, random_state=0).fit(rows)


def test_near_codes_share_a_class(fitted, rows, digits):
    codes, labels = fitted.transform(rows), digits[1]
    assert codes.shape == (256, 4) and codes.dtype == np.uint8
    found = hamming_neighbors(codes[192:], codes[:192], 1)[1][:, 0]
    assert np.mean(labels[found] == labels[192:]) > 0.75


def test_the_bits_are_the_signs_of_the_stated_map(fitted, rows):
    drive = (rows - fitted.mean_) @ fitted.components_.T + fitted.bias_
    bits = np.unpackbits(fitted.transform(rows), axis=1, count=28, bitorder="little")
    assert (bits == (drive > 0))[abs(drive) > 1e-4].all()


def test_units_and_offsets_change_nothing(fitted, rows):
    moved = 1024 * rows + 2**20
    codes = BinaryCodes(28, random_state=0).fit_transform(moved)
    assert np.unpackbits(codes ^ fitted.transform(rows)).mean() < 0.02


@pytest.mark.parametrize(
    ("arguments", "x", "cause"),
    [
        ({"n_bits": 0}, np.eye(3), "n_bits"),
        ({"noise": -1}, np.eye(3), "noise"),
        ({}, np.ones((3, 3)), "constant"),
        ({}, np.diag([1, np.nan, 1]), "NaN at row 1"),
    ],
)
def test_bad_input_names_its_cause(arguments, x, cause):
    with pytest.raises(ValueError, match=cause):
        BinaryCodes(**arguments).fit(x)


def test_a_code_too_long_for_memory_is_refused():
    with pytest.raises(MemoryError, match="Lower n_bits"):
        BinaryCodes(10**10).fit(np.eye(3))


def test_hamming_search_equals_counting_bits(rng):
    queries, stored = (rng.integers(256, size=(n, 5), dtype=np.uint8) for n in (7, 90))
    plain = cdist(*(np.unpackbits(codes, axis=1) for codes in (queries, stored)), "cityblock")
    distances, numbers = hamming_neighbors(queries, stored, 20)
    np.testing.assert_array_equal(numbers, np.argsort(plain, axis=1, kind="stable")[:, :20])
    np.testing.assert_array_equal(distances, np.sort(plain, axis=1)[:, :20])
    with pytest.raises(ValueError, match="91 neighbours among 90"):
        hamming_neighbors(queries, stored, 91)
    with pytest.raises(ValueError, match="uint8"):
        hamming_neighbors(queries > 0, stored > 0, 1)
