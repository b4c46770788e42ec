"""Every released verb and flag, as a script would use it. Only the changelog may change one."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from jtemb.cli import app, run

PATCHES = "--image-size 8 --patch-size 4 --pool-grid 2 --atoms 16"
SCRIPT = f"""
fit images.npz -o a {PATCHES} --contrast --layers 1 --symmetry none --unlabeled images.npz --json
fit images.npz --output b {PATCHES} --no-contrast --time-limit 600 --no-store-items -k 3 --json
fit images.npz -o c --dictionary-from a --pool-grid 2 --store-items --json
fit images.npz -o d --layers 2 --symmetry mirror --atoms 8 --pool-grid 4 --json
fit t.csv -o t --label y --ignore f --decimal , --dimensions 3 --beta 0.1 --neighbors 5 --seed 4 --json
evaluate a images.npz --sheet mistakes.png --json
evaluate t t.csv --label y --decimal , --json
predict t t.csv --decimal , --output labels.csv
predict a images.npz -o labels.json --json
embed t t.csv --decimal , -o points.npy
embed a images.npz --output points.json --json
search a images.npz -k 2 --sheet matches.png --json
search t t.csv --neighbors 2 --decimal , -o matches.csv
plot t t.csv --label y --decimal , -o map.html --json
plot a images.npz --output map.png
fit images.npz -o e --features conv --symmetry none --epochs 12 --dimensions 3 --json
plot e images.npz -o conv.png --json
fit t.csv -o v --label a --ignore y --decimal , --target values --json
audit a -o audit.csv --sheet audit.png
suggest t new.csv -n 2 --decimal , --output worth.json
suggest t new.csv --number 2 --decimal , --json
add t new.csv -o t2 --label y --decimal , --json
remove t2 new.csv --decimal , --json
--version
"""  # noqa: E501


@pytest.mark.slow
def test_a_script_with_every_flag(digits, blobs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("images.npz", images=digits[0][digits[1] < 3], labels=digits[1][digits[1] < 3])
    table = pd.DataFrame(blobs[0], columns=list("abcdef")).assign(y=blobs[1])
    table.to_csv("t.csv", sep=";", decimal=",", index=False)
    table.assign(a=table["a"] + 0.5).to_csv("new.csv", sep=";", decimal=",", index=False)
    printed = []
    for line in SCRIPT.strip().splitlines():
        status, (out, err) = run(line.split()), capsys.readouterr()
        assert status == 0, (line, err)
        printed.append(json.loads(out) if out and "--json" in line else out)

    a, b, c, d, t = (report["picked"] for report in printed[:5])
    asked = {"image_size": "8x8", "patch_size": 4, "pool_grid": 2, "atoms": 16, "layers": 1}
    assert a.items() >= {**asked, "contrast": True, "symmetry": "none"}.items()
    assert (b["contrast"], b["neighbors"], c["contrast"], d["layers"]) == (False, 3, True, 2)
    assert t.items() >= {"dimensions": 3, "beta": 0.1, "neighbors": 5}.items()
    assert printed[4]["seed"] == 4
    assert printed[5]["accuracy"] > 0.9 and printed[6]["accuracy"] > 0.9
    assert printed[15]["picked"]["epochs"] == 12 and printed[16]["held_out"]["accuracy"] > 0.8
    assert list(pd.read_csv("labels.csv"))[:3] == ["row", "label", "probability"]
    assert list(pd.read_csv("matches.csv")) == ["query", "rank", "match", "label", "distance"]
    assert np.load("points.npy").shape == (120, 3) and printed[-1].startswith("jtemb ")
    for name in "mistakes.png matches.png labels.json points.json map.html map.png".split():  # noqa: SIM905
        assert Path(name).stat().st_size > 100


def test_each_flag_on_the_command_page_exists():
    page = (Path(__file__).parents[2] / "docs/command.md").read_text(encoding="utf-8")
    verbs = typer.main.get_command(app).commands.values()
    flags = {x for verb in verbs for one in verb.params for x in (*one.opts, *one.secondary_opts)}
    assert set(re.findall(r"(?<=[ `])--?[a-z][a-z-]*", page)) - {"-m", "--help"} <= flags


@pytest.mark.parametrize("flag", ["-o", "--output"])
def test_the_demo_takes_its_flags(flag, capsys):
    assert run(["demo", flag, "picture.gif", "--json"]) == 1
    assert ".png" in capsys.readouterr().err
