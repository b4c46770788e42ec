"""Pictures of dictionaries and of 2-D maps. No window is ever opened."""

import math
import os
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from matplotlib.figure import Figure

from jtemb.run.files import atomic_write

__all__ = ["atoms_figure", "draw_map", "map_figure", "save_figure"]

_MOST_NAMES = 40


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=110)


def class_colours(n_classes: int) -> np.ndarray:
    """No two are the same. Past ten, hues are a golden angle apart, in three strengths."""
    if n_classes <= 10:
        return np.asarray(colormaps["tab10"](np.arange(n_classes)))
    turns = np.arange(n_classes)
    strengths = np.array([[0.9, 0.85], [0.85, 0.5], [0.45, 0.9]])[turns % 3]
    return np.asarray(to_rgba_array(hsv_to_rgb(np.c_[turns * 0.381966 % 1, strengths])))


def name_classes(axes: Axes, points: np.ndarray, names: np.ndarray) -> None:
    """Write each class's name where its points lie, unless there are too many to read."""
    classes = np.unique(names)
    outline = [patheffects.withStroke(linewidth=3, foreground="white")]
    for name in classes if len(classes) <= _MOST_NAMES else ():
        x, y = np.median(points[names == name], axis=0)
        text = axes.annotate(name, (x, y), (0, 7), textcoords="offset points", parse_math=False)
        text.set(ha="center", weight="bold", path_effects=outline)


def finish_map(axes: Axes, title: str) -> None:
    axes.set_title(title, parse_math=False, fontsize=11)
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", adjustable="datalim")


def draw_map(
    axes: Axes, points: np.ndarray, labels: np.ndarray, class_names: Sequence[str], title: str
) -> None:
    """Scatter (n, 2) points by their labels, counted from 0."""
    size = float(np.clip(12_000 / len(points), 3, 30))
    axes.scatter(
        points[:, 0], points[:, 1], c=class_colours(len(class_names))[labels], s=size, linewidths=0
    )
    name_classes(axes, points, np.array(class_names)[labels])
    finish_map(axes, title)


def map_figure(
    points: np.ndarray, labels: np.ndarray, class_names: Sequence[str], title: str
) -> Figure:
    figure = Figure(figsize=(7, 6), layout="constrained")
    draw_map(figure.subplots(), points, labels, class_names, title)
    return figure


def atoms_figure(atoms: np.ndarray, patch_size: int, title: str, most: int = 200) -> Figure:
    """The first atoms as small pictures, each stretched to its own range."""
    shown = atoms[:most].reshape(-1, patch_size, patch_size, atoms.shape[1] // patch_size**2)
    if shown.shape[-1] != 3:
        shown = np.repeat(shown[..., :1], 3, axis=-1)
    shown = 0.5 + shown / (2 * np.abs(shown).max(axis=(1, 2, 3), keepdims=True) + 1e-12)
    columns = math.ceil(math.sqrt(2 * len(shown)))
    padding = ((0, -len(shown) % columns), (0, 1), (0, 1), (0, 0))
    tiles = np.pad(shown, padding, constant_values=1).reshape(-1, columns, *[patch_size + 1] * 2, 3)
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.vstack([np.hstack(list(row)) for row in tiles]), interpolation="nearest")
    axes.set_title(title, parse_math=False, fontsize=11)
    axes.set_axis_off()
    return figure
