"""A row's answer depends on that row alone, however its table was saved or sent."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import jtemb
from tests.model.conftest import make_blobs

pytestmark = pytest.mark.slow


def orders(seed, n=150):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "placed": pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rng.integers(400, size=n), "D"),
            "member": rng.random(n) < 0.5,
            "length": rng.normal(1200, 300, n).round(1),
            "town": rng.choice(["Köln", "Leeds", "São Paulo"], n),
        }
    )
    score = table["member"] + (table["placed"].dt.day_of_week >= 5) + (table["length"] > 1300) * 1.0
    table.loc[::11, "length"] = np.nan
    return table.assign(late=np.where(score >= 2, "late", "on time"))


def spelled(table, date, truths, length):
    return table.assign(
        placed=table["placed"].dt.strftime(date),
        member=table["member"].map(dict(zip((True, False), truths, strict=True))),
        length=table["length"].map(length, na_action="ignore"),
    )


def saved_in_many_ways(table, folder):
    folder.mkdir()
    table.to_csv(folder / "pandas.csv")
    table.to_parquet(folder / "typed.parquet")
    table.to_excel(folder / "typed.xlsx", index=False)
    german = spelled(table, "%d.%m.%Y", ("WAHR", "FALSCH"), lambda x: f"{x} mm".replace(".", ","))
    german.to_csv(folder / "german.csv", sep=";", index=False, encoding="cp1252")
    american = spelled(table, "%m/%d/%Y", ("TRUE", "FALSE"), "{:,.2f} mm".format)
    american.to_csv(folder / "american.csv", index=False, encoding="utf-8-sig", na_rep="#N/A")
    typed_in = spelled(table, "%d %b %Y", ("yes", "No"), "{}mm".format)
    typed_in.iloc[:, ::-1].to_csv(folder / "typed.txt", sep="\t", index=False, encoding="utf-16")
    return [table, german, *sorted(folder.iterdir())]


@pytest.fixture(scope="module")
def model():
    return jtemb.fit(orders(0), label="late", map="linear", beta=0.01)


def test_one_result_however_the_table_is_saved(tmp_path):
    later, expected = saved_in_many_ways(orders(1), tmp_path / "later"), None
    for first in saved_in_many_ways(orders(0), tmp_path / "first"):
        model = jtemb.fit(first, label="late")
        expected = model.predict_proba(later[0]) if expected is None else expected
        for data in later:
            np.testing.assert_allclose(model.predict_proba(data), expected, atol=1e-6)
    assert jtemb.evaluate(model, later[0])["accuracy"] > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_other_rows_their_order_and_the_way_in_change_no_answer(model, command, seed, tmp_path):
    rng, table = np.random.default_rng(seed), orders(1).drop(columns="late")
    expected, rows = jtemb.assess(model, table), rng.choice(150, rng.integers(1, 30))
    odd = {"placed": [pd.NaT] * 2, "member": [None, True], "length": [1e9, None], "town": "Average"}
    part = pd.concat([table.iloc[rows], pd.DataFrame(odd)])[rng.permutation(table.columns)]
    part.to_csv(tmp_path / "t.csv", index=False)
    jtemb.save(model, tmp_path / "model")
    printed = pd.DataFrame(command("predict", tmp_path / "model", tmp_path / "t.csv", "--json"))
    alone = pd.concat([jtemb.assess(model, part[n : n + 1]) for n in range(len(part))])
    for answers in (jtemb.assess(model, part), printed, alone):
        assert len(answers) == len(part)
        assert answers["label"][:-2].tolist() == expected["label"].iloc[rows].tolist()
        for name in ["probability", *["strangeness"] * (answers is not printed)]:
            np.testing.assert_allclose(answers[name][:-2], expected[name].iloc[rows], atol=1e-3)


@pytest.mark.parametrize("names", [list("abcdefgh"), list(range(8))])
def test_columns_are_matched_by_name_whatever_its_type(names):
    x, y = make_blobs(90, 3, 0)
    frame = pd.DataFrame(x, columns=names)
    for step in (jtemb.TEmbedding(2, random_state=0), jtemb.TableFeatures()):
        expected = step.fit(frame, y).transform(frame)
        for later in (frame.iloc[:, ::-1], frame.rename(columns=str)):
            np.testing.assert_array_equal(step.transform(later), expected)


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_a_gap_drops_no_counting_column_and_clips_away_no_class(rng, gap, whole):
    table = pd.DataFrame(
        {"day": range(600), "amount": rng.normal(50, 9, 600), "z": rng.random(600)}
    )
    y = np.where(table["day"] < 300, "before", "after")
    table.loc[::43, "amount"], y[::43] = rng.uniform(2e4, 9e4, 14), "fraud"
    table.loc[1, "z"] = np.nan if gap else 0.5
    if whole:
        model = jtemb.fit(table, y)
    else:
        model = make_pipeline(jtemb.TEmbedding(2, random_state=0), jtemb.NeighborClassifier(3))
        model.fit(table, y)
    right = model.predict(table.assign(z=rng.random(600), amount=1.01 * table["amount"])) == y
    assert right.mean() > 0.97 and right[::43].all()


def test_a_copy_of_the_label_is_named(capsys):
    x, y = make_blobs(90, 1, 0)
    jtemb.fit(pd.DataFrame(x).assign(outcome=np.array(list("pqr"))[y], y=y), label="y")
    assert "'outcome'" in capsys.readouterr().err
