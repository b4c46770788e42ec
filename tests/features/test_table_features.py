import numpy as np
import pandas as pd
import pytest

from jtemb import TableFeatures, TEmbedding, load, save


def test_numbers_are_filled_and_marked_and_text_becomes_categories(tmp_path):
    table = pd.DataFrame(
        {
            "age": [1.5, None, 3, 10],
            "mass": ["2", "?", "NULL", "NA"],
            "soil": ["wet", "Wet ", None, "N/A"],
            "size": pd.array([3, 1, 1, 8], "Int64"),
            "void": np.nan,
            "name": list("abcd"),
            "same": 7,
        }
    )
    save(TableFeatures().fit(table), tmp_path / "model")
    features = load(tmp_path / "model")
    names = ["age", "age is missing", "mass", "mass is missing", "soil=", "soil=wet", "size"]
    assert list(features.get_feature_names_out()) == names
    assert features.transform(table)[1].tolist() == [3, 1, 2, 1, 0, 1, 1]
    assert list(features.left_out_) == ["void", "name", "same"]
    later = pd.DataFrame({"size": [pd.NA], "soil": ["icy"], "mass": [5], "age": [np.inf]})
    assert features.transform(later).tolist() == [[3, 1, 5, 0, 0, 0, 2]]
    unseen, filled = features.notes(later)
    assert "'icy'" in unseen and "Filled 2 missing" in filled
    with pytest.raises(ValueError, match="no column 'age'"):
        features.transform(later.drop(columns="age"))


def test_identifiers_are_left_out_and_whole_measurements_are_not(rng):
    shuffled = rng.permutation(100_000)[:40]
    table = pd.DataFrame(
        {
            "from 1001": 1001 + np.arange(40),
            "gaps": np.cumsum(rng.integers(1, 5, 40)),
            "mixed": rng.permutation(40),
            "Unnamed: 0": shuffled,
            "PatientID": shuffled,
            "paid": shuffled,
            "sorted price": np.sort(shuffled),
            "age": rng.integers(20, 60, 40),
        }
    )
    assert list(TableFeatures().fit(table).columns_) == ["paid", "sorted price", "age"]
    with pytest.raises(ValueError, match="'gaps' is an identifier"):
        TableFeatures().fit(table[["gaps"]])


def test_a_wild_cell_is_named_and_tamed_and_a_long_tail_is_not(rng):
    table = pd.DataFrame({"a": rng.normal(size=180), "b": rng.lognormal(size=180)})
    table.loc[7, "a"] = -9999
    features = TableFeatures().fit(table)
    numbers, (note,) = features.transform(table), features.notes(table)
    assert note.startswith("Row 8, column 'a': -9999") and -3 < numbers[7, 0] < -1
    np.testing.assert_array_equal(np.delete(numbers, 7, 0), table.drop(7))


def test_the_embedding_takes_an_untidy_frame_at_fit_or_only_later(blobs, tmp_path):
    clean = pd.DataFrame(blobs[0], columns=list("abcdef"))
    holes = clean.assign(f=clean["f"].mask(clean.index % 9 == 0))
    untidy = holes.drop(columns=["c", "d", "e"]).assign(soil=["wet", "dry"] * 60)
    model = TEmbedding(2, random_state=0).fit(untidy, blobs[1])
    save(model, tmp_path / "model")
    z = load(tmp_path / "model").transform(untidy.iloc[:, ::-1])
    np.testing.assert_array_equal(z, model.transform(untidy))
    centres = np.array([z[blobs[1] == label].mean(axis=0) for label in range(3)])
    assert np.mean(((z[:, None] - centres) ** 2).sum(2).argmin(1) == blobs[1]) > 0.95
    model.fit(clean, blobs[1])
    np.testing.assert_allclose(
        model.transform(holes), model.transform(holes.fillna(clean.mean())), atol=1e-5
    )
    with pytest.raises(ValueError, match=r"NaN at row 0.*TableFeatures"):
        model.fit(holes.to_numpy(), blobs[1])
