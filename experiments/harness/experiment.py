"""The command line that every experiment shares."""

import argparse
import difflib
import fnmatch
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import jax

from experiments.harness import hosts
from experiments.harness.cache import Cache
from experiments.harness.run import FIGURES, PRESETS, Run, Size, published
from experiments.harness.sources import code_digest, files_behind
from jtemb.run.files import cache_folder, drops_damaged_programs

_SIZE_HELP = {
    "train_images": "use only the first N training images",
    "test_images": "use only the first N test images",
    "atoms": "atoms in the dictionary",
    "patches": "patches that the dictionary is learned from",
    "rounds": "rounds of OMP-1",
    "patch_size": "side of a patch, in pixels",
    "dimensions": "dimensions of the embedding",
    "epochs": "most epochs of the paper's schedule",
    "pooled_epochs": "most epochs of the pooled schedule",
    "batch_size": "most rows in a minibatch",
    "iterations": "solver iterations on each minibatch",
    "seeds": "repeats of each cell that draws a subset",
    "neighbors": "use this k, where there is nothing else to choose on a validation part",
}
_PLACES = ("data_dir", "cache_dir", "output")
Flags = dict[str, dict[str, Any]]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def count(text: str) -> dict[str, Any]:
    return {"type": positive, "metavar": "N", "help": text}


TSNE: Flags = {"tsne": {"action": "store_true", "help": "draw a t-SNE map of the test points"}}
SIZE_FLAGS: Flags = {x.name: count(_SIZE_HELP[x.name]) for x in fields(Size)} | {
    "schedule": {
        "choices": ("auto", "paper", "pooled"),
        "help": "auto is pooled for over 1,000 labelled rows that do not stop early, else paper",
    }
}


@dataclass(frozen=True)
class Experiment:
    """`cells(run)` runs each cell that `run.wants`. Call it to parse the command line.

    Each of the `flags` that is given goes into the records' names. The `options` do not.
    """

    name: str
    doc: str | None
    cells: Callable[[Run], None]
    flags: Flags = field(default_factory=dict)
    options: Flags = field(default_factory=dict)
    size: Size = Size()

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        parser = argparse.ArgumentParser(
            description=self.doc, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        sizes, add = parser.add_mutually_exclusive_group(), parser.add_argument
        for name, text in (("quick", "a small size: minutes"), ("tiny", "bundled data, for tests")):
            sizes.add_argument(
                f"--{name}", dest="preset", action="store_const", const=name, help=text
            )
        parser.set_defaults(preset="full")
        add("--list", action="store_true", help="name each cell, with its recorded time and memory")
        add("--only", nargs="+", default=["*"], metavar="CELL", help="names or globs")
        add("--data-dir", type=Path, help="a folder of archives or .npz files")
        add(
            "--cache-dir", type=Path, default=cache_folder(), help="for features and finished cells"
        )
        add("--output", type=Path, help="for records and figures (default: output/full, or /quick)")
        add(
            "--publish",
            action="store_true",
            help="write the checkout's records, figures and tables",
        )
        add("--alone", action="store_true", help="do not join the other hosts of a cluster")
        for name, options in (self.flags | self.options).items():
            add("--" + name.replace("_", "-"), **options)
        args = parser.parse_args(argv)
        if args.publish and (args.output or args.preset == "tiny"):
            parser.error("--publish rules out --output and --tiny")
        return args

    def open(self, args: argparse.Namespace) -> Run:
        flags = {name: getattr(args, name) for name in self.flags}
        given = {name: x for name, x in flags.items() if x is not None and x is not False}
        sizes = {name: value for name, value in given.items() if name in _SIZE_HELP}
        output = args.output or Path("output", args.preset)
        results = published(args.preset) if args.publish else output
        figures = FIGURES if args.publish and args.preset == "full" else output
        size = replace(self.size, **{**PRESETS[args.preset], **sizes})
        departures = "".join(f",{name}={value}" for name, value in given.items())
        cache = Cache(
            args.cache_dir.expanduser(), code_digest(files_behind(self.cells, Experiment))
        )
        return Run(self.name, args, size, cache, results, figures, departures)

    def __call__(self, argv: Sequence[str] | None = None) -> None:
        args = self.parse(argv)
        launch(args, [(self, args)])


def _recorded_cost(run: Run, cell: str) -> str:
    path = published(run.args.preset) / run.name / f"{cell}{run.suffix}.json"
    record = json.loads(path.read_bytes()) if path.exists() else {"runs": []}
    if not (runs := [one for one in record["runs"] if "seconds" in one]):
        return "no recorded time"
    own, shared = sum(x["seconds"] for x in runs), record["settings"].get("feature_seconds", {})
    features = f", after {sum(shared.values()) / 60:.1f} min of features" * bool(shared)
    peak = max(x["peak_gib"] for x in runs)
    return f"{own / 60:6.1f} min {peak:5.1f} GiB on {runs[0]['host']}{features}"


def _named_cells(experiment: Experiment, run: Run) -> list[str]:
    experiment.cells(naming := replace(run, names=[]))
    return list(dict.fromkeys(naming.names or ()))


def _check_only(patterns: Sequence[str], names: Sequence[str]) -> None:
    for pattern in (x for x in patterns if not fnmatch.filter(names, x)):
        nearest = " or ".join(difflib.get_close_matches(pattern, dict.fromkeys(names), 2, 0))
        raise SystemExit(f"No cell matches --only {pattern}. Did you mean {nearest}? See --list.")


def _keep_compiled_programs(folder: Path) -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        warnings.showwarning = drops_damaged_programs(warnings.showwarning, folder)


def _run_cells(experiment: Experiment, run: Run) -> None:
    if hosts.is_first():
        print(f"{run.name}: {run.args.preset} size", file=sys.stderr)
    with redirect_stdout(sys.stdout if hosts.is_first() else io.StringIO()):
        experiment.cells(run)
        print(f"Any records are in {run.results / run.name}, and any figures in {run.figures}")


def launch(args: argparse.Namespace, jobs: Sequence[tuple[Experiment, argparse.Namespace]]) -> None:
    """Check every name before any work, and then list or run the cells."""
    if not (args.list or args.alone):
        # This must come before any array is made, and naming the cells may make one.
        hosts.join_cluster()
    runs = [(experiment, experiment.open(own)) for experiment, own in jobs]
    names = [_named_cells(experiment, run) for experiment, run in runs]
    _check_only(args.only, [name for own in names for name in own])
    wanted = [list(filter(run.wants, own)) for (_, run), own in zip(runs, names, strict=True)]
    if args.list:
        for (_, run), own in zip(runs, wanted, strict=True):
            for name in own:
                print(f"{run.name + ' ' + name + run.suffix:48} {_recorded_cost(run, name)}")
        return
    cache = runs[0][1].cache
    _keep_compiled_programs(cache.root / "compiled")
    # Features from an earlier run would flatter a fit's time.
    os.environ.setdefault("JTEMB_FEATURE_CACHE_GIB", "0")
    hosts.check_alike(repr([wanted, cache.code, _flags_of_the_work(args)]), cache.root)
    for (experiment, run), own in zip(runs, wanted, strict=True):
        if own:
            _run_cells(experiment, run)
    if args.publish and hosts.is_first():
        from experiments.report import update_docs

        update_docs()


def _flags_of_the_work(args: argparse.Namespace) -> dict[str, object]:
    """Each host may have its folders in other places."""
    return {name: value for name, value in vars(args).items() if name not in _PLACES}
