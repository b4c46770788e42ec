import re
from importlib.metadata import version
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from jtemb import TEmbedding, core

ROOT = Path(__file__).parents[1]
KEYS = jax.random.split(jax.random.key(0))


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_readme_fits_a_table():
    names = {}
    exec(examples("README.md")[0], names)
    right = names["answers"]["label"] == names["wines"]["target"][1::2]
    assert right.mean() > 0.9 and len(names["matches"]) == 3 * 89


def test_the_readme_sweeps_seeds_and_betas_from_pixels_to_accuracy_in_one_call():
    names = {}
    exec(examples("README.md")[1], names)
    grid = np.asarray(names["grid"])
    assert grid.shape == (2, 2) and (grid[:, 0] > 0.95).all() and (grid[:, 1] < grid[:, 0]).all()


@pytest.mark.slow
def test_the_map_with_no_labels_runs_as_pasted():
    names = {}
    exec(examples("docs/no-labels.md")[0], names)
    z, y = names["points"], load_digits().target[1000:]
    assert KNeighborsClassifier().fit(z[::2], y[::2]).score(z[1::2], y[1::2]) > 0.8


def run_examples(codes):
    names = {"__name__": __name__}
    for code in codes:
        exec(code, names)
        if "model = " in code:
            z, y = names["model"].transform(names["X"]), names["y"]
            assert KNeighborsClassifier().fit(z[::2], y[::2]).score(z[1::2], y[1::2]) > 0.9, code
        if "served = " in code:
            served = jax.export.deserialize(names["served"]).call(names["X"][:8].astype("f"))
            np.testing.assert_allclose(served, names["model"].transform(names["X"][:8]), atol=1e-3)
    return names


@pytest.mark.slow
def test_each_example_of_extending_finds_the_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(x for x in examples("docs/extending.md") if "nnx" not in x)
    assert len((tmp_path / "log.csv").read_bytes().splitlines()) == 200
    assert "served" in names and names["recall"][0] > 0.9

    def accuracy(z, y):
        return KNeighborsClassifier(3).fit(z[::2], y[::2]).score(z[1::2], y[1::2])

    assert accuracy(names["points"], names["y"]) > 0.9
    assert accuracy(names["resampled"].transform(names["X"]), names["y"]) > 0.9
    assert accuracy(names["rows"], names["digits"]) > 0.85
    trained, start = names["trained"], names["start"]
    assert abs(trained.params[0] - start.atoms).max() > 0.1
    assert trained.losses[-1] < trained.losses[0] / 2


@pytest.mark.slow
def test_the_flax_example_trains_its_statistics_and_drops_out():
    if (version("flax"), version("jax")) == ("0.12.12", "0.12.2"):
        pytest.skip("This Flax cannot be imported under this JAX.")
    first, *rest = examples("docs/extending.md")
    names = run_examples([first, *(x for x in rest if "nnx" in x or "as_function" in x)])
    trained, start = names["model"].params_, names["own"].init(KEYS[0], None)
    moved = jax.tree.map(lambda a, b: bool(abs(a - b).max() > 0.01), trained, start)
    assert sum(jax.tree.leaves(moved)) >= 7  # of eight arrays, two of them statistics
    one, other = (jax.jit(names["apply_training"])(trained, names["X"], x)[0] for x in KEYS)
    assert not np.allclose(one, other)


def test_an_equinox_module_is_a_map(blobs):
    def network(key):
        return eqx.partition(eqx.nn.MLP(6, 2, width_size=32, depth=1, key=key), eqx.is_array)

    (x, y), (_, structure) = blobs, network(KEYS[0])
    own = core.Map(
        init=lambda key, x: network(key)[0],
        apply=lambda params, x: jax.vmap(eqx.combine(params, structure))(x),
    )
    z = TEmbedding(map=own, solver=optax.adamw(0.01), random_state=0).fit_transform(x, y)
    assert KNeighborsClassifier().fit(z[::2], y[::2]).score(z[1::2], y[1::2]) > 0.9
