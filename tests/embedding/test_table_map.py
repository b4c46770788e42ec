"""The map for tables, its members, and the report of the columns that matter."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.test_util import check_grads
from scipy.spatial.distance import pdist

import jtemb
from jtemb import TEmbedding, core

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def made_up(seed, n):
    """A narrow band of one column and a category tell the class. Ten columns are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.lognormal(size=(n, 11))).add_prefix("x")
    table["soil"] = rng.choice(["wet", "dry", "sand"], n)
    table.loc[::7, "x5"] = np.nan
    return table, np.where(table["x0"].between(0.7, 1.6) ^ (table["soil"] == "wet"), "a", "b")


@pytest.fixture(scope="module")
def model():
    return jtemb.fit(*made_up(0, 600))


def test_a_band_and_a_category_are_found_among_noise_and_named(model):
    score, report = model.score(*made_up(1, 2000)), model[-1].report_
    assert score > 0.95 and report["held_out"]["accuracy"] == pytest.approx(score, abs=0.04)
    (first, second, *_), losses = report["columns"], list(report["columns"].values())
    assert {first, second} == {"x0", "soil"} and losses[1] > 0.2 > 0.03 > losses[2]


def test_the_members_are_the_folds_and_make_one_embedding(model):
    embedding, rows = model[1], model[0].transform(made_up(1, 100)[0])
    each = [member.transform(rows) for member in embedding.members().values()]
    assert embedding.folds_ == sorted(set(model[-1].items_["fold"])) == [0, 1, 2, 3, 4]
    mean = np.mean([pdist(points, "sqeuclidean") for points in each], axis=0)
    joined = embedding.transform(rows)
    assert joined.shape == (100, 32)
    assert np.median(pdist(joined, "sqeuclidean") / mean) == pytest.approx(1, abs=0.05)


def test_the_preset_is_what_fit_trains_and_survives_its_file(model, tmp_path):
    preset, new = jtemb.preset("table", random_state=0), made_up(1, 500)
    assert preset[1].set_params(n_components=32).get_params() == model[1].get_params()
    jtemb.save(preset.fit(*made_up(0, 600)), tmp_path / "model")
    opened = jtemb.load(tmp_path / "model")
    np.testing.assert_array_equal(opened[:-1].transform(new[0]), preset[:-1].transform(new[0]))
    assert opened.score(*new) > 0.95


def test_values_follow_a_curve():
    (table, _), (new, _) = made_up(0, 600), made_up(1, 500)
    y, truth = (np.sin(2 * np.log(x["x0"])) + (x["soil"] == "wet") for x in (table, new))
    assert jtemb.fit(table, y, target="values").score(new, truth) > 0.9


def test_a_columns_unit_changes_nothing_and_an_outlier_little(blobs):
    (x, y), network = blobs, core.table(4)
    points = [
        network.apply(core.table_start(KEY, network, rows, y), rows) for rows in (x, 1024 * x + 8)
    ]
    np.testing.assert_allclose(*points, atol=1e-2)
    wild = network.apply(core.table_start(KEY, network, x, y), x[:5] * 1e30)
    assert abs(wild).max() < 10 * abs(points[0]).max()


def test_the_gradient_matches_differences(blobs):
    with jax.enable_x64():
        # JAX remembers the 32 bits that it gave an array in another test, but not of a copy.
        (x, y), network = (jnp.asarray(x.copy()) for x in blobs), core.table(3, hidden=4)
        encoding, *trained = start = core.table_start(KEY, network, x, y)

        def loss(*weights):
            return core.log_nca(network.apply(type(start)(encoding, *weights), x), y, 9.0)

        check_grads(jax.jit(loss), tuple(trained), 1, ["rev"], eps=1e-6, atol=1e-6, rtol=1e-6)


def test_the_whole_fit_is_one_vmapped_program(blobs):
    (x, y), network = blobs, core.table(4, hidden=16)

    def accuracy(key):
        options = {"objective": core.log_nca, "solver": core.adam(0.01), "beta": 0.0}
        start = core.table_start(key, network, x[:90], y[:90])
        z = network.apply(core.fit(key, network, x[:90], y[:90], params=start, **options).params, x)
        return (core.knn_predict(z[90:], z[:90], y[:90], k=5, n_classes=3) == y[90:]).mean()

    assert jax.jit(jax.vmap(accuracy))(jax.random.split(KEY, 2)).min() > 0.9


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"n_members": 0}, "n_members"),
        ({"n_members": 3, "validation_fraction": 0.2}, "validation_fraction"),
        ({"n_members": 3, "objective": "pca"}, "n_members"),
        ({"map": core.table(numbers=[9])}, "column 9"),
    ],
)
def test_misuse_names_its_cause(blobs, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        TEmbedding(**arguments).fit(*blobs)


@pytest.mark.parametrize("store_items", [True, False])
def test_joining_the_members_does_not_make_new_rows_unfamiliar(store_items, rng):
    x = rng.integers(2, size=(1600, 40)).astype(float)
    y = x[:, :4].sum(axis=1) + rng.normal(size=1600) > 2
    model = jtemb.fit(x[:600], y[:600], store_items=store_items)
    assert jtemb.assess(model, x[600:])["unfamiliar"].mean() < 0.08
