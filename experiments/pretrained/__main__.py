"""Pretrained features, probabilities, unfamiliar items, and the verbs that mend data.

Cells are named TASK-FEATURES-SET. The tasks are accuracy, confidence, audit, suggest and add.
The features are resnet18, dinov2 and patches. The sets are cifar10, and textures, faces and
objects, which are NAME.npz in --data-dir with arrays `images` and `labels`. It needs
`jtemb[pretrained]`, and the audit's peer needs `jtemb[peers]`.
"""

from collections.abc import Callable
from functools import partial

from experiments.harness.cache import hash_arrays
from experiments.harness.experiment import Experiment
from experiments.harness.run import Record, Run
from experiments.pretrained import accuracy, confidence, curation
from experiments.pretrained.sets import BACKBONES, NAMES, Pool, pool

TASKS: dict[str, Callable[[Run, Pool, str, int], Record]] = {
    "accuracy": accuracy.on_backbone,
    "confidence": confidence.confidence,
    "audit": curation.audit,
    "suggest": curation.suggest,
    "add": curation.add,
}
# Faces have too few images to pick from.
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


def cells(run: Run) -> None:
    for task, features, name in CELLS:
        if run.wants(cell := f"{task}-{features}-{name}"):
            data = pool(run, name)
            settings = {"validation": run.args.validation, "data": hash_arrays(data.images)}
            measure = partial(TASKS[task], run, data, features)
            run.repeated(cell, settings, measure)


main = Experiment(
    "pretrained",
    __doc__,
    cells,
    {"validation": {"action": "store_true", "help": "other splits, and no test set"}},
)

if __name__ == "__main__":
    main()
