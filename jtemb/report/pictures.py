"""The command's still pictures: sheets of thumbnails, and the 2-D map."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba
from matplotlib.figure import Figure
from PIL import Image
from sklearn.base import is_regressor

from jtemb import figures
from jtemb.reading.items import label_texts

_GREY = "#999999"

Tile = tuple[bytes | None, str]


def sheet(tiles: Sequence[Tile], n_columns: int, title: str) -> Figure:
    """A grid of JPEG thumbnails, each over its caption."""
    n_rows = max(1, -(-len(tiles) // n_columns))
    figure = Figure(figsize=(max(4, 1.4 * n_columns), 1.7 * n_rows + 0.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    cells = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    for axes in cells:
        axes.set_axis_off()
    for axes, (picture, caption) in zip(cells, tiles, strict=False):
        if picture:
            axes.imshow(Image.open(io.BytesIO(picture)).convert("RGB"))
        lines = [line if len(line) <= 22 else "…" + line[-21:] for line in caption.splitlines()]
        axes.set_title("\n".join(lines), fontsize=7, parse_math=False, y=-0.02, va="top", pad=0)
    return figure


def flat_map(page: Any) -> Figure:
    items, wrong, trained = page.given, page.items["wrong"], page.items["trained"]
    figure = Figure(figsize=(7.5, 6.5), layout="constrained")
    axes, points, named = figure.subplots(), page.items[["x", "y"]].to_numpy(), items.labelled
    paint, size = np.tile(to_rgba(_GREY), (len(items), 1)), np.clip(20_000 / len(items), 6, 36)
    if is_regressor(page.neighbors) and named.any():
        scale = ScalarMappable(Normalize(), colormaps["viridis"])
        paint[named] = scale.to_rgba(items.labels[named].astype(float))
        figure.colorbar(scale, ax=axes)
    else:
        classes, codes = np.unique(labels := label_texts(items.labels[named]), return_inverse=True)
        paint[named] = figures.class_colours(len(classes))[codes]
        figures.name_classes(axes, points[named], labels)
    styles: dict[str, tuple[Any, dict[str, Any]]] = {
        "trained on": (trained & ~wrong, {"s": size / 2, "alpha": 0.35, "linewidths": 0}),
        "not trained on": (~trained & ~wrong, {"s": size, "linewidths": 0}),
        "mistake": (wrong, {"s": size, "edgecolors": "black", "linewidths": 0.9}),
    }
    for name, (chosen, style) in styles.items():
        if chosen.any():
            axes.scatter(points[chosen, 0], points[chosen, 1], c=paint[chosen], **style)
            axes.scatter([], [], c=_GREY, label=name, **style)
    figures.finish_map(axes, textwrap.fill(" ".join([f"{page.headline}.", *page.remarks[:1]]), 80))
    if page.neighbors.has_labels:
        axes.legend(loc="best", fontsize=9)
    return figure
