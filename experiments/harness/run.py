"""One run of an experiment: its flags, its size, and the records that it writes."""

import argparse
import fnmatch
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import jax

from experiments.harness.cache import Cache, Settings, write_json
from experiments.harness.identity import PUBLISHED_DATA, data_digest
from experiments.harness.provenance import Stopwatch, provenance
from jtemb.data import Dataset, default_data_dir, load_dataset
from jtemb.run.files import cache_folder, drops_damaged_programs

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "experiments" / "results"
FIGURES = ROOT / "docs" / "figures"

Record = dict[str, Any]


@dataclass(frozen=True)
class Size:
    """Every size of an experiment. The defaults are the 2012 paper's; None means all."""

    train_images: int | None = None
    test_images: int | None = None
    atoms: int = 4000
    patches: int = 400_000
    rounds: int = 50
    patch_size: int = 9
    dimensions: int = 50
    epochs: int = 50
    pooled_epochs: int = 2
    batch_size: int = 3000
    iterations: int = 10
    seeds: int = 3
    neighbors: int | None = None


_HELP = {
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
_QUICK = {"train_images": 3000, "test_images": 1000, "atoms": 128, "patches": 20_000, "rounds": 10}
_TINY = {"train_images": 320, "test_images": 128, "atoms": 16, "patches": 2000, "rounds": 2}
PRESETS: dict[str, dict[str, Any]] = {
    "full": {},
    "quick": {**_QUICK, "dimensions": 20, "epochs": 3, "pooled_epochs": 1, "seeds": 1},
    "tiny": {
        **_TINY,
        "patch_size": 4,
        "dimensions": 4,
        "epochs": 2,
        "pooled_epochs": 1,
        "seeds": 1,
    },
}


@dataclass(frozen=True)
class Run:
    name: str
    args: argparse.Namespace
    size: Size
    cache: Cache
    results: Path
    figures: Path
    departures: str
    """The flags that depart from the defaults."""
    other_data: set[str] = field(default_factory=set)
    """The digests of the data read so far that the committed records were not made from."""
    matched: set[str] = field(default_factory=set)
    """The patterns of --only that have named a cell."""

    @property
    def suffix(self) -> str:
        """What keeps a record with other flags or other data apart from the tables'."""
        return self.departures + "".join(f",data={digest}" for digest in sorted(self.other_data))

    def uses_data(self, name: str, digest: str) -> None:
        if PUBLISHED_DATA.get(name) != digest:
            self.other_data.add(digest)

    def note_data(self, data: Dataset) -> None:
        arrays = (data.train_images, data.train_labels, data.unlabeled_images, data.folds)
        self.uses_data(data.name, data_digest(*arrays, test=(data.test_images, data.test_labels)))

    @property
    def data_dir(self) -> Path:
        """Where the files lie that no library can fetch."""
        return Path(self.args.data_dir or default_data_dir()).expanduser()

    @property
    def tiny(self) -> bool:
        return bool(self.args.preset == "tiny")

    def wants(self, cell: str) -> bool:
        patterns = [pattern for pattern in self.args.only if fnmatch.fnmatchcase(cell, pattern)]
        self.matched.update(patterns)
        return bool(patterns)

    def load(self, name: str, side: int | None = None) -> Dataset:
        """Data that cannot be had is one line. Any other failure keeps its traceback."""
        try:
            return load_dataset(name, self.args.data_dir, side=side)
        except (OSError, ValueError) as error:
            raise SystemExit(f"{self.name}: {error}") from error

    def dataset(self, name: str, side: int | None = None) -> Dataset:
        """The named set cut to this run's size; the bundled digits stand in at the tiny size."""
        data = self.load(name := "digits" if self.tiny else name)
        self.note_data(data)
        data = data if side is None or self.tiny else self.load(name, side)
        train, test = slice(self.size.train_images), slice(self.size.test_images)
        return replace(
            data,
            train_images=data.train_images[train],
            train_labels=data.train_labels[train],
            test_images=data.test_images[test],
            test_labels=data.test_labels[test],
        )

    def measured(self, settings: Settings, compute: Callable[[], Record]) -> Record:
        """What `compute` returns, with its cost and origin, from the cache if it has finished."""
        path = self.cache.path("runs", settings, ".json")
        if not path.exists():
            watch = Stopwatch()
            result = compute()
            write_json(path, {"result": result, **watch.read(), **provenance()})
        record: Record = json.loads(path.read_text(encoding="utf-8"))
        return record

    def record(self, cell: str, settings: Settings, runs: Sequence[Record], summary: str) -> None:
        """Write one cell's record, and print its summary."""
        path = self.results / self.name / f"{cell}{self.suffix}.json"
        write_json(path, {"settings": settings, "runs": list(runs)})
        print(f"{self.name} {cell}: {summary}", flush=True)

    def figure(self, name: str) -> Path:
        return self.figures / f"{self.name}-{name}{self.suffix}.png"


def parser(description: str | None, *, sizes: bool = True) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    presets = flags.add_mutually_exclusive_group()
    for name, text in (("quick", "a small size: minutes"), ("tiny", "bundled data, for tests")):
        presets.add_argument(
            f"--{name}", dest="preset", action="store_const", const=name, help=text
        )
    flags.set_defaults(preset="full")
    flags.add_argument("--only", nargs="+", default=["*"], metavar="CELL", help="names or globs")
    flags.add_argument("--data-dir", type=Path, help="a folder of archives or .npz files")
    flags.add_argument(
        "--cache-dir",
        type=Path,
        default=cache_folder(),
        help="where features, checkpoints and finished cells are kept (default: %(default)s)",
    )
    flags.add_argument(
        "--output",
        type=Path,
        help="a folder for records and figures (default: experiments/results and docs/figures; "
        "output/quick and output/tiny for those sizes)",
    )
    if sizes:
        flags.add_argument(
            "--schedule",
            choices=("auto", "paper", "pooled"),
            help="auto, the default, is pooled for over 1,000 labelled rows that do not "
            "stop early, and else paper",
        )
        for size in fields(Size):
            flag = "--" + size.name.replace("_", "-")
            flags.add_argument(flag, type=positive, metavar="N", help=_HELP[size.name])
    return flags


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


class NoSuchCell(SystemExit):
    def __init__(self, name: str, patterns: set[str]) -> None:
        super().__init__(
            f"{name}: no cell matches --only {' '.join(sorted(patterns))}. See --help."
        )
        self.patterns = patterns


@contextmanager
def start(name: str, args: argparse.Namespace, full: Size = Size(), **own: Any) -> Iterator[Run]:
    """Open a run. `own` holds the experiment's own flags, each None unless the user gave it."""
    given = {f.name: v for f in fields(Size) if (v := getattr(args, f.name, None)) is not None}
    departures = {**given, "schedule": getattr(args, "schedule", None), **own}
    output = args.output or (None if args.preset == "full" else Path("output", args.preset))
    cache = Cache(args.cache_dir.expanduser())
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache.root / "compiled"))
        warnings.showwarning = drops_damaged_programs(warnings.showwarning, cache.root / "compiled")
    print(f"{name}: {args.preset} size", file=sys.stderr)
    run = Run(
        name,
        args,
        replace(full, **{**PRESETS[args.preset], **given}),
        cache,
        output or RESULTS,
        output or FIGURES,
        "".join(f",{k}={v}" for k, v in departures.items() if v is not None),
    )
    yield run
    if unmatched := set(args.only) - run.matched - {"*"}:
        raise NoSuchCell(name, unmatched)
