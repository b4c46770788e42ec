"""Section 2.3 of the 2012 paper: a representation, then a linear embedding.

Kernel PCA and maximum variance unfolding (MVU) each make a kernel matrix of a Swiss roll, and then
take the same linear step. Patch features are a third representation, whose dictionary may come
from other images: the transfer cells use STL-10's on CIFAR-10. MVU needs `jtemb[experiments]`.
"""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

from experiments.harness.experiment import SIZE_FLAGS, Experiment
from experiments.harness.features import dictionary_images, featured, paper_features
from experiments.harness.protocol import paper_embedding
from experiments.harness.reduced import REDUCED, reduced_images, validation_cell
from experiments.harness.run import Run
from experiments.stl10 import load_stl10

_NEIGHBORS = 5
_GAMMA = 1.0
_SDP_TOLERANCE = 1e-3


def unfolded_kernel(points: np.ndarray) -> np.ndarray:
    """The centred kernel of greatest trace that keeps the distances between neighbours."""
    import cvxpy as cp

    graph = kneighbors_graph(points, _NEIGHBORS)
    i, j = np.nonzero(np.triu((graph + graph.T).toarray()))
    kernel = cp.Variable((len(points),) * 2, PSD=True)
    lengths = np.sum((points[i] - points[j]) ** 2, axis=1)
    kept = kernel[i, i] + kernel[j, j] - 2 * kernel[i, j] == lengths
    problem = cp.Problem(cp.Maximize(cp.trace(kernel) / len(points)), [kept, cp.sum(kernel) == 0])
    problem.solve(solver=cp.SCS, eps=_SDP_TOLERANCE)
    if kernel.value is None:
        raise ValueError(f"MVU's program is {problem.status}; the neighbours may be disconnected.")
    return np.asarray(kernel.value)


def swiss_roll(run: Run) -> None:
    n_points = {"full": 300, "quick": 150, "tiny": 40}[run.args.preset]
    points, angle = make_swiss_roll(n_points, random_state=0)
    # A narrow roll keeps a few hundred points' neighbours on their own layer.
    points = points * [0.1, 0.05, 0.1]
    settings = {"points": n_points, "neighbors": _NEIGHBORS, "gamma": _GAMMA, "eps": _SDP_TOLERANCE}
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    roll = figure.add_subplot(1, 3, 1, projection="3d", title="Swiss roll", elev=10, azim=-75)
    roll.scatter(*points.T, c=angle)
    roll.set(xticks=[], yticks=[], zticks=[])
    representations = {"kernel PCA": lambda x: rbf_kernel(x, gamma=_GAMMA), "MVU": unfolded_kernel}
    results = {}
    for place, (name, represent) in enumerate(representations.items()):
        kernel, _ = run.cache.array(
            "kernels", {**settings, "method": name}, partial(represent, points)
        )
        flat = KernelPCA(2, kernel="precomputed").fit_transform(kernel)
        results[name] = round(abs(float(spearmanr(flat[:, 0], angle).statistic)), 3)
        axes = figure.add_subplot(1, 3, place + 2)
        axes.scatter(flat[:, 0], flat[:, 1], c=angle, s=14)
        title = f"{name}: rank correlation {results[name]:.2f} with the roll"
        axes.set(title=title, xticks=[], yticks=[])
        axes.set_aspect("equal", adjustable="datalim")
    run.draw("swiss-roll", figure)
    run.repeated("swiss-roll", settings, lambda seed: results, 1)


def cells(run: Run) -> None:
    if run.wants("swiss-roll"):
        swiss_roll(run)
    for cell in filter(run.wants, ("own-dictionary", "transferred-dictionary")):
        sources = None if cell == "own-dictionary" else dictionary_images(load_stl10(run))
        features = featured(run, reduced_images(run), paper_features(run), sources)
        validation_cell(run, cell, paper_embedding(run, "mcml", "pooled"), features)


main = Experiment("two_step", __doc__, cells, SIZE_FLAGS, size=REDUCED)

if __name__ == "__main__":
    main()
