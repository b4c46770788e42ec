"""Pages of the site that are not in this folder: the root's, the references and the source."""

import re
from pathlib import Path
from typing import Any

import griffe
import typer
from mkdocs.structure.files import File
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from reference import reference
from typer.cli import get_docs_for_click

from jtemb.cli import app

_ROOT = Path(__file__).parents[1]
_AT_THE_ROOT = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
_SOURCE_LINK = r"\]\(\.\./(jtemb/[\w/]+\.py)\)"


class FenceExamples(griffe.Extension):
    """Markdown would read a docstring's `>>>` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if text := obj.docstring:
            text.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text.value)


class LinkToSource(griffe.Extension):
    """Each class, function and alias ends with a link to its line."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        is_field = obj.is_attribute and obj.parent and not obj.parent.is_module
        if obj.is_module or is_field or obj.name == "__init__" or not obj.lineno:
            return
        link = f"[Source]({obj.relative_package_filepath.as_posix()}.html#L-{obj.lineno})"
        if obj.docstring:
            obj.docstring.value += f"\n\n{link}"
        else:
            obj.docstring = griffe.Docstring(link, parent=obj)


def _source_page(name: str) -> str:
    """Plain HTML with an anchor for each line, which the site's search leaves out."""
    formatter = HtmlFormatter(
        full=True, title=name, linenos="inline", lineanchors="L", encoding="utf-8"
    )
    source = (_ROOT / name).read_text(encoding="utf-8")
    return highlight(source, PythonLexer(stripnl=False), formatter).decode()


def _flags() -> str:
    command = typer.main.get_command(app)
    context = typer.Context(command)
    return get_docs_for_click(obj=command, ctx=context, name="jtemb", title="Every flag")


def on_files(files: Any, config: Any) -> None:
    pages = {name: (_ROOT / name).read_text(encoding="utf-8") for name in _AT_THE_ROOT}
    for name, text in (pages | {"reference.md": reference(_ROOT), "flags.md": _flags()}).items():
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    for path in (_ROOT / "jtemb").rglob("*.py"):
        name = path.relative_to(_ROOT).as_posix()
        files.append(File.generated(config, f"{name}.html", content=_source_page(name)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(_SOURCE_LINK, r"](\1.html)", markdown)
    return re.sub(r"\]\(\.\./(?=[A-Z]+\.md)", "](", markdown)
