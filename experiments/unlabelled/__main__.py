"""Data with no labels, and classes that training never saw.

map-SET draws rows beside UMAP and openTSNE (`jtemb[peers]`), and map-scale times up to a million.
first-labels and unseen-FEATURES-SET need `jtemb[pretrained]`. views and patch-map draw CIFAR-10.
omniglot reads omniglot.npz in --data-dir, with train_ and test_ images, labels and alphabets.
"""

from collections.abc import Callable
from functools import partial

from experiments.harness.experiment import Experiment
from experiments.harness.run import Record, Run
from experiments.unlabelled import images, maps, search

# Each cell's work for one seed, and whether it is repeated.
CELLS: dict[str, tuple[Callable[[Run, int], Record], bool]] = {
    **{f"map-{name}": (partial(maps.beside_peers, name), False) for name in maps.SETS},
    "map-scale": (maps.scale, False),
    "first-labels": (search.first_labels, True),
    **{f"unseen-{f}-{name}": (partial(search.unseen, f, name), True) for f, name in search.UNSEEN},
    "views": (images.views, False),
    "patch-map": (images.patch_map, False),
    "omniglot": (images.omniglot, False),
}


def cells(run: Run) -> None:
    for name in filter(run.wants, CELLS):
        work, repeated = CELLS[name]
        n_seeds = 5 if repeated and run.args.preset == "full" else 1
        settings = {"size": run.args.preset, "folder": run.data_dir.name}
        run.repeated(name, settings, partial(work, run), n_seeds)


main = Experiment("unlabelled", __doc__, cells)

if __name__ == "__main__":
    main()
