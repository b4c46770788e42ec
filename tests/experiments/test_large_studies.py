import json

import numpy as np
import pytest

from experiments.harness.verdicts import gap_of_seeds
from experiments.scaling.__main__ import main as scaling
from experiments.tails.__main__ import main as tails
from experiments.tails.problems import Pools
from experiments.tails.tuning import ARMS, GRID, Setting, climb


def results(main, folder, *cells):
    main(["--tiny", "--cache-dir", str(folder), "--output", str(folder), "--only", *cells])
    runs = json.loads((folder / main.name / f"{cells[0]}.json").read_bytes())["runs"]
    return [run["result"] for run in runs]


def test_climbing_finds_a_peak_that_is_several_steps_away():
    peak = Setting(scale=30, beta=0.1, rate=3e-4)

    def score(setting):
        places = [[GRID[name].index(getattr(x, name)) for name in GRID] for x in (setting, peak)]
        return -np.abs(np.subtract(*places)).sum()

    assert climb(score, GRID) == peak


def test_a_draw_keeps_the_pools_apart_and_spoils_only_training_labels():
    rows = np.arange(3000)
    pools = Pools(rows[:, None], rows % 10, np.repeat(["training", "validation", "test"], 1000))
    draw = pools.draw("test", seed=1, wrong=0.4)
    assert draw.x.max() < 1000 and draw.held_x.min() >= 2000
    assert (draw.held_y == draw.held_x[:, 0] % 10).all()
    assert np.mean(draw.y != draw.x[:, 0] % 10) == pytest.approx(0.36, abs=0.04)


def test_a_gap_of_seeds_is_the_paired_t_interval():
    gap = gap_of_seeds([3, 5, 7], [2, 3, 4])
    assert (gap.lead, gap.reach) == pytest.approx((2, 4.3027 / 3**0.5), abs=1e-3)
    assert gap.verdict == "unresolved"


@pytest.mark.slow
def test_the_study_of_the_tail_scores_every_alpha_and_is_drawn(tmp_path):
    (result,) = results(tails, tmp_path, "mnist", "figure")
    assert result["alphas"].keys() == set(ARMS) and min(result["control"]) > 80
    assert len({tuple(arm["accuracy"]) for arm in result["alphas"].values()}) > 2
    assert (tmp_path / "tails-leads.png").exists()


@pytest.mark.slow
def test_the_queries_cell_counts_an_exact_search_as_complete(tmp_path):
    """So few rows get no cells. tests/model/test_many_items.py tests those."""
    (result,) = results(scaling, tmp_path, "queries")
    assert result["points"]["recall"] > 99 and result["search"]["recall"] > 99
