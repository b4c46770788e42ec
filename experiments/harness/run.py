"""One run of an experiment: its size, its data, and the records that it writes."""

import argparse
import fnmatch
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.harness import hosts
from experiments.harness.cache import Cache, Settings, write_json
from experiments.harness.identity import PUBLISHED_DATA, data_digest
from experiments.harness.provenance import timed
from jtemb.data import Dataset, default_data_dir, load_dataset
from jtemb.figures import save_figure

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "experiments" / "results"
FIGURES = ROOT / "docs" / "figures"
_SCORES = ("accuracy", "recall_at_1", "map_at_r")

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


def published(preset: str) -> Path:
    """The committed records of this size."""
    return RESULTS if preset == "full" else RESULTS / preset


def mean_figures(runs: Sequence[Record]) -> Record:
    """The mean of each number in the runs' results, and the first one's other single entries."""
    return {
        key: round(float(np.mean([run["result"].get(key) or 0 for run in runs])), 4)
        if isinstance(value, int | float)
        else value
        for key, value in runs[0]["result"].items()
        if not isinstance(value, list) and key != "seed"
    }


def _recorded_figures(path: Path) -> str | None:
    if not path.exists():
        return None
    means = mean_figures(json.loads(path.read_bytes())["runs"])
    if scores := [f"{key} {means[key]:.1f}" for key in _SCORES if key in means]:
        return " and ".join(scores)
    untimed = {key: value for key, value in means.items() if "seconds" not in key}
    return json.dumps(untimed) if untimed else None


def _to_expect(record: Path) -> str:
    """A small size scores far below the tables, which could be taken for a fault."""
    quick, full = (_recorded_figures(published(size) / record) for size in ("quick", "full"))
    if quick and full:
        return f"Expect {quick} at this size, or near it. The full size has {full}."
    if quick:
        return f"Expect {quick} at this size, or near it."
    if full:
        return f"The full size has {full}. Expect worse at this size, which has no record."
    return "No figure to expect: this cell has no record with these flags and data."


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
    names: list[str] | None = None
    """If this is a list, the run only adds its cells' names to it."""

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
        """An experiment reads no data but for a cell that is wanted."""
        if self.names is not None:
            self.names.append(cell)
        return self.names is None and any(fnmatch.fnmatchcase(cell, x) for x in self.args.only)

    def load(self, name: str, side: int | None = None) -> Dataset:
        """Data that cannot be had is one line. Any other failure keeps its traceback."""
        try:
            with hosts.first_before_others():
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
        return self.measured_together([settings], lambda _: [compute()])[0]

    def measured_together(
        self, settings: Sequence[Settings], compute: Callable[[list[int]], list[Record]]
    ) -> list[Record]:
        """As `measured`. `compute` gets the places of the unfinished ones, which share its time."""
        paths = [self.cache.path("runs", one, ".json") for one in settings]
        if unfinished := [place for place, path in enumerate(paths) if not hosts.exists(path)]:
            whole = timed(partial(compute, unfinished))
            times = {x: round(whole[x] / len(unfinished), 1) for x in ("seconds", "cpu_seconds")}
            for place, result in zip(unfinished, whole["result"], strict=True):
                write_json(paths[place], {**whole, **times, "result": result})
        return [json.loads(path.read_text(encoding="utf-8")) for path in paths]

    def record(self, cell: str, settings: Settings, runs: Sequence[Record]) -> None:
        """Write one cell's record, and print the means of its figures."""
        name = Path(self.name, f"{cell}{self.suffix}.json")
        write_json(self.results / name, {"settings": settings, "runs": list(runs)})
        print(f"{self.name} {cell}: {json.dumps(mean_figures(runs))}", flush=True)
        if self.args.preset == "quick" and not self.args.publish:
            print(f"  {_to_expect(name)}", flush=True)

    def repeated(
        self, cell: str, settings: Settings, compute: Callable[[int], Record], n: int | None = None
    ) -> None:
        """Record `compute(seed)` for `n` seeds, or for the run's."""
        keys = [{**settings, "cell": cell, "seed": seed} for seed in range(n or self.size.seeds)]
        self.record(cell, settings, [self.measured(x, partial(compute, x["seed"])) for x in keys])

    def figure(self, name: str) -> Path:
        return self.figures / f"{self.name}-{name}{self.suffix}.png"

    def draw(self, name: str, figure: Figure) -> None:
        if hosts.is_first():
            save_figure(figure, self.figure(name))
