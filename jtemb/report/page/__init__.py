"""The report as one HTML file, from the template, the style and the scripts beside this one."""

import base64
import html
import json
from importlib.resources import files
from string import Template
from typing import Any


def _as_script(value: Any) -> str:
    """JSON in which no text can end the element that holds it."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def html_of(report: dict[str, Any]) -> str:
    own, bokeh = files(__name__), files("bokeh") / "server" / "static" / "js"
    modules = {
        f"jtemb/{file.name}": "data:text/javascript;base64,"
        + base64.b64encode(file.read_bytes()).decode()
        for file in sorted(own.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".js")
    }
    scripts = (bokeh / name for name in ("bokeh.min.js", "bokeh-api.min.js"))
    return Template((own / "page.html").read_text(encoding="utf-8")).substitute(
        title=html.escape(report["title"]),
        style=(own / "page.css").read_text(encoding="utf-8"),
        report=_as_script(report),
        modules=_as_script({"imports": modules}),
        bokeh="\n".join(script.read_text(encoding="utf-8") for script in scripts),
    )
