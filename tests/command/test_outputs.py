"""No command may destroy a file or lose a fit."""

import io
import json
import os
import re
import runpy
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import jtemb
from jtemb.cli import run
from jtemb.report.output import prepare_streams, write_table
from jtemb.run import console
from jtemb.run.files import atomic_write


def test_harmful_outputs_are_refused_before_the_work(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).parents[1] / "model/formats/version-1.jtemb", "other")
    for name in ("model", "data/a/1.png", "mine.csv"):
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_bytes(b"precious")
    Path("loop").symlink_to("loop")
    Path("alias.csv").hardlink_to("mine.csv")
    refusals = {
        "plot model data -o data/a/1.png": "is an input",
        "evaluate model data --sheet data/a/1.png": "is an input",
        "predict model mine.csv -o alias.csv": "is an input",
        "fit data --labels mine.csv -o mine.csv": "is an input",
        "predict model data -o model": "is an input",
        "predict model data -o other": "is a model",
        "search model data -o x.png --sheet x.png": "two outputs",
        "fit data -o mine.csv": "is not a model",
        "fit data -o loop": "back to itself",
        "fit data -o mine.csv/model": "not a folder that can be written",
        "embed model data -o x.xlsx": "must end in",
        "embed model data -o x.npz": "must end in",
        "predict model data -o x.npy": "must end in",
    }
    for line, cause in refusals.items():
        assert cause in command(*line.split(), status=1), line
    assert "is a folder" in command("fit", "data", "-o", "models/", status=2)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert "can be written" in command("fit", "data", "-o", "new", status=1)


def test_links_permissions_and_pipes_stay(tmp_path):
    real, link, pipe = (tmp_path / name for name in ("real", "link", "pipe"))
    real.touch(0o600)
    link.symlink_to(real)
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as reader:
        piped = reader.submit(pipe.read_bytes)
        for path in (link, pipe):
            with atomic_write(path) as stream:
                stream.write(b"new")
    assert real.read_bytes() == piped.result() == b"new"
    assert link.is_symlink() and pipe.is_fifo() and stat.S_IMODE(real.stat().st_mode) == 0o600


def test_the_ending_chooses_the_format(tmp_path):
    for name in ("x.json", "x.tsv"):
        write_table(("a", "b"), [(1, "z")], tmp_path / name, as_json=False)
    assert json.loads((tmp_path / "x.json").read_bytes()) == [{"a": 1, "b": "z"}]
    assert (tmp_path / "x.tsv").read_bytes() == b"a\tb\n1\tz\n"


def test_a_failed_save_prints_the_accuracy_and_keeps_the_fit(model, tmp_path, monkeypatch, capsys):
    loaded = jtemb.load(model)
    monkeypatch.setattr("jtemb.model.fitting.fit", lambda *_, **__: loaded)
    faults = [OSError(28, "No space left on device")]

    def fsync(_):
        if faults:
            raise faults.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    assert run(["fit", "anything", "-o", str(tmp_path / "m")]) == 1
    out, err = capsys.readouterr()
    assert (
        "Held-out accuracy" in out and "Wrote" not in out and f"{tmp_path / 'm'}: No space" in err
    )
    assert list(jtemb.load(re.search(r"is in (\S+);", err)[1]).classes_) == list(loaded.classes_)


@pytest.mark.parametrize(("terminal", "written"), [(True, b"\\u03a9"), (False, "Ω".encode())])
def test_a_greek_label_on_a_windows_1252_stream(monkeypatch, terminal, written):
    class Stream(io.TextIOWrapper):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stdout", Stream(io.BytesIO(), "cp1252", write_through=True))
    prepare_streams()
    write_table(("label",), [("Ω",)], None, as_json=False)
    assert written in sys.stdout.buffer.getvalue()


def test_bars_stay_out_of_a_pipe(monkeypatch, capsys):
    monkeypatch.setattr(console, "_QUIET_SECONDS", 0)
    with console.progress_bars() as progress:
        progress("work", 1, 2)
    assert capsys.readouterr().err == ""


def test_only_a_unix_imports_resource(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    source = Path(__file__).parents[2] / "experiments/harness/provenance.py"
    assert "peak_bytes" in runpy.run_path(source)
