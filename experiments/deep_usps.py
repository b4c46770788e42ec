"""Table 1 of the 2010 slides: six splits of USPS, in 2 and 30 dimensions, with the 2-D pictures.

Cells are named METHOD-2d and METHOD-30d, and pixels. The methods are dt-mcml, dt-nca (each also
with -fixed for alpha = d - 1, -slides for the slides' recipe, and -converged for that recipe until
it stops gaining), dg-mcml, dg-nca, pca, mcml, autoencoder, lmnn, dnet-knn and, with
`jtemb[peers]`, umap. --data-dir must hold usps_all.mat or usps.npz.
"""

from functools import cache

from experiments.harness.experiment import Experiment
from experiments.harness.run import Run
from experiments.slides.cells import FLAGS, OPTIONS, slides_table
from experiments.slides.splits import usps


def cells(run: Run) -> None:
    slides_table(run, cache(lambda: usps(run)[: run.args.repeats]))


main = Experiment("deep_usps", __doc__, cells, FLAGS, OPTIONS)

if __name__ == "__main__":
    main()
