"""Table 1 of the 2010 slides: six splits of USPS, in 2 and 30 dimensions, with the 2-D pictures.

Cells are named METHOD-2d and METHOD-30d, and pixels. The methods are dt-mcml, dt-nca (each also
with -fixed for alpha = d - 1, -slides for the slides' recipe, and -converged for that recipe until
it stops gaining), dg-mcml, dg-nca, pca, mcml, autoencoder, tsne, lmnn, dnet-knn and, with
`jtemb[peers]`, umap. The cells choice-OBJECTIVE-ROWS and choice-dnet-knn-EPOCHS are scored on a
fifth of the first split's training images. --data-dir must hold usps_all.mat or usps.npz.
"""

from collections.abc import Sequence

from experiments.harness.cells import cell
from experiments.harness.run import Run, start
from experiments.harness.splits import Split
from experiments.slides.cells import slides_parser, slides_table
from experiments.slides.methods import VOTE, converged, dnet_knn
from experiments.slides.splits import usps, validation_split

BATCH_SIZES = (250, 1000, 5000)
DNET_EPOCHS = (40, 120)


def choices(run: Run, split: Split) -> None:
    for objective, d in (("mcml", 2), ("nca", 30)):
        for rows in BATCH_SIZES:
            if run.wants(name := f"choice-{objective}-{rows}"):
                model = converged(run, d, objective=objective, batch_size=rows)
                cell(run, name, model, [split], VOTE)
    for epochs in DNET_EPOCHS:
        if run.wants(name := f"choice-dnet-knn-{epochs}"):
            model, trial = dnet_knn(run, 30, epochs)
            cell(run, name, model, [split], trial)


def main(argv: Sequence[str] | None = None) -> None:
    args = slides_parser(__doc__).parse_args(argv)
    with start("deep_usps", args, slides_epochs=args.slides_epochs) as run:
        splits = usps(run)[: args.repeats]
        choices(run, validation_split(splits[0]))
        slides_table(run, splits)


if __name__ == "__main__":
    main()
