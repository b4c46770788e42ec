"""The changes that made the "best" recipe, on reduced problems that never touch a test set."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from experiments.harness.cells import cell
from experiments.harness.features import featured, paper_features
from experiments.harness.presets import flattened, sized_preset
from experiments.harness.protocol import paper_embedding
from experiments.harness.reduced import REDUCED, reduced_images
from experiments.harness.run import PRESETS, Run
from jtemb import TEmbedding

SIZES = {
    "cifar10": replace(REDUCED, train_images=5000, test_images=5000),
    # The paper's features then have the length of the layers'.
    "mnist": replace(REDUCED, train_images=10_000, test_images=20_000, atoms=1024),
}
_ATOMS = 256


def recipes(run: Run, data: str) -> dict[str, tuple[Any, Any]]:
    """Each cell's features and embedding."""
    best = sized_preset(run, "best")
    layers, line = best["features"], best["embedding"]
    layers.set_params(n_atoms=min(_ATOMS, layers.n_atoms))
    paper = paper_features(run), paper_embedding(run, "mcml", "pooled")
    if data == "mnist":
        return {"mnist-paper": paper, "mnist-layers": (layers, line)}
    epochs = min(10, run.size.epochs)
    maps = {
        "base": line,
        "cmm": clone(line).set_params(objective="cmm"),
        "minibatches": clone(line).set_params(schedule="paper", batch_size=1000, max_epochs=epochs),
        "linear-2d": clone(line).set_params(n_components=2),
        "deep-2d": TEmbedding(
            2,
            hidden_layers=(run.size.atoms,),
            learning_rate=1e-3,
            standardize=False,
            max_epochs=2 * epochs,
        ),
        "linear-deep-2d": flattened(line),
    }
    return {
        "paper": paper,
        "mirror": (clone(layers).set_params(symmetry="mirror"), line),
        **{name: (layers, map_) for name, map_ in maps.items()},
    }


def run_cells(whole: Run) -> None:
    for data, size in SIZES.items():
        run = replace(whole, size=replace(size, **PRESETS[whole.args.preset]))
        for name, (features, embedding) in recipes(run, data).items():
            if run.wants(f"try-{name}"):
                split = featured(run, reduced_images(run, data), features)
                cell(run, f"try-{name}", embedding, [split])
