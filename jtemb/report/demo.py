"""`jtemb demo`: the whole method on scikit-learn's bundled 8x8 digits."""

from pathlib import Path

from sklearn.pipeline import make_pipeline

from jtemb import NeighborClassifier, PatchFeatures, TEmbedding, figures
from jtemb.data import load_dataset
from jtemb.report import output
from jtemb.run.callbacks import note
from jtemb.run.devices import describe_devices


def demo(target: Path, as_json: bool) -> None:
    note(f"Learning patch features and two embeddings of 8x8 digits on {describe_devices()}.")
    data = load_dataset("digits")
    patches = PatchFeatures(128, patch_size=4, contrast=True, n_rounds=10, random_state=0)
    train, test = patches.fit_transform(data.train_images), patches.transform(data.test_images)
    known, unseen = (x.reshape(len(x), -1) for x in (data.train_images, data.test_images))
    wide = TEmbedding(16, schedule="pooled", random_state=0)
    flat = TEmbedding(2, hidden_layers=(256, 256), learn_alpha=False, random_state=0)
    methods = {
        "pixel k-NN": (make_pipeline(NeighborClassifier()), known, unseen),
        "patch features, t-MCML to 16-D": (make_pipeline(wide, NeighborClassifier()), train, test),
        "patch features, dt-MCML to 2-D": (make_pipeline(flat, NeighborClassifier()), train, test),
    }
    scores = {
        name: model.fit(known, data.train_labels).score(unseen, data.test_labels)
        for name, (model, known, unseen) in methods.items()
    }
    title = f"{len(test)} held-out digits, {list(scores.values())[-1]:.1%} by k-NN in this plane"
    figure = figures.map_figure(flat.transform(test), data.test_labels, data.class_names, title)
    figures.save_figure(figure, target)
    if as_json:
        output.write_json({"accuracy": scores, "picture": str(target)})
    else:
        rows = [(name, f"{score:.1%}") for name, score in scores.items()]
        output.print_columns([("method", "held-out accuracy"), *rows])
        print(f"Wrote {target}")
