"""Why an item got its answer: the voters of the fold that gave it, and the page that shows them."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import jtemb
from jtemb.report.content import page_reasons, page_report
from jtemb.report.reasons import MOST_VOTERS, _heaviest_voters

pytestmark = pytest.mark.slow


def check_reasons_give_the_answers(page):
    found, items, stored = page_reasons(page), page.items, page.neighbors.items_
    assert found.exact.all()
    assert (page.neighbors.classes_[found.classes[:, 0]] == items["prediction"]).all()
    np.testing.assert_allclose(found.totals[:, 0], items["probability"], atol=0.003)
    assert (stored["fold"][found.voters] != items["fold"].to_numpy()[:, None]).all()
    assert (stored["target"][found.voters] == found.classes[:, :1]).any(axis=1).all()


def test_a_stored_rows_reasons_are_those_of_the_fold_that_answered(diagnoses, tmp_path):
    check_reasons_give_the_answers(diagnoses.page)
    jtemb.save(diagnoses.model, path := tmp_path / "model")
    jtemb.remove(path, diagnoses.table[:30])
    check_reasons_give_the_answers(jtemb.plot(path, diagnoses.table[30:]))


def test_a_values_voters_give_it_as_their_mean(height_model, plants):
    page = jtemb.plot(height_model, plants)
    found, values = page_reasons(page), page.neighbors.items_["target"]
    means = np.average(values[found.voters], axis=1, weights=found.weights)
    # The voters that are not shown hold the rest of the weight.
    slack = (1.003 - found.weights.sum(axis=1)) * np.ptp(values)
    assert found.exact.all() and (abs(means - page.items["prediction"]) <= slack).all()


def test_a_new_rows_reasons_are_those_of_explain_with_the_voters_cells(diagnoses):
    table = diagnoses.table
    new = table[:12].assign(size=table["size"][:12] + 0.123)
    page = jtemb.plot(diagnoses.model, new)
    found, explained = page_reasons(page), jtemb.explain(diagnoses.model, new)
    rows, weights = (np.reshape(x, (12, 8)) for x in (explained.index, explained["weight"].values))
    np.testing.assert_array_equal(found.voters[:, :-1], rows[:, :-1])
    np.testing.assert_allclose(found.weights[:, :-1], weights[:, :-1])
    why = page_report(page)["why"]
    assert [column["name"] for column in why["columns"][:2]] == ["size", "margin"]
    for column in why["columns"]:
        own = table[column["name"]].to_numpy()
        shown = np.array(column["text"], object)[np.array(why["voters"])].astype(own.dtype)
        np.testing.assert_array_equal(shown, own[found.voters])


def test_a_voters_gaps_dates_and_rare_words_are_read_back_from_the_model(rng):
    table = pd.DataFrame({"size": rng.normal(size=60).round(2), "kind": ["a", "b"] * 30})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(400)[:60], "D")
    table["town"] = ["oslo", "rome", "lima"] * 20
    table.loc[::4, "size"], table.loc[1, "town"] = np.nan, "kyiv"
    new = table.assign(day=table["day"] + pd.Timedelta(days=1))
    page = jtemb.plot(jtemb.fit(table, label="kind", map="linear"), new)
    report = page_report(page)
    rows = [int(name.split()[-1]) for name in report["items"]["name"][60:]]
    shown = {column["name"]: column["text"][60:] for column in report["why"]["columns"]}
    own = table.loc[rows]
    assert shown["day"] == [str(day.date()) for day in own["day"]]
    assert shown["town"] == list(own["town"].replace("kyiv", "(rare)")) and 1 in rows
    np.testing.assert_array_equal([float(x or "nan") for x in shown["size"]], own["size"])


def test_a_small_k_shows_its_votes_and_then_the_next_nearest(diagnoses):
    model = jtemb.fit(diagnoses.table, label="diagnosis", map="linear", neighbors=3)
    page = jtemb.plot(model, diagnoses.table)
    found = page_reasons(page)
    votes = model[-1].classes_[model[-1].items_["target"][found.voters[:, :3]]]
    assert ((votes == page.items["prediction"].to_numpy()[:, None]).sum(axis=1) >= 2).all()
    np.testing.assert_allclose(found.weights, np.tile([1 / 3] * 3 + [0] * 5, (300, 1)))
    assert {len(set(own)) for own in found.voters} == {MOST_VOTERS}


def test_the_answers_heaviest_voter_is_shown_when_heavier_ones_lose():
    weights = np.r_[np.full(MOST_VOTERS + 1, 0.04), np.full(62, 0.01), 0.02][None]
    (places,) = _heaviest_voters(weights, for_the_answer=weights < 0.03)
    assert weights[0, places].tolist() == [0.04] * (MOST_VOTERS - 1) + [0.02]


def test_a_label_that_differs_from_the_models_gets_its_folds_doubt(diagnoses):
    other = diagnoses.table["diagnosis"].map({"benign": "malignant", "malignant": "benign"})
    page = jtemb.plot(diagnoses.model, diagnoses.table.assign(diagnosis=other))
    np.testing.assert_allclose(page.items["doubt"], 1 - diagnoses.page.items["doubt"], atol=0.003)
    assert "300 label(s) differ from the model's." in page.remarks


def test_the_page_shows_the_totals_the_weights_and_the_telling_cells(reading, diagnoses):
    found, table, items = page_reasons(diagnoses.page), diagnoses.table, diagnoses.page.items
    row = items["doubt"][items["prediction"] == "malignant"].idxmax()
    with reading(diagnoses.path) as reader:
        page = reader.page
        page.locator(f"#grid .tile[title='row {row}']").click()
        expect(page.locator("#why h3")).to_have_text("Why malignant")
        totals = [text.split() for text in page.locator(".totals li").all_text_contents()]
        assert [name for name, _ in totals] == ["malignant", "benign"]
        assert float(totals[0][1][:-1]) == pytest.approx(100 * items["probability"][row], abs=0.8)
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        head, own, *voters = page.locator("#why tr").evaluate_all(cells)
        expect(page.locator("#why small")).to_contain_text("weigh most in this answer")
        assert page.locator("#why td b").count() == 0
    shown, theirs = pd.DataFrame(voters, columns=head), table.iloc[found.voters[row]]
    assert head[3:5] == ["size", "margin"] and own[3] == str(table["size"][row])
    assert list(shown[""]) == [f"row {number}" for number in theirs.index]
    assert list(shown["label"]) == list(theirs["diagnosis"])
    assert list(shown["margin"]) == list(theirs["margin"])
    assert list(shown["size"].astype(float)) == list(theirs["size"])
    weights = shown["vote"].str[:-1].astype(float)
    np.testing.assert_allclose(weights, 100 * found.weights[row], atol=0.06, rtol=0.05)


@pytest.fixture(scope="module")
def of_an_older_file(diagnoses, tmp_path_factory):
    """The page of a model that lacks its folds' points."""
    model = copy.deepcopy(diagnoses.model)
    del model[-1].items_["fold_points"], model[-1].items_["answered_by"]
    path = tmp_path_factory.mktemp("older") / "map.html"
    jtemb.plot(model, diagnoses.table).save(path)
    return path


def test_an_older_models_page_says_that_its_reasons_are_a_guess(reading, of_an_older_file):
    with reading(of_an_older_file) as reader:
        reader.page.locator("#grid .tile").first.click()
        expect(reader.page.locator("#why small")).to_contain_text("A near guess")
        assert reader.page.locator("#why tbody tr").count() == MOST_VOTERS


def test_the_most_confused_pair_is_named_for_few_classes_and_for_many(reading, diagnoses, many):
    for path in (diagnoses.path, many):
        with reading(path) as reader:
            sentence, classes = reader.page.text_content("#confused"), reader.report["classes"]
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (reader.items["label"], reader.items["predicted"]), 1)
        np.fill_diagonal(counts, 0)
        label, said = map(classes.index, re.findall("“(.*?)”", sentence)[:2])
        assert counts[label, said] + counts[said, label] == (counts + counts.T).max()
        times = [int(number) for number in re.findall(r"(\d+) time", sentence)]
        assert times == [n for n in (counts[label, said], counts[said, label]) if n]
