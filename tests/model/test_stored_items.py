"""Items are known by their ids, and `add` loses nothing."""

import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jtemb
from tests.model.conftest import SMALL, added, customers, make_blobs, write_images

pytestmark = pytest.mark.slow


def fitted(x, y, has_features, **flags):
    """Without features, as the models of older files are."""
    model = jtemb.fit(x, y, **flags)
    if not has_features:
        del model[-1].items_["features"]
    return model


def test_equal_values_do_not_make_two_records_one(tmp_path):
    for seed in (0, 1):
        customers(seed).to_csv(tmp_path / f"{seed}.csv", index=False)
    model = jtemb.fit(tmp_path / "0.csv", label="left")
    assert jtemb.evaluate(model, tmp_path / "1.csv")["given_to_fit"] == 0
    assert jtemb.evaluate(model, tmp_path / "0.csv")["given_to_fit"] == 150
    assert added(model, tmp_path / "1.csv") == (150, 0, 0)
    assert added(model, tmp_path / "1.csv") == (0, 0, 150)
    longer = pd.concat([customers(0), customers(2, 7)])
    assert added(model, longer) == (7, 0, 150) and added(model, longer) == (0, 0, 157)
    assert added(model, tmp_path / "0.csv") == (0, 0, 150)
    expected = pd.concat([customers(0), customers(1), customers(2, 7)])["left"]
    assert model[-1].labels().tolist() == expected.tolist()


def test_ids_that_start_again_are_refused_unless_they_are_meant():
    old, new = (
        pd.DataFrame(make_blobs(90, 3, seed)[0]).assign(id=range(90), y=[0, 1, 2] * 30)
        for seed in (0, 1)
    )
    model = jtemb.fit(old, label="y")
    with pytest.raises(ValueError, match=r"90 rows have the ids of stored rows.*--id id"):
        jtemb.add(model, new)
    assert added(model, new[::-1], id="id") == (0, 0, 90)
    assert jtemb.search(model, new, 1)["distance"].max() < 1e-3
    assert added(model, old.assign(id=range(90, 180))) == (90, 0, 0)


def test_a_moved_folder_is_not_doubled_and_a_clash_is_mended(three_digits, tmp_path, capsys):
    data = write_images(tmp_path / "data", *three_digits)
    wrong = shutil.copy(data / "1/000.png", data / "0/wrong.png")
    model, n = jtemb.fit(data, **SMALL), len(three_digits[1])
    assert "under another label: '0/wrong.png', '1/000.png'" in capsys.readouterr().err
    wrong.unlink()
    for path in list(data.glob("*/*")):
        path.rename(path.with_stem(f"new-{path.stem}"))
    assert added(model, data.rename(tmp_path / "moved"))[0] == 0
    matches = jtemb.search(model, tmp_path / "moved/1/new-000.png", n + 1)
    assert len(matches) == n and matches["match"].str.contains("/new-").all()
    assert matches.iloc[0][["match", "label"]].tolist() == ["1/new-000.png", "1"]


def test_add_reads_the_training_folder(three_digits, tmp_path):
    (images, labels), root = three_digits, tmp_path / "more"
    model = jtemb.fit(write_images(tmp_path / "first", images[:45], labels[:45]), **SMALL)
    write_images(root / "train", images[45:65], labels[45:65])
    write_images(root / "test", images[65:], labels[65:])
    assert added(model, root) == (20, 0, 0)
    assert jtemb.evaluate(model, root)["given_to_fit"] == 0


def test_of_two_adds_at_once_none_is_lost_and_a_copy_keeps_the_permissions(tmp_path):
    jtemb.save(jtemb.fit(*make_blobs(90, 3, 0)), path := tmp_path / "model")

    def attempt(seed):
        try:
            return added(path, *make_blobs(9, 3, seed))[0]
        except OSError as error:
            assert "has changed" in str(error)
            return 0

    with ThreadPoolExecutor(2) as pool:
        n_added = sum(pool.map(attempt, (1, 2)))
    assert n_added > 0 and len(jtemb.load(path)[-1].labels()) == 90 + n_added
    path.chmod(0o600)
    jtemb.add(path, *make_blobs(9, 3, 3), output=tmp_path / "copy")
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o600


@pytest.mark.parametrize("has_features", [True, False])
def test_one_far_row_of_a_new_class_changes_nothing_for_the_others(has_features):
    model, fresh = fitted(*make_blobs(300, 1.5, 0), has_features), make_blobs(3000, 1.5, 1)
    before = model.score(*fresh)
    jtemb.add(model, np.full((1, 8), 12.0), [3])
    assert model.score(*fresh) > before - 0.01 > 0.7 and model.classes_.tolist() == [0, 1, 2, 3]


# With no features the networks cannot be fitted again, and see only the columns that they use.
@pytest.mark.parametrize(
    ("flags", "column"),
    [
        ({"has_features": True}, 5),
        ({"has_features": False, "map": "linear"}, 5),
        ({"has_features": False}, 0),
    ],
)
def test_relabelled_rows_make_a_class_and_a_renamed_class_changes_no_figure(flags, column):
    x, y = make_blobs(150, 3, 0)
    x[:15:3, column] += 8
    model, names = fitted(x, y, **flags), np.array(["zebra", "b", "c", "new"])
    before = jtemb.evaluate(model)["accuracy"]
    assert added(model, x, names[y]) == (0, 150, 0)
    assert jtemb.evaluate(model)["accuracy"] == before > 0.9
    assert jtemb.plot(model, x, names[y]).scores["model"]["accuracy"] == before
    y[:15:3] = 3
    assert added(model, x, names[y]) == (0, 5, 145)
    assert (model.predict(x[:15:3] + 0.05) == "new").all()


def test_a_new_class_is_heard_though_an_old_one_goes_in_the_same_add():
    x, y = make_blobs(150, 3, 0)
    x[:15:3, 0] += 8
    model = fitted(x, y, has_features=False)
    y = np.minimum(y, 1)
    y[:15:3] = 3
    assert jtemb.add(model, x, y).classes_.tolist() == [0, 1, 3]
    assert (model.predict(x[:15:3] + 0.05) == 3).all()


def test_added_items_and_classes_do_as_well_as_a_new_fit(digits):
    x, y = digits[0].reshape(256, -1), digits[1]
    known, whole = np.arange(256) < 180, jtemb.fit(x[:180], y[:180])
    for first in (np.arange(256) < 90, y < 7):
        model = jtemb.fit(x[known & first], y[known & first])
        jtemb.add(model, x[known & ~first], y[known & ~first])
        assert model.score(x[180:], y[180:]) > whole.score(x[180:], y[180:]) - 0.02 > 0.75


def test_nothing_of_an_old_fit_is_left(three_digits, tmp_path, command):
    data, path = write_images(tmp_path / "data", *three_digits), tmp_path / "model"
    jtemb.save(jtemb.fit(data, **SMALL), path)
    jtemb.save(jtemb.load(path).fit(three_digits[0], np.array(list("xyz"))[three_digits[1]]), path)
    assert {row["label"] for row in command("search", path, data, "--json")} == {"x", "y", "z"}
    assert (
        set(jtemb.load(path)[-1].items_) == {"point", "target"} and b".png" not in path.read_bytes()
    )


def test_suggest_passes_over_stored_rows():
    (x, y), pool = make_blobs(150, 1.5, 0), make_blobs(100, 1.5, 1)[0]
    rows = jtemb.suggest(jtemb.fit(x, y), np.vstack([pool, x[::-1]])).index
    assert len(rows) == 20 and rows.max() < 100


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_fit_add_save_and_load_agrees_with_a_dict(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.integers(3, size=(200, 3)), columns=list("abc"))
    rows.insert(0, "id", [f"p{n}" for n in range(200)])

    def some(n, among=range(200), classes="uvw"):
        return rows.loc[rng.choice(list(among), n, replace=False)].assign(
            y=rng.choice(list(classes), n)
        )

    for step in ["fit", *rng.permutation(["fit", "file", *["add", "relabel", "add to file"] * 2])]:
        if step == "fit":
            model, plain = jtemb.fit(table := some(40), label="y"), {}
        elif step == "file":
            jtemb.save(model, tmp_path / "model")
            model = jtemb.load(tmp_path / "model")
        elif step == "add to file":
            jtemb.save(model, tmp_path / "other")
            (table := some(15)).to_csv(tmp_path / "t.csv", index=False)
            jtemb.add(tmp_path / "other", tmp_path / "t.csv")
            model = jtemb.load(tmp_path / "other")
        else:
            among = [int(name[1:]) for name in plain] if step == "relabel" else range(200)
            jtemb.add(model, table := some(int(rng.integers(1, 20)), among, "uvwx"))
        plain |= dict(zip(table["id"], table["y"], strict=True))
        stored = model[-1]
        assert sorted(zip(stored.items_["id"], stored.labels(), strict=True)) == sorted(
            plain.items()
        )
        assert list(model.classes_) == sorted(set(plain.values()))
        assert jtemb.evaluate(model)["n"] == len(plain)
