"""What a file gives away: of a private model's items, of removed ones, and of ignored columns."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jtemb
from tests.model.conftest import SMALL, added, blob_table, make_blobs, write_images

pytestmark = pytest.mark.slow


def staff(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "salary": rng.normal(50_000, 9000, n).round(2),
            "age": rng.uniform(20, 65, n).round(1),
            "weight": rng.normal(75, 12, n).round(1),
            "town": rng.choice([f"town {x}" for x in "abcdefgh"], n),
        }
    )
    return table.assign(y=np.where(table["salary"] + 500 * table["age"] > 71_000, "high", "low"))


def content(model, path):
    """The bytes of a model's file, and its arrays."""
    jtemb.save(model, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    arrays = [np.load(io.BytesIO(x)) for name, x in members.items() if name.endswith(".npy")]
    return b"".join(members.values()), arrays


def test_least_squares_gets_no_row_back_from_a_private_model(tmp_path):
    table = staff(300, 0)

    def n_recovered(model):
        embedding, rows = model[-2], model[0].transform(table)
        pay_and_age = np.isin(model[0].get_feature_names_out(), ["salary", "age"])
        weights = embedding.weights_[0].astype(float)
        scaled = np.linalg.lstsq(weights, model[-1].items_["point"].T, rcond=1e-6)[0].T
        guessed = (scaled * embedding.scale_ + embedding.mean_)[:, pay_and_age] / (5, 0.05)
        return np.sum(cdist(rows[:, pay_and_age] / (5, 0.05), guessed).min(axis=1) < 1)

    usual, private = (jtemb.fit(table, ignore="y", store_items=x) for x in (True, False))
    assert n_recovered(usual) == 300 and n_recovered(private) == 0
    stored = private[-1].items_
    assert set(stored) == {"point", "target", "count"} and stored["count"].min() >= 10
    assert not [x for x in content(private, tmp_path / "m")[1] if x.ndim and len(x) >= 300]


def test_a_private_model_flags_about_a_twentieth_where_its_members_disagree():
    def flagged(seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.choice(list("abcd"), (3400, 12))).add_prefix("answer")
        table["y"] = np.where((table["answer0"] == "a") ^ (rng.random(3400) < 0.2), "yes", "no")
        model = jtemb.fit(table[:400], label="y", store_items=False)
        return jtemb.assess(model, table[400:])["unfamiliar"].mean()

    shares = [flagged(seed) for seed in range(10)]
    assert max(shares) < 0.1 and 0.03 < np.mean(shares) < 0.07


@pytest.mark.parametrize("target", ["classes", "values"])
def test_a_private_model_answers_well_and_reports_what_new_rows_get(target):
    label = "y" if target == "classes" else "salary"
    table, new = (
        staff(n, n).assign(bonus=lambda x: x["salary"] / 9 + 9 * x["age"]) for n in (400, 2000)
    )
    usual, private = (
        jtemb.fit(table, label=label, target=target, store_items=x) for x in (True, False)
    )
    score = private.score(new, new[label])
    assert score > usual.score(new, new[label]) - 0.02
    reported = jtemb.evaluate(private)
    assert abs(reported.get("accuracy", reported.get("r2")) - score) < 0.03
    answers = jtemb.assess(private, new)
    assert 0.01 < answers["unfamiliar"].mean() < 0.1
    if target == "values":
        assert 0.85 < new[label].between(answers["low"], answers["high"]).mean() < 0.95
        assert not np.isin(private[-1].items_["target"], table[label]).any()
    assert "cannot tell from its own" in jtemb.plot(private, table).headline
    for verb in (jtemb.audit, lambda model: jtemb.remove(model, table[:1])):
        with pytest.raises(ValueError, match="stores only means"):
            verb(private)


def test_a_private_model_holds_no_rare_text_and_no_mean_of_one_rows_copies(tmp_path):
    table = staff(300, 0).assign(
        person=[f"secret {n // 2}" for n in range(300)],
        ward=[f"secret ward {n // 3}" for n in range(300)],
        id=[f"secret-{n}" for n in range(300)],
    )
    table.loc[:8, "town"], table.loc[9:17, "y"] = "secret town", "secret class"
    table.loc[20:49, ["salary", "age", "weight", "town", "y"]] = (
        99_000,
        64.0,
        150.0,
        "town a",
        "high",
    )
    model = jtemb.fit(
        table.set_index(table["person"].to_numpy()), label="y", group="ward", store_items=False
    )
    jtemb.add(model, table.assign(salary=table["salary"] + 5000))
    assert b"secret" not in content(model, tmp_path / "m")[0]
    points = model[:-1].transform(table)
    assert cdist(points[20:21], model[-1].items_["point"]).min() > 0.01 * points.std()
    with pytest.raises(ValueError, match="means of 10 different items"):
        jtemb.fit(*make_blobs(27, 3, 0), store_items=False)


def test_a_private_model_takes_ten_items_at_a_time_and_knows_its_own_data():
    (x, y), (more, _) = make_blobs(150, 3, 0), make_blobs(20, 3, 1)
    model, names = jtemb.fit(x, y, store_items=False), np.array(["b", "a", "c"])
    assert added(model, x[::-1], y[::-1]) == (0, 0, 150)
    assert added(model, x, names[y]) == (0, 150, 0) and model.score(x, names[y]) > 0.9
    more[:, 0] += 12
    with pytest.raises(ValueError, match="takes 10 different items"):
        jtemb.add(model, more[:9], ["new"] * 9)
    with pytest.raises(ValueError, match=r"has had some of these items.*--unsure new"):
        jtemb.add(model, np.vstack([x, more]), [*names[y], *["new"] * 20])
    assert added(model, more, ["new"] * 20) == (20, 0, 0)
    assert (model.predict(more + 0.1) == "new").mean() > 0.8 and model.score(x, names[y]) > 0.9
    with pytest.raises(ValueError, match="changed since it was measured"):
        jtemb.evaluate(model)


def test_an_ignored_column_is_in_no_page_and_no_file(tmp_path):
    table = blob_table(90, 0).assign(
        ssn_id=[f"078-05-{n:04}" for n in range(90)],
        patient=[f"secret {n // 3}" for n in range(90)],
    )
    flags = {"label": "y", "ignore": ["ssn_id", "patient"], "group": "patient"}
    model = jtemb.fit(table.set_index("ssn_id"), **flags)
    jtemb.add(model, table.assign(a=table["a"] + 9))
    table.rename(columns={"ssn_id": "SSN ID"}).to_csv(tmp_path / "t.csv", index=False)
    forms = (tmp_path / "t.csv", table.set_index("ssn_id"), jtemb.read(table, label="y"))
    pages = "".join(jtemb.plot(model, data).html for data in forms).encode()
    for text in (b"078-05", b"secret "):
        assert text not in pages + content(model, tmp_path / "m")[0]
    assert len(set(model[-1].items_["group"])) == 30
    assert jtemb.remove(model, "secret 7")[-1].report_["last_remove"]["removed"] == 6
    with pytest.raises(ValueError, match="--ignore ssn_id rules out --id"):
        jtemb.fit(table, **flags, id="ssn_id")


def test_nothing_of_a_removed_person_is_in_the_file(tmp_path):
    table = staff(121, 0).assign(id=[f"p{n}" for n in range(121)])
    ordered = table["salary"].sort_values().index
    # Their salaries are the one that fills gaps, and the one that ends the usual range.
    theirs = [ordered[60], ordered[-3], ordered[5]]
    table.loc[theirs, ["town", "y"]] = "secret town", "secret class"
    table.loc[theirs, "id"] = ["secret 1", "secret 2", "secret 3"]
    model = jtemb.fit(table, label="y")
    traces = [b"secret", *(np.float64(pay).tobytes() for pay in table["salary"][theirs])]
    traces += [repr(pay).encode() for pay in table["salary"][theirs[:2]]]
    assert all(trace in content(model, tmp_path / "m")[0] for trace in traces)
    jtemb.remove(model, table["id"][theirs])
    assert not [trace for trace in traces if trace in content(model, tmp_path / "m")[0]]
    assert added(model, table.drop(index=theirs)) == (0, 0, 118)
    assert jtemb.evaluate(model, staff(500, 1))["accuracy"] > 0.9


def test_the_other_images_do_not_sum_to_a_removed_one(three_digits, tmp_path):
    data = write_images(tmp_path / "data", *three_digits)
    model = jtemb.fit(data, **SMALL)
    before = dict(model[-1].items_)
    jtemb.remove(model, data / before["name"][0])
    after = model[-1].items_
    assert before["thumbnail"][0] not in content(model, tmp_path / "m")[0]
    assert abs(after["features"].sum(axis=0, dtype=float)).max() < 0.1 < before["features"][0].max()
    np.testing.assert_allclose(model[0].transform(data)[1:], after["features"], atol=0.01)


def test_remove_changes_nothing_unless_it_knows_what_is_meant(command, tmp_path):
    table = blob_table(90, 0).assign(id=range(90, 0, -1))
    table.to_csv(data := tmp_path / "t.csv", index=False)
    command("fit", data, "--label", "y", "-o", path := tmp_path / "m")
    before = path.read_bytes()
    assert "no item whose id, name or group is 'x'" in command("remove", path, 5, "x", status=1)
    assert "--by id or --by name" in command("remove", path, 5, status=1)
    assert "too little to learn from" in command("remove", path, data, status=1)
    assert "stores 89 items" in command("remove", path, 5, "--by", "id", "-o", tmp_path / "other")
    assert path.read_bytes() == before
    assert "5" not in jtemb.load(tmp_path / "other")[-1].items_["id"]
