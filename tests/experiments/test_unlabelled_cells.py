import json

import numpy as np
import pytest

from experiments.unlabelled.__main__ import main
from experiments.unlabelled.images import one_shot


def test_one_shot_is_chance_on_noise_and_harder_within_an_alphabet(rng):
    labels = np.repeat(np.arange(80), 3)
    alphabets, noise = labels // 20, rng.normal(size=(240, 4))
    assert one_shot(noise + 100 * labels[:, None], labels, None) == 100
    by_alphabet = noise + 100 * alphabets[:, None]
    assert one_shot(by_alphabet, labels, alphabets) == pytest.approx(5, abs=2.5)
    assert one_shot(by_alphabet, labels, None) > 15


@pytest.mark.slow
def test_the_cells_run_on_bundled_data(tmp_path):
    cells = ["map-usps", "unseen-patches-cifar10", "views", "omniglot"]
    main(["--tiny", "--output", str(tmp_path), "--cache-dir", str(tmp_path), "--only", *cells])
    found = {
        x.stem: json.loads(x.read_bytes())["runs"][0]["result"] for x in tmp_path.glob("unl*/*")
    }
    assert found["map-usps"]["jtemb"]["accuracy"] > 60 and found["views"]["accuracy"] > 20
    assert found["unseen-patches-cifar10"]["search"]["unseen"] > 50
    assert found["omniglot"]["within"] > 25
