import json
import re
import shlex
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from experiments import run as any_data
from experiments.harness import sources
from experiments.harness.run import ROOT
from experiments.sweep import grid, jobs, tasks
from jtemb.data import load_dataset
from jtemb.run import steps

BETAS = ["--set", "embedding__beta=0.01,0.3"]
FIGURES = ["seed", "accuracy", "alpha", "k"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command at the tiny size, and gives the rows of the one CSV that it wrote."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, dataset="digits", cache="cache"):
        output = tmp_path / f"output-{len(list(tmp_path.glob('output-*')))}"
        places = [f"--cache-dir={tmp_path / cache}", f"--output={output}", f"--dataset={dataset}"]
        any_data.main([*flags, *([] if "--quick" in flags else ["--tiny"]), *places])
        (path,) = output.glob("*-runs*.csv")
        return pd.read_csv(path), output

    return run


@pytest.fixture
def fits(monkeypatch):
    """The jobs of each call that fits, and its split."""
    calls, fit_together = [], jobs.fit_together

    def noted(run, together, split):
        calls.append((together, split))
        return fit_together(run, together, split)

    monkeypatch.setattr(jobs, "fit_together", noted)
    return calls


def digits_file(path, train_classes, test_classes):
    data, arrays = load_dataset("digits"), {}
    for part, classes in (("train", train_classes), ("test", test_classes)):
        images, labels = getattr(data, f"{part}_images"), getattr(data, f"{part}_labels")
        kept = np.isin(labels, classes)
        arrays |= {f"{part}_images": images[kept], f"{part}_labels": labels[kept]}
    np.savez(path, **arrays)
    return path


def test_a_grid_gives_a_row_for_each_point_and_seed_and_its_curves(run, fits):
    rows, output = run(*BETAS, "--set", "features__n_atoms=8,16", "--seeds=2")
    keys = ["embedding__beta", "features__n_atoms", "seed"]
    assert rows[keys].to_numpy().tolist() == [*map(list, product([0.01, 0.3], [8, 16], [0, 1]))]
    assert [len(together) for together, _ in fits] == [2] * 4
    epochs = pd.read_csv(*output.glob("*-epochs*.csv"))
    for row in rows.to_dict("records"):
        name = "digits-paper" + "".join(f",{key}={row[key]}" for key in keys[:2])
        (record,) = (json.loads(x.read_bytes()) for x in output.glob(f"run/{name},*"))
        assert record["settings"]["fit"]["beta"] == row["embedding__beta"]
        assert record["settings"]["length"] == 4 * row["features__n_atoms"]
        result = record["runs"][row["seed"]]["result"]
        own = epochs[(epochs[keys] == [row[key] for key in keys]).all(axis=1)]
        assert row["accuracy"] == result["accuracy"] and own["loss"].tolist() == result["loss"]
    weak, strong = epochs.groupby("embedding__beta")["loss"].mean()
    assert weak < strong
    drawn = {path.stem.split(",")[0] for path in output.glob("*.png")}
    assert drawn == {f"run-digits-{name}" for name in ("comparison", "losses", "scores")}


def test_a_sweep_is_scored_on_training_images_that_it_holds_out(run, fits):
    data = load_dataset("digits")
    train, test = ({x.tobytes() for x in part} for part in (data.train_images, data.test_images))

    def scored(*flags):
        rows, _ = run("--recipe=conv", "--seeds=1", "--set=embedding__max_epochs=1", *flags)
        split = fits[-1][1]
        fitted, scored = ({x.tobytes() for x in part} for part in (split.x, split.test_x))
        assert fitted <= train and not fitted & scored
        return set(rows["scored_on"]), scored <= train, scored <= test

    assert scored(*BETAS) == ({"validation"}, True, False)
    assert scored(*BETAS, "--score-on=test") == ({"test"}, False, True)


def test_leaves_are_vmapped_and_give_what_the_plain_loop_gives(run, as_accelerator, monkeypatch):
    widths, vmapped = [], steps.take_side_by_side

    def counted(calls):
        widths.append(len(calls))
        return vmapped(calls)

    monkeypatch.setattr(steps, "take_side_by_side", counted)
    margins, setting = ["0.1", "0.5"], "--set=embedding__objective__margin="
    given = [
        "--recipe=proxy-anchor",
        "--neighbors=5",
        "--seed=1",
        "--score-on=test",
        "--set=embedding__max_epochs=9",
    ]
    rows, output = run(*given, setting + ",".join(margins))
    assert set(widths) == {2}
    losses = pd.read_csv(*output.glob("*-epochs*"))["loss"].to_numpy().reshape(2, -1)
    widths.clear()
    for place, margin in enumerate(margins):
        alone, output = run(*given, setting + margin, cache="other")
        np.testing.assert_allclose(
            pd.read_csv(*output.glob("*-epochs*"))["loss"], losses[place], 1e-3
        )
        assert alone["accuracy"][0] == pytest.approx(rows["accuracy"][place], abs=1)
    assert not widths and (losses[0] < losses[1] - 1).all()


def test_shards_do_each_fit_once_and_a_last_run_gathers_them(run, fits):
    sweep = [*BETAS, "--seeds=2"]
    shards = [run(*sweep, f"--shard={number}/3") for number in range(3)]
    assert [len(rows) for rows, _ in shards] == [1, 1, 2]
    assert not [path for _, output in shards for path in output.rglob("*.json")]
    assert sum(len(together) for together, _ in fits) == 4
    fits.clear()
    whole, keys = run(*sweep)[0], ["embedding__beta", "seed"]
    parts = pd.concat(rows for rows, _ in shards).sort_values(keys, ignore_index=True)
    pd.testing.assert_frame_equal(whole, parts)
    assert not fits


def test_one_seed_is_that_seed_of_a_longer_run(run):
    three, alone = run("--seeds=3")[0], run("--seed=2", cache="other")[0]
    assert alone[FIGURES].to_numpy().tolist() == three[FIGURES].to_numpy().tolist()[2:]
    assert three["alpha"].nunique() == 3


def test_shares_of_the_labels_give_a_learning_curve(run, fits, capsys):
    rows, output = run("--labels=10,100", "--seeds=1")
    assert [split.n_labelled for _, split in fits] == [32, 320] and list(output.glob("*scores*"))
    assert rows["labels"].tolist() == [10, 100] and rows["accuracy"].is_monotonic_increasing
    assert set(rows["scored_on"]) == {"test"} and "Verdict" not in capsys.readouterr().out


def test_a_change_to_what_a_recipe_imports_is_fitted_again(run, fits, tmp_path, monkeypatch):
    """The recipe's arguments stay the same, so only its code can tell."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_flat.py").write_text(
        "from sklearn.preprocessing import FunctionTransformer\n"
        "from my_columns import kept\n"
        "flat = lambda: FunctionTransformer(kept)",
        encoding="utf-8",
    )

    def accuracy(n_columns):
        text = f"def kept(x):\n    return x.reshape(len(x), -1)[:, :{n_columns}]"
        (tmp_path / "my_columns.py").write_text(text, encoding="utf-8")
        sources._source.cache_clear()
        try:
            return run("--recipe=my_flat:flat")[0]["accuracy"][0]
        finally:
            del sys.modules["my_flat"], sys.modules["my_columns"]

    assert accuracy(64) == accuracy(64) > accuracy(4) + 30 and len(fits) == 2


def test_values_are_literals_names_or_imports():
    texts = grid.setting("a__b=(64,),(64, 64),1e-3,false,None,none,t,math:pi").texts
    expected = [(64,), (64, 64), 0.001, False, None, "none", "t", np.pi]
    assert list(map(grid.value_of, texts)) == expected


def test_a_setting_goes_to_the_recipes_that_have_it(capsys):
    margins = "--set=embedding__objective__margin=0.1,0.2"
    any_data.main(["--dataset=digits", "--recipe", "paper", "triplet", margins, "--list"])
    names = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert names == ["paper", *(f"triplet,embedding__objective__margin={x}" for x in (0.1, 0.2))]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set embedding__bta=1", "Did you mean embedding__beta"),
        ("--set beta=1", "is not like embedding__beta"),
        ("--set embedding__beta=1,", "an empty value"),
        ("--set embedding__hidden_layers=(1,2", "brackets"),
        ("--set embedding__beta=1 --set embedding__beta=2", "given twice"),
        ("--set embedding__objective=nowhere:loss", "Cannot load --set"),
        ("--set neighbors__n_neighbors=3 --task retrieval", "No recipe has"),
        ("--shard 2/2", "from 0 to N - 1"),
        ("--shard 0/2 --tsne", "without --shard"),
        ("--seed 0 --seeds 2", "Give one of them"),
        ("--labels 0", "above 0"),
        ("--recipe paper paper", "twice"),
        ("--recipe sklearn.decomposition:PCA triplet", "has no TEmbedding"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused_before_any_work(flags, message, run, capsys):
    with pytest.raises(SystemExit) as refusal:
        run(*flags.split(), dataset="nowhere.npz")
    assert message in str(refusal.value) + capsys.readouterr().err


def test_retrieval_is_scored_on_unseen_classes_as_a_plain_search_scores_it(run, fits, tmp_path):
    (row,) = run("--task=retrieval")[0].to_dict("records")
    ((_, split),), (path,) = fits, (tmp_path / "cache/points").rglob("*.npy")
    assert len(set(split.y)) == len(set(split.test_y)) == 5 and not {*split.y} & {*split.test_y}
    assert split.settings["dictionary_images"] == {"digits train": [len(split.y), 8, 8, 1]}
    points, y = np.load(path), split.test_y
    hits = y[cdist(points, points).argsort(axis=1)[:, 1:]] == y[:, None]
    for k in tasks.KS:
        assert row[f"recall_at_{k}"] == pytest.approx(
            100 * hits[:, :k].any(axis=1).mean(), abs=0.01
        )
    nearest = (own[: own.sum()] for own in hits)
    precisions = [np.mean(x * x.cumsum() / np.arange(1, len(x) + 1)) for x in nearest]
    assert row["map_at_r"] == pytest.approx(100 * np.mean(precisions), abs=0.01)
    assert "accuracy" not in row


def test_a_sweep_of_retrieval_never_meets_the_test_classes():
    task = tasks.TASKS["retrieval"]
    test = task.for_test(load_dataset("digits"))
    validation = task.for_validation(test)
    parts = [{*validation.train_labels}, {*validation.test_labels}, {*test.test_labels}]
    assert list(map(len, parts)) == [3, 2, 5] and len(set.union(*parts)) == 10
    with pytest.raises(SystemExit, match="two classes to train on and two to score"):
        task.for_validation(validation)


def test_classes_that_were_never_seen_are_not_scored_by_accuracy(run, fits, tmp_path, capsys):
    apart = digits_file(tmp_path / "apart.npz", range(7), [7, 8, 9])
    with pytest.raises(SystemExit, match=r"share no class.*--task retrieval"):
        run(dataset=apart)
    rows, _ = run("--task=retrieval", dataset=apart)
    assert set(fits[-1][1].test_y) == {7, 8, 9} and rows["recall_at_1"][0] > 50
    rows, _ = run(dataset=digits_file(tmp_path / "some.npz", range(5), range(10)))
    assert "test images are left out" in capsys.readouterr().err and rows["accuracy"][0] > 80
    with pytest.raises(SystemExit, match="two classes to score"):
        run("--task=retrieval", dataset=digits_file(tmp_path / "one.npz", range(9), [9]))


def commands():
    """The page's examples that need no download."""
    page = (ROOT / "docs/experiments.md").read_text(encoding="utf-8").replace("\\\n", "")
    return re.findall(r"(?m)^python -m experiments\.run (--dataset digits.*)", page)


@pytest.mark.slow
@pytest.mark.parametrize("command", commands())
def test_the_commands_in_the_docs_run_and_learn(command, run):
    flags = shlex.split(command.replace("$SLURM_ARRAY_TASK_ID", "1"))
    rows, _ = run(*flags, "--seeds=1")
    scores = rows["recall_at_1"] if "retrieval" in flags else rows["accuracy"]
    assert scores.min() > 40 and scores.max() > 70


def test_the_python_in_the_docs_runs_as_pasted():
    page = (ROOT / "docs/experiments.md").read_text(encoding="utf-8")
    codes, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    for code in codes:
        exec(code, names)
    sizes = [np.linalg.norm(model.params_) for model in names["models"]]
    assert len(sizes) == 3 and sizes == sorted(sizes, reverse=True)
    assert names["found"].recall[0] > 0.9
