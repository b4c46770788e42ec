"""The command's pictures: sheets of thumbnails, and the 2-D map as PNG or as a page."""

import base64
import html
import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

from jtemb import figures
from jtemb.data.items import NO_LABEL

_UNLABELLED = "(no label)"
_GREY = "#999999"
_HOVER_SCRIPT = """
const plot = document.getElementById('{plot_id}');
const picture = document.body.appendChild(document.createElement('img'));
picture.id = 'thumbnail';
picture.style.cssText = 'position:fixed;display:none;width:128px;pointer-events:none;' +
    'border:2px solid white;box-shadow:0 0 6px #0008';
plot.on('plotly_hover', ({points: [point], event}) => {
    if (!point.customdata) return;
    picture.src = 'data:image/jpeg;base64,' + point.customdata;
    picture.style.left = Math.min(event.clientX + 16, innerWidth - 140) + 'px';
    picture.style.top = (event.clientY + (event.clientY > innerHeight - 180 ? -160 : 30)) + 'px';
    picture.style.display = 'block';
});
plot.on('plotly_unhover', () => { picture.style.display = 'none'; });
"""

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


@dataclass(frozen=True, eq=False)
class FlatMap:
    points: np.ndarray
    labels: np.ndarray
    names: np.ndarray
    held_out: np.ndarray
    thumbnails: list[bytes] | None
    title: str

    def colours(self) -> dict[str, str]:
        classes = sorted(set(self.labels) - {NO_LABEL})
        colours = dict(zip(classes, map(to_hex, figures.class_colours(len(classes))), strict=True))
        return colours | ({NO_LABEL: _GREY} if NO_LABEL in self.labels else {})

    def figure(self) -> Figure:
        figure = Figure(figsize=(7.5, 6.5), layout="constrained")
        axes, colours = figure.subplots(), self.colours()
        paint = np.array([colours[label] for label in self.labels])
        size = float(np.clip(20_000 / len(paint), 6, 36))
        styles: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
            "trained on": (~self.held_out, {"s": size / 2, "alpha": 0.35, "linewidths": 0}),
            "held out": (self.held_out, {"s": size, "edgecolors": "black", "linewidths": 0.4}),
        }
        for name, (chosen, style) in styles.items():
            if chosen.any():
                axes.scatter(
                    self.points[chosen, 0], self.points[chosen, 1], c=paint[chosen], **style
                )
                axes.scatter([], [], c=_GREY, label=name, **style)
        named = self.labels != NO_LABEL
        figures.name_classes(axes, self.points[named], self.labels[named])
        figures.finish_map(axes, textwrap.fill(self.title, 80))
        axes.legend(loc="best", fontsize=9)
        return figure

    def page(self) -> str:
        """One HTML file that needs no network. A click on the legend filters the classes."""
        figure = go.Figure()
        for label, colour in self.colours().items():
            rows = np.flatnonzero(self.labels == label)
            held = self.held_out[rows]
            # Plotly reads a few HTML tags in any text, so the user's is escaped.
            name = html.escape(label or _UNLABELLED, quote=False)
            pictures = [
                base64.b64encode(self.thumbnails[r]).decode() for r in rows if self.thumbnails
            ]
            trace = go.Scatter if len(self.points) <= 10_000 else go.Scattergl
            figure.add_trace(
                trace(
                    x=self.points[rows, 0].tolist(),
                    y=self.points[rows, 1].tolist(),
                    name=name,
                    mode="markers",
                    marker={
                        "color": colour,
                        "size": np.where(held, 9, 6).tolist(),
                        "opacity": np.where(held, 1, 0.4).tolist(),
                        "line": {"width": held.astype(int).tolist(), "color": "black"},
                    },
                    hovertext=[
                        f"{html.escape(n, quote=False)}<br>{name}" for n in self.names[rows]
                    ],
                    hoverinfo="text",
                    customdata=pictures or None,
                )
            )
        hint = (
            "Outlined points are held out. Scroll to zoom; click or double-click a class to filter."
        )
        figure.update_layout(
            title={"text": self.title, "subtitle": {"text": hint}},
            template="plotly_white",
            dragmode="pan",
            showlegend=True,
            xaxis={"visible": False},
            yaxis={"visible": False, "scaleanchor": "x"},
        )
        config = {"scrollZoom": True, "displaylogo": False}
        return str(figure.to_html(config, include_plotlyjs=True, post_script=_HOVER_SCRIPT))
