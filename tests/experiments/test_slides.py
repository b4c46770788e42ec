import argparse
import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.io import savemat
from scipy.spatial.distance import cdist

from experiments import deep_mnist, deep_usps, semi_supervised
from experiments.harness.run import Size
from experiments.slides import margin, splits


@pytest.mark.slow
def test_the_experiments_run_at_a_tiny_size(tmp_path):
    flags = ["--tiny", "--cache-dir", str(tmp_path / "cache"), "--output", str(tmp_path), "--only"]
    deep_usps.main([*flags, "dt-mcml-2d", "pixels", "pca-30d", "lmnn-30d", "autoencoder-30d"])
    deep_mnist.main([*flags, "dt-mcml-2d-few"])
    semi_supervised.main([*flags, "both"])
    records = {
        path.stem: json.loads(path.read_text(encoding="utf-8"))
        for path in tmp_path.glob("[ds]*/*.json")
    }
    results = {cell: record["runs"][0]["result"] for cell, record in records.items()}
    assert len(results) == 7 and all(result["accuracy"] > 30 for result in results.values())
    assert results["lmnn-30d"]["energy_accuracy"] > 80 and list(
        (tmp_path / "cache/checkpoints").glob("*/rbm-*")
    )
    assert [path.name for path in tmp_path.glob("*.png")] == ["deep_usps-dt-mcml-2d.png"]


def test_usps_is_read_from_matlabs_layout_and_split_by_class(tmp_path):
    columns = np.zeros((256, 803, 10), np.uint8)
    columns[1] = np.arange(10) + 1  # the second pixel of the first column
    columns[16, 800:] = 255  # marks each class's last three images
    columns[255] = 255
    savemat(tmp_path / "usps_all.mat", {"data": columns})
    images, labels = splits.read_usps(tmp_path)
    np.testing.assert_array_equal(images[:, 1, 0, 0] % 10, labels)

    args = argparse.Namespace(preset="full")
    used = {}
    run = SimpleNamespace(
        args=args, size=Size(), data_dir=tmp_path, tiny=False, uses_data=used.__setitem__
    )
    fixed, *others = splits.usps(run)
    assert list(used) == ["usps"]
    assert (fixed.test_x[:, 1] == 1).all() and len(others) == 5
    assert len({split.settings["data_hash"] for split in others}) == 5
    for split in (fixed, *others):
        assert np.bincount(split.y).tolist() == [800] * 10 and len(split.test_y) == 30
        assert split.x[:, 1].sum() + split.test_x[:, 1].sum() == 30


def test_missing_usps_says_what_to_supply(tmp_path):
    with pytest.raises(SystemExit, match=r"usps_all\.mat"):
        splits.read_usps(tmp_path)


def test_the_margin_loss_equals_its_loops(rng):
    z, y = rng.normal(size=(15, 2)), np.arange(15) % 3
    targets, d = margin.targets_of(rng.normal(size=(15, 4)), y), cdist(z, z, "sqeuclidean")
    expected = [
        0.3 * d[i, j] + sum(max(0, 1 + d[i, j] - d[i, k]) for k in range(12) if y[k] != y[i])
        for i in range(12)
        for j in targets.partners[i]
        if j < 12
    ]
    value = jax.jit(margin.Margin(0.3))(z, targets, None, mask=np.arange(15) < 12)
    assert value == pytest.approx(np.mean(expected), rel=1e-4)


def test_the_energy_equals_its_loops(rng):
    stored, queries, y = rng.normal(size=(15, 2)), rng.normal(size=(3, 2)), np.arange(15) % 3
    graph = margin.targets_of(stored, y)
    within, across = cdist(stored, stored, "sqeuclidean"), cdist(queries, stored, "sqeuclidean")
    assert (y[graph.partners] == y[:, None]).all()

    def energy(d, label):
        own, others = np.sort(d[y == label])[:3], np.flatnonzero(y != label)
        invaded = sum(max(0, 1 + t - d[i]) for t in own for i in others)
        invading = sum(max(0, 1 + within[i, j] - d[i]) for i in others for j in graph.partners[i])
        return 0.5 * own.sum() + invaded + invading

    expected = [[energy(d, label) for label in range(3)] for d in across]
    np.testing.assert_allclose(margin.energies(queries, stored, graph, 0.5), expected, rtol=1e-4)
