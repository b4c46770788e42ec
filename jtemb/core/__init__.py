"""The whole method in pure JAX: arrays and pytrees in, arrays and pytrees out.

Every function here runs under `jit` and `vmap`, and under `grad` where a gradient means something.
It branches on shapes and static settings only, and so checks no values. `docs/api.md` lists them.
"""

from jtemb.core.augmentation import augment
from jtemb.core.balancing import balanced
from jtemb.core.batches import Batch, Sampler, shuffle
from jtemb.core.directions import fit_preconditioner
from jtemb.core.kernels import log_kernel
from jtemb.core.loss import CentreLoss, Loss, PairLoss, Params
from jtemb.core.maps.base import Map
from jtemb.core.maps.conv import conv
from jtemb.core.maps.linear import linear
from jtemb.core.maps.lookup import lookup
from jtemb.core.maps.mlp import mlp
from jtemb.core.maps.rbm import rbm_start
from jtemb.core.maps.table import table, table_start
from jtemb.core.neighbors import knn_predict, nearest_neighbors
from jtemb.core.objectives import cmm, log_nca, mcml, nca, supcon
from jtemb.core.pairs import summarize_pairs
from jtemb.core.patches.dictionary import best_atoms, learn_dictionary
from jtemb.core.patches.features import Features, extract, learn_features, learn_layered_features
from jtemb.core.patches.layer import Coder, TanhCoder
from jtemb.core.patches.whitening import fit_whitening, whiten
from jtemb.core.pytrees import pytree
from jtemb.core.scores import retrieval
from jtemb.core.solvers.searching import cg, lbfgs
from jtemb.core.solvers.stochastic import adam, muon
from jtemb.core.targets import Pairs, Target, classes, given_pairs, label_vectors, values
from jtemb.core.train import Method, epoch, fit, init, step
from jtemb.core.views import views

__all__ = [
    "Batch",
    "CentreLoss",
    "Coder",
    "Features",
    "Loss",
    "Map",
    "Method",
    "PairLoss",
    "Pairs",
    "Params",
    "Sampler",
    "TanhCoder",
    "Target",
    "adam",
    "augment",
    "balanced",
    "best_atoms",
    "cg",
    "classes",
    "cmm",
    "conv",
    "epoch",
    "extract",
    "fit",
    "fit_preconditioner",
    "fit_whitening",
    "given_pairs",
    "init",
    "knn_predict",
    "label_vectors",
    "lbfgs",
    "learn_dictionary",
    "learn_features",
    "learn_layered_features",
    "linear",
    "log_kernel",
    "log_nca",
    "lookup",
    "mcml",
    "mlp",
    "muon",
    "nca",
    "nearest_neighbors",
    "pytree",
    "rbm_start",
    "retrieval",
    "shuffle",
    "step",
    "summarize_pairs",
    "supcon",
    "table",
    "table_start",
    "values",
    "views",
    "whiten",
]
