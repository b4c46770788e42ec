"""`jtemb.plot`: items on a 2-D map, each with its answer, and how far the map can be trusted."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError

from jtemb import core
from jtemb.classify.stored import out_of_fold_points
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.training_data import without_warning
from jtemb.model.identity import known_rows
from jtemb.model.inference import embed_items, strangeness
from jtemb.model.learning import with_answers
from jtemb.model.presets import preset
from jtemb.model.steps import Model, opened
from jtemb.reading.items import NO_LABEL, digest, label_texts, texts
from jtemb.report.scoring import answered, scores_of, with_stored_labels
from jtemb.run.files import atomic_write

MOST_LOSS = 0.03
_FEWEST_LAID_OUT, _MOST_LAID_OUT = 30, 10_000
# A smaller network lays so few out as well, in a third of the time.
_FEW = 896
_FRAME_HEIGHT = 760
# The frame is shut off from the notebook, and so from its storage. This keeps its corrections.
_KEEPER = """const identity = 'IDENTITY', frame = this.contentWindow;
frame.postMessage({identity, kept: localStorage.getItem(identity)}, '*');
window.addEventListener('message', ({source, data}) => {
  if (source !== frame) return;
  localStorage.setItem(identity, data);
  frame.postMessage({identity}, '*');
});"""


@dataclass(frozen=True, eq=False)
class Page:
    """A model's report on some items. A notebook shows it, and `save` writes it.

    Attributes:
        items: a row for each item: `name`, `x`, `y`, `label`, `prediction`, `probability`, `doubt`,
            `wrong`, `unfamiliar`, whether it was `trained` on, and its `stored` row and `fold`.
        scores: of the `model`, and of k-NN in the plane (`held_out`), on the labelled items whose
            answers come from a map that never saw them.
    """

    subject: str
    scores: dict[str, Any]
    items: pd.DataFrame = field(repr=False)
    given: Any = field(repr=False)
    points: np.ndarray = field(repr=False)
    model: Model = field(repr=False)
    sketches: Any = field(repr=False)
    n_stored_labels: int = field(default=0, repr=False)

    @property
    def neighbors(self) -> Any:
        return self.model.neighbors

    @cached_property
    def unlearned(self) -> np.ndarray | None:
        """The second view: each item's (x, y) on a map of the features, which no label shaped."""
        if (
            self.sketches is None
            or not np.ptp(features := self.sketches[:, :-1].astype("f"), 0).any()
        ):
            return None
        return np.asarray(_plane(features).transform(features))

    @cached_property
    def identity(self) -> str:
        """What the browser keeps the log under: the items' keys, contents and labels.

        So a new model's page of the same data goes on with the log, and other data has its own.
        Of an array's rows only the points are at hand, so there each model has its own too.
        """
        given = self.given
        if isinstance(given.values, pd.DataFrame):
            contents = pd.util.hash_pandas_object(given.values, index=False).tolist()
        elif given.ids is not None:
            contents = given.ids.tolist()
        else:
            contents = self.points.round(3).tolist()
        labels = label_texts(given.labels).tolist()
        parts = [given.keys()[1].tolist(), contents, labels, self.model.has_values]
        return "jtemb:" + digest(repr(parts).encode())

    def _n_relabelled(self) -> int:
        """How many of the stored items have another label here than in the model."""
        rows = self.items["stored"].to_numpy()
        theirs = label_texts(self.neighbors.labels()[rows[rows >= 0]])
        ours = label_texts(self.given.labels[rows >= 0])
        return int(np.sum((theirs != NO_LABEL) & (theirs != ours)))

    @property
    def headline(self) -> str:
        if not self.neighbors.has_labels:
            return f"{len(self.items):,} items, on a map that had no labels"
        if (report := self.scores["model"]) is None:
            cause = "were all trained on" if self.items["trained"].any() else "have no labels"
            return f"No score: these items {cause}"
        on = f"on {report['n']:,} items, each held out of training"
        if "count" in self.neighbors.items_:
            on = f"on {report['n']:,} items, which a private model cannot tell from its own"
        if "r2" in report:
            return (
                f"Model R² {report['r2']:.3f}, mean error {report['mean_absolute_error']:.4g}, {on}"
            )
        return f"Model accuracy {report['accuracy']:.1%}, {on}"

    @property
    def title(self) -> str:
        return f"{self.subject}: {self.headline}"

    @property
    def remarks(self) -> list[str]:
        lines, whole, plane = [], self.scores["model"], self.scores["held_out"]
        if plane is not None:
            key = "r2" if "r2" in plane else "accuracy"
            score = f"R² {plane[key]:.3f}" if key == "r2" else f"{plane[key]:.1%}"
            lines.append(f"The 2-D plane alone scores {score}.")
            if whole[key] - plane[key] > MOST_LOSS:
                lines[0] += " That is well below the model: do not judge it by where the dots lie."
        if n_trained := self.items["trained"].sum():
            lines.append(
                f"{n_trained:,} items were trained on, so their places and predictions flatter."
            )
        if self.n_stored_labels:
            lines.append(f"{self.n_stored_labels:,} label(s) come from the model, not the data.")
        if n_relabelled := self._n_relabelled():
            lines.append(f"{n_relabelled:,} label(s) differ from the model's.")
        return lines

    @cached_property
    def html(self) -> str:
        """One file, which makes no request."""
        # Drawing is slow to import, and `from jtemb import *` should not wait for it.
        from jtemb.report import content, page

        return page.html_of(content.page_report(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page or, to a `.png`, its map."""
        if Path(path).suffix.lower() == ".png":
            from jtemb import figures
            from jtemb.report import pictures

            figures.save_figure(pictures.flat_map(self), path)
            return
        text = self.html.encode(errors="xmlcharrefreplace")
        with atomic_write(path) as stream:
            stream.write(text)

    def _repr_html_(self) -> str:
        keeper = _KEEPER.replace("IDENTITY", self.identity)
        return (
            f'<iframe title="{escape(self.title)}" onload="{escape(keeper)}" '
            'sandbox="allow-scripts allow-downloads allow-modals" '
            f'style="width:100%;height:{_FRAME_HEIGHT}px;border:0" '
            f'srcdoc="{escape(self.html)}"></iframe>'
        )


def _plane(points: np.ndarray, straight: bool = False) -> Any:
    """The map with no labels of these points or, if they are few or `straight`, their PCA."""
    points = points[np.random.default_rng(0).permutation(len(points))[:_MOST_LAID_OUT]]
    if straight or points.shape[1] <= 2 or len(points) < _FEWEST_LAID_OUT:
        return TEmbedding(2, objective="pca", standardize=False, random_state=0).fit(points)
    with without_warning():
        # With fewer neighbours, noise falls into clumps.
        flat = preset("map", random_state=0)
        flat.set_params(features__standardize=False, embedding__perplexity=50)
        if len(points) <= _FEW:
            network = core.mlp((64,) * 3, 2, activation="silu")
            flat.set_params(embedding__map=network, embedding__batch_size=128)
        return flat.fit(points)


def plot(model: Any, X: Any, y: Any = None, *, names: Any = None, **flags: Any) -> Page:
    """The model's report on `X`: its map, confusion matrix and items, linked.

    A stored item is shown with its out-of-fold answer, and where that fold's map put it. If `X`
    has no label for it, it has the model's. `names` are by default the files' names or the rows'
    numbers, and `show=` names ignored columns to show.
    """
    subject = Path(model).name if isinstance(model, str | os.PathLike) else "jtemb"
    model = opened(model)
    embedded = embed_items(model, X, y, flags={"thumbnails": True, **flags}, with_sketches=True)
    neighbors = model.neighbors
    with suppress(NotFittedError):
        neighbors = with_answers(model)
    given = embedded.items if names is None else replace(embedded.items, names=texts(names))
    if len(given) != len(embedded.items):
        raise ValueError(f"X has {len(embedded.items)} rows, but there are {len(given)} names.")
    model = replace(model, neighbors=neighbors)
    stored_rows, n_given_labels = known_rows(model, embedded), given.labelled.sum()
    given = with_stored_labels(given, neighbors, stored_rows)
    items, points = answered(neighbors, given, stored_rows, embedded.points)
    rows = neighbors.reference_rows()
    anchors = out_of_fold_points(neighbors.items_)[rows]
    absent = ~np.isin(rows, items["stored"])
    # Values lie along a few directions.
    plane = _plane(np.vstack([points, anchors[absent]]), straight=is_regressor(neighbors))
    places = pd.DataFrame(plane.transform(points), columns=["x", "y"])
    places.insert(0, "name", given.names)
    items = places.join(items).assign(unfamiliar=strangeness(model, embedded) > 1)
    scores = scores_of(neighbors, items, plane.transform(anchors))
    sketches = embedded.table.get("sketch") if neighbors.has_labels else None
    n_stored_labels = int(given.labelled.sum() - n_given_labels)
    return Page(subject, scores, items, given, points, model, sketches, n_stored_labels)
