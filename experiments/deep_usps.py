"""Table 1 of the 2010 slides: six splits of USPS, in 2 and 30 dimensions, with the 2-D pictures.

Cells are named METHOD-2d and METHOD-30d, and pixels. The methods are dt-mcml, dt-nca (each also
with -fixed for alpha = d - 1, and -slides for the slides' recipe), dg-mcml, dg-nca, pca, mcml,
autoencoder, tsne, lmnn, dnet-knn and, with `jtemb[peers]`, umap.
--data-dir must hold usps_all.mat or usps.npz.
"""

from collections.abc import Sequence

from experiments.harness.run import start
from experiments.slides.cells import slides_parser, slides_table
from experiments.slides.splits import usps


def main(argv: Sequence[str] | None = None) -> None:
    with start("deep_usps", slides_parser(__doc__).parse_args(argv)) as run:
        slides_table(run, usps(run)[: run.args.repeats])


if __name__ == "__main__":
    main()
