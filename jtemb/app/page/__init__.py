"""The report as one HTML file, from the template, the style and the scripts beside this one."""

import base64
import html
import json
import os
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any

from jtemb.run.files import atomic_write

_FRAME_HEIGHT = 760


def _as_script(value: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


@dataclass(frozen=True)
class Page:
    """A model's report. A notebook shows it, and `save` writes it. It makes no request."""

    title: str
    html: str = field(repr=False)

    @classmethod
    def of(cls, report: dict[str, Any]) -> "Page":
        own, bokeh = files(__name__), files("bokeh") / "server" / "static" / "js"
        modules = {
            f"jtemb/{file.name}": "data:text/javascript;base64,"
            + base64.b64encode(file.read_bytes()).decode()
            for file in sorted(own.iterdir(), key=lambda file: file.name)
            if file.name.endswith(".js")
        }
        scripts = (bokeh / name for name in ("bokeh.min.js", "bokeh-api.min.js"))
        text = Template((own / "page.html").read_text(encoding="utf-8")).substitute(
            title=html.escape(report["title"]),
            style=(own / "page.css").read_text(encoding="utf-8"),
            report=_as_script(report),
            modules=_as_script({"imports": modules}),
            bokeh="\n".join(script.read_text(encoding="utf-8") for script in scripts),
        )
        return cls(report["title"], text)

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as stream:
            stream.write(self.html.encode(errors="xmlcharrefreplace"))

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{html.escape(self.title)}" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:{_FRAME_HEIGHT}px;border:0" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )
