"""What large data takes, run small and held against the plain way."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jtemb
from jtemb.run import console, index, scratch
from tests.model.conftest import SMALL, make_blobs, write_images


@pytest.mark.parametrize(("distance", "unit"), [("euclidean", 1e-30), ("cosine", 1)])
def test_the_cells_that_are_probed_hold_nearly_all_the_nearest(distance, unit, rng, monkeypatch):
    monkeypatch.setattr(index, "MOST_EXACT", 100)
    monkeypatch.setattr(index, "_NUMBERS_AT_ONCE", 6000)
    x = unit * (rng.normal(size=(4200, 6)) + 1e9 * (distance == "euclidean"))
    queries, stored = x[:200], x[200:]
    cells = index.Index.of(stored, distance).fit_cells()
    near, exact = index.Index.of(stored, distance, cells), cdist(queries, stored, distance)
    distances, found = near.nearest(queries, 8)
    assert cells.n_probed < len(cells.centres) / 3
    assert (found[:, :, None] == exact.argsort()[:, None, :8]).any(axis=1).mean() > 0.98
    own = np.take_along_axis(exact, found, axis=1)
    np.testing.assert_allclose(distances, np.sqrt(2 * own) if distance == "cosine" else own, 1e-3)
    assert (np.sort(near.nearest(queries[:2], 4000)[1]) == np.arange(4000)).all()


@pytest.mark.slow
def test_a_model_with_cells_answers_as_one_without(monkeypatch, tmp_path):
    (x, y), (new, truth) = make_blobs(1200, 3, 0), make_blobs(300, 3, 1)
    monkeypatch.setattr(index, "MOST_EXACT", 500)
    monkeypatch.setattr("jtemb.classify.voting.MOST_SAMPLED", 300)
    monkeypatch.setattr("jtemb.embedding.estimator.MOST_FLATTERED", 100)
    jtemb.save(jtemb.fit(pd.DataFrame(x), y), path := tmp_path / "model")
    model, exact, new = jtemb.load(path), jtemb.load(path), pd.DataFrame(new)
    assert model[-1].cells_ and model[-1].search_cells_ and len(jtemb.audit(model)) == 1200
    exact[-1].cells_ = exact[-1].search_cells_ = None
    assert np.mean(model.predict(new) == exact.predict(new)) > 0.99
    assert np.mean(jtemb.search(model, new, 1).index == jtemb.search(exact, new, 1).index) > 0.97
    assert jtemb.assess(model, new)["unfamiliar"].mean() < 0.12
    assert abs(jtemb.evaluate(model)["accuracy"] - model.score(new, truth)) < 0.03
    jtemb.add(model, new[:5], truth[:5])
    assert jtemb.search(model, new[:5], 1).index.tolist() == list(range(1200, 1205))


def test_a_folder_that_lies_on_disk_gives_the_same_model(three_digits, tmp_path, monkeypatch):
    folder = write_images(tmp_path, three_digits[0][:60], three_digits[1][:60])
    plain = jtemb.fit(folder, **SMALL)
    monkeypatch.setattr(scratch, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(scratch, "_BLOCK_BYTES", 1000)
    on_disk = jtemb.fit(folder, **SMALL)
    assert isinstance(on_disk[-1].items_["features"].base, scratch._File)
    np.testing.assert_array_equal(on_disk[-1].items_["point"], plain[-1].items_["point"])
    assert on_disk[-1].report_ == plain[-1].report_


def test_an_array_too_large_for_the_disk_is_refused():
    with pytest.raises(OSError, match="Set TMPDIR"):
        scratch.empty((2**30, 2**30), np.uint8)


def test_a_log_gets_lines_with_the_time_left(monkeypatch, capsys):
    clock = iter([0, 1, 100, 118, 119, 160, 161])
    monkeypatch.setattr(console, "monotonic", lambda: next(clock))
    with console.progress_bars() as progress:
        for done in (0, 1, 10, 11, 30, 100):
            progress("reading", done, 100)
    assert capsys.readouterr().err.splitlines() == [
        "reading on cpu: 10%, 10/100, 03:00 left",
        "reading on cpu: 30%, 30/100, 02:24 left",
    ]
