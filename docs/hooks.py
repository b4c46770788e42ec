"""Pages of the site that are not in this folder: the root's, the references and the source."""

import re
from pathlib import Path
from typing import Any

import griffe
import typer
from mkdocs.structure.files import File, InclusionLevel
from typer.cli import get_docs_for_click

import jtemb
from jtemb.cli import app

_ROOT = Path(__file__).parents[1]
_AT_THE_ROOT = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
_SOURCE_LINK = r"\]\(\.\./(jtemb/[\w/]+\.py)\)"
_MODULES = ("core", "features", "embedding", "classify", "data", "figures")


class FenceExamples(griffe.Extension):
    """Markdown would read a docstring's `>>>` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if text := obj.docstring:
            text.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text.value)


def _reference() -> str:
    names = [name for name in jtemb.__all__ if name not in ("core", "objectives")]
    lines = ["# Every argument", "## jtemb", *(f"::: jtemb.{name}" for name in names)]
    for module in _MODULES:
        own = [name for name in getattr(jtemb, module).__all__ if name not in names]
        lines += [f"## jtemb.{module}", *(f"::: jtemb.{module}.{name}" for name in own)]
    return "\n\n".join(lines)


def _flags() -> str:
    command = typer.main.get_command(app)
    context = typer.Context(command)
    return get_docs_for_click(obj=command, ctx=context, name="jtemb", title="Every flag")


def on_files(files: Any, config: Any) -> None:
    pages = {name: (_ROOT / name).read_text(encoding="utf-8") for name in _AT_THE_ROOT}
    for name, text in (pages | {"reference.md": _reference(), "flags.md": _flags()}).items():
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    for name in set(re.findall(_SOURCE_LINK, (_ROOT / "docs/method.md").read_text("utf-8"))):
        source = (_ROOT / name).read_text(encoding="utf-8")
        page = File.generated(config, f"{name}.md", content=f"# {name}\n\n````python\n{source}````")
        page.inclusion = InclusionLevel.NOT_IN_NAV
        files.append(page)


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(_SOURCE_LINK, r"](\1.md)", markdown)
    return re.sub(r"\]\(\.\./(?=[A-Z]+\.md)", "](", markdown)
