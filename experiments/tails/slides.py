"""The slides' largest gap, NCA on USPS in 2-D, with each kernel at its own scale and its best."""

from collections.abc import Sequence

from experiments.harness.cells import classified
from experiments.harness.run import Record, Run
from experiments.harness.splits import Split
from experiments.slides.methods import K
from experiments.slides.splits import usps
from experiments.tails.tuning import Scaled
from jtemb import NeighborClassifier, TEmbedding, core
from jtemb.embedding import sweep

KERNELS = {"t": "Student-t, alpha = 1", "gaussian": "Gaussian"}
_SCALES = (0.03, 0.1, 0.3, 1.0, 3.0)
_ROWS, _SEEDS = 3000, 4


def _errors(run: Run, kernel: str, scales: Sequence[float], split: Split, seed: int) -> list[float]:
    """The slides' recipe, RBMs and then conjugate gradients, on a smaller network."""
    model = TEmbedding(2, hidden_layers=(128, 128, 256), solver="cg", alpha=1, batch_size=1000)
    model.set_params(random_state=seed, checkpoint_dir=run.cache.checkpoints, verbose=False)
    if run.tiny:
        model.set_params(hidden_layers=(8,), pretrain_epochs=1, max_epochs=1)
    pairs = core.PairLoss(core.nca, kernel)
    fitted = sweep(model, [{"objective": Scaled(pairs, x)} for x in scales], *split.train())
    scored = (classified(one, NeighborClassifier(K), split) for one in fitted)
    return [round(100 - one.figures["accuracy"], 2) for one in scored]


def scales_of(run: Run, kernel: str) -> Record:
    """The scale is chosen on training images of the first split that the fits do not use."""
    splits = usps(run)[: 1 if run.tiny else _SEEDS]
    n_rows = min(_ROWS, len(splits[0].y) // 2)
    by_scale = _errors(run, kernel, _SCALES, splits[0].validation(n_rows, n_rows), 0)
    best = _SCALES[by_scale.index(min(by_scale))]
    scales = [1.0] if best == 1 else [1.0, best]
    errors = [
        _errors(run, kernel, scales, split.first(n_rows), seed)
        for seed, split in enumerate(splits, 1)
    ]
    return {
        "kernel": kernel,
        "validation": dict(zip(map(str, _SCALES), by_scale, strict=True)),
        "scale": best,
        "as_written": [one[0] for one in errors],
        "tuned": [one[-1] for one in errors],
    }
