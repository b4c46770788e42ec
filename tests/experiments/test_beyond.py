import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import jtemb
from experiments import beyond
from experiments.codes import mean_average_precision
from experiments.harness.identity import describe
from experiments.harness.presets import NAMES, sized_preset
from jtemb.data import load_dataset


@pytest.mark.parametrize("name", NAMES)
def test_at_full_size_a_recipe_is_the_preset(name, tmp_path):
    run = beyond.main.open(beyond.main.parse([]))
    assert describe(sized_preset(run, name, seed=None)) == describe(jtemb.preset(name))


@pytest.mark.slow
def test_a_cell_gives_what_the_preset_gives(tmp_path):
    cells = ["cifar10", "cifar10-2d", "codes-autoencoder*"]
    beyond.main(
        ["--tiny", "--cache-dir", str(tmp_path), "--output", str(tmp_path), "--only", *cells]
    )
    results = {
        path.stem: json.loads(path.read_text(encoding="utf-8"))["runs"][0]["result"]
        for path in (tmp_path / "beyond").iterdir()
    }
    data, model = load_dataset("digits"), jtemb.preset("best", random_state=0)
    model.set_params(features__n_atoms=8, embedding__n_components=4, embedding__max_epochs=1)
    model.fit(data.train_images[:320], data.train_labels[:320])
    expected = 100 * model.score(data.test_images[:128], data.test_labels[:128])
    assert results["cifar10"]["accuracy"] == pytest.approx(expected, abs=0.01) and expected > 85
    assert results["cifar10-2d"]["accuracy"] > 70
    assert results["codes-autoencoder-supervised"]["map"] > results["codes-autoencoder"]["map"] > 40


def test_mean_average_precision_equals_scikit_learns(rng):
    codes, labels = rng.integers(256, size=(60, 2), dtype=np.uint8), np.arange(60) % 3
    distances = np.unpackbits(codes[:10, None] ^ codes[10:], axis=2).sum(axis=2, dtype=int)
    expected = [average_precision_score(labels[10:] == labels[i], -distances[i]) for i in range(10)]
    value = mean_average_precision(codes[:10], labels[:10], codes[10:], labels[10:])
    assert value == pytest.approx(np.mean(expected))
