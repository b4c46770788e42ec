"""One recipe on any data set, for several seeds.

    python -m experiments.run --dataset pathmnist.npz --recipe paper --quick
    python -m experiments.run --dataset fashion_mnist --recipe best --seeds 3 --labels 10

A data set is a name of tensorflow-datasets, an .npz file, or a folder with a subfolder a class.
A recipe is one of `jtemb.preset`'s, and the size flags change "paper". k is chosen by leave-one-out
on the training images. The record and a map of the test points go to --output, by default output/.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from experiments.harness import figures, presets
from experiments.harness.cells import cell
from experiments.harness.run import Run, parser, positive, start
from experiments.harness.splits import stratified
from jtemb.data import Dataset


def sampled(run: Run, data: Dataset) -> Dataset:
    """The run's numbers of images, drawn by class: a user's may well be sorted by it."""

    def rows(labels: np.ndarray, most: int | None) -> np.ndarray | slice:
        return stratified(labels, most / len(labels), 0) if most else slice(None)

    train = rows(data.train_labels, run.size.train_images)
    test = rows(data.test_labels, run.size.test_images)
    return replace(
        data,
        train_images=data.train_images[train],
        train_labels=data.train_labels[train],
        test_images=data.test_images[test],
        test_labels=data.test_labels[test],
    )


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser(__doc__)
    flags.add_argument("--dataset", required=True, metavar="NAME", help="a name, file or folder")
    flags.add_argument("--recipe", choices=presets.NAMES, default="paper")
    flags.add_argument("--labels", type=float, metavar="PERCENT", help="a share of the labels")
    flags.add_argument("--symmetry", choices=("none", "mirror", "turns"))
    flags.add_argument("--side", type=positive, help="resample the images to this side")
    args = flags.parse_args(argv)
    if args.labels is not None and not 0 < args.labels <= 100:
        flags.error("--labels must be above 0, and at most 100")
    args.output = args.output or Path("output", args.preset)
    own = {"labels": args.labels, "symmetry": args.symmetry, "side": args.side}
    with start("run", args, **own) as run:
        whole = run.load(args.dataset, args.side)
        run.note_data(whole)
        if not run.wants(name := f"{whole.name}-{args.recipe}"):
            return  # `start` then says that --only matches nothing
        data, splits = sampled(run, whole), []
        if args.recipe == "paper" and args.patch_size is None:
            # The paper's patches are about a third of its images' side.
            most = max(2, min(data.train_images.shape[1:3]) // 3)
            run = replace(run, size=replace(run.size, patch_size=min(run.size.patch_size, most)))
        for seed in range(args.seeds or 1):
            model = presets.sized_preset(run, args.recipe, args.symmetry or "none", seed)
            features = presets.preset_features(run, data, model)
            splits.append(features.subset(stratified(features.y, (args.labels or 100) / 100, seed)))
        _, points = cell(run, name, model["embedding"], splits)
        figures.tsne(run, splits[0], points, f'"{args.recipe}"', name)
        print(f"Wrote {run.results / run.name} and {run.figure(name)}")


if __name__ == "__main__":
    main()
