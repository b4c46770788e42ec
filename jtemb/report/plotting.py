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

from jtemb.classify.stored import has_target
from jtemb.classify.voting import Electorate
from jtemb.data.items import label_texts, texts
from jtemb.embedding.estimator import TEmbedding
from jtemb.model.curation import with_answers
from jtemb.model.scores import score_report
from jtemb.model.seeing import Seen, known_rows, opened, see
from jtemb.model.verbs import strangeness
from jtemb.run.files import atomic_write

MOST_LOSS = 0.03
_MOST_LAID_OUT, _STEPS = 10_000, 600
_FRAME_HEIGHT = 760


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
    neighbors: Any = field(repr=False)

    @property
    def headline(self) -> str:
        if (report := self.scores["model"]) is None:
            cause = "were all trained on" if self.items["trained"].any() else "have no labels"
            return f"No score: these items {cause}"
        on = f"on {report['n']:,} items, each held out of training"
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
        return (
            f'<iframe title="{escape(self.title)}" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:{_FRAME_HEIGHT}px;border:0" '
            f'srcdoc="{escape(self.html)}"></iframe>'
        )


def _plane(points: np.ndarray, of_values: bool) -> TEmbedding:
    """Parametric t-SNE, which sees no label. Values lie along a few directions, and get PCA."""
    points = points[np.random.default_rng(0).permutation(len(points))[:_MOST_LAID_OUT]]
    plane = TEmbedding(2, standardize=False, random_state=0)
    if of_values or points.shape[1] <= 2:
        return plane.set_params(objective="pca").fit(points)
    epochs = -(-_STEPS // -(-len(points) // 250))
    network = {"hidden_layers": (128, 128), "dropout": 0.0, "learn_alpha": False}
    return plane.set_params(**network, learning_rate=0.005, max_epochs=epochs).fit(points)


def _answered(neighbors: Any, seen: Seen) -> tuple[pd.DataFrame, np.ndarray]:
    """Each item's answer and point. A stored one has those of the fold that held it out."""
    (items, table), stored, rows = seen, neighbors.items_, known_rows(neighbors, seen)
    folds = np.where(rows < 0, -1, stored["fold"][rows] if "fold" in stored else -1)
    held, points = folds >= 0, table["point"].copy()
    trained = (rows >= 0) & ~held & has_target(stored["target"][rows])
    if of_values := is_regressor(neighbors):
        own = np.where(items.labelled, items.labels, np.nan).astype(float)
    else:
        own = pd.Index(label_texts(neighbors.classes_)).get_indexer(label_texts(items.labels))
    answers = neighbors.answers(points, own)
    if not of_values and not hasattr(neighbors, "kernel_"):
        answers["probability"] = neighbors.predict_proba(points).max(axis=1)
    for name in answers.keys() & stored.keys():
        answers[name][held] = stored[name][rows[held]]
    points[held], said = stored.get("unseen", stored["point"])[rows[held]], answers.pop("predicted")
    wrong, sure = items.labelled & (said != own), answers["probability"]
    if of_values:
        answers["doubt"] = abs(said - own)
        wrong &= answers["doubt"] > 2 * np.mean(
            answers["doubt"][items.labelled] if wrong.any() else 0
        )
    else:
        changed = held & (own != stored["target"][rows])
        answers["doubt"][changed] = np.where(wrong, sure, 1 - sure)[changed]
        answers["doubt"][trained | ~items.labelled] = np.nan
    labels = {
        "label": pd.Series(items.labels).where(items.labelled),
        "prediction": neighbors.named(said),
    }
    marks = {"wrong": wrong, "trained": trained, "stored": rows, "fold": folds}
    return pd.DataFrame(labels | answers | marks).infer_objects(), points


def _scores(neighbors: Any, items: pd.DataFrame, flat_voters: np.ndarray) -> dict[str, Any]:
    scored, (voters, _, targets) = (
        items[items["label"].notna() & ~items["trained"]],
        neighbors.labelled(),
    )
    if scored.empty:
        reported = getattr(neighbors, "report_", {}).get("held_out")
        return {"model": reported if items["trained"].any() else None, "held_out": None}
    flat, said = scored[["x", "y"]].to_numpy(), np.zeros(len(scored), targets.dtype)
    for fold, rows in scored.groupby("fold").indices.items():
        others = neighbors.items_["fold"][voters] != fold if fold >= 0 else slice(None)
        electorate = Electorate(flat_voters[others], targets[others])
        said[rows] = electorate.answers(flat[rows], [neighbors.n_neighbors_])[0]
    plain: Any = (lambda x: np.array(x, float)) if is_regressor(neighbors) else label_texts
    answers = {"model": scored["prediction"], "held_out": neighbors.named(said)}
    return {name: score_report(plain(x), plain(scored["label"])) for name, x in answers.items()}


def plot(model: Any, X: Any, y: Any = None, *, names: Any = None, **flags: Any) -> Page:
    """The model's report on `X`: its map, confusion matrix and items, linked.

    A stored item is shown with its out-of-fold answer, and where that fold's map put it. `names`
    are by default the files' names or the rows' numbers, and `show=` names ignored columns to show.
    """
    subject = Path(model).name if isinstance(model, str | os.PathLike) else "jtemb"
    model = opened(model)
    seen, neighbors = see(model, X, y, "sketch", {"thumbnails": True, **flags}), model[-1]
    with suppress(NotFittedError):
        neighbors = with_answers(model)
    names = X.index if names is None and isinstance(X, pd.DataFrame) else names
    given = seen.items if names is None else replace(seen.items, names=texts(names))
    if len(given) != len(seen.items):
        raise ValueError(f"X has {len(seen.items)} rows, but there are {len(given)} names.")
    items, points = _answered(neighbors, seen)
    anchors = neighbors.items_.get("unseen", neighbors.items_["point"])[neighbors.labelled()[0]]
    plane = _plane(anchors, is_regressor(neighbors))
    places = pd.DataFrame(plane.transform(points), columns=["x", "y"])
    places.insert(0, "name", given.names)
    items = places.join(items).assign(unfamiliar=strangeness(model, seen) > 1)
    scores = _scores(neighbors, items, plane.transform(anchors))
    return Page(subject, scores, items, given, points, neighbors)
