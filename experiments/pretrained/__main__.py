"""Pretrained features, probabilities, unfamiliar items, and the verbs that mend data.

Cells are named TASK-FEATURES-SET. The tasks are accuracy, confidence, audit, suggest and add. The
features are resnet18, dinov2 and patches. The sets are cifar10, and textures, faces and objects,
which are NAME.npz in --data-dir with arrays `images` and `labels`. It needs `jtemb[pretrained]`,
and the audit's peer needs `jtemb[peers]`.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from experiments.harness.cache import hash_arrays
from experiments.harness.run import Record, Run, parser, start
from experiments.pretrained import accuracy, confidence, curation
from experiments.pretrained.sets import BACKBONES, NAMES, Pool, pool


def _accuracy(run: Run, data: Pool, features: str, seed: int) -> Record:
    if features == "patches":
        return accuracy.on_patches(run, data, seed)
    return accuracy.on_backbone(run, data, features, seed)


TASKS: dict[str, Callable[[Run, Pool, str, int], Record]] = {
    "accuracy": _accuracy,
    "confidence": confidence.confidence,
    "audit": curation.audit,
    "suggest": curation.suggest,
    "add": curation.add,
}
# Faces have too few images to pick from, and a regression on patch features is slow to tune.
CELLS = [
    *(("accuracy", features, name) for features in (*BACKBONES, "patches") for name in NAMES),
    *((task, f, name) for task in ("confidence", "audit") for f in BACKBONES for name in NAMES),
    *(
        (task, "patches", name)
        for task in ("confidence", "audit")
        for name in ("cifar10", "textures")
    ),
    *(("suggest", "resnet18", name) for name in NAMES if name != "faces"),
    *(("add", "resnet18", name) for name in NAMES),
]
_SLOWEST = "accuracy-patches-cifar10"


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser(__doc__, sizes=False)
    flags.add_argument("--validation", action="store_true", help="other splits, and no test set")
    args = flags.parse_args(argv)
    with start("pretrained", args, validation=args.validation or None) as run:
        for task, features, name in CELLS:
            if not run.wants(cell := f"{task}-{features}-{name}"):
                continue
            data = pool(run, name)
            settings = {
                "cell": cell,
                "validation": args.validation,
                "data": hash_arrays(data.images),
            }
            measure = partial(TASKS[task], run, data, features)
            seeds = range(1 if cell == _SLOWEST else run.size.seeds)
            runs = [run.measured({**settings, "seed": n}, partial(measure, n)) for n in seeds]
            means = {
                key: np.mean([one["result"][key] for one in runs]) for key in runs[0]["result"]
            }
            run.record(cell, settings, runs, ", ".join(f"{k} {v:.4g}" for k, v in means.items()))


if __name__ == "__main__":
    main()
