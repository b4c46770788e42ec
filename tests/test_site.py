import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import jtemb

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-qd", folder], cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def entries(site):
    """Each entry of the reference, by the file and the line that its link leads to."""
    page, found = BeautifulSoup((site / "reference.html").read_bytes(), "html.parser"), {}
    for link in page.find_all("a", string="Source"):
        name = link.find_parent(class_="doc-object").find(class_="doc-heading")["id"]
        file, line = re.fullmatch(r"(.+\.py)\.html#L-(\d+)", link["href"]).groups()
        found[file, int(line)] = name
    return found


def public_things():
    listed = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = {*re.findall(r"`jtemb\.(\w+(?:\.\w+)*)", listed), *jtemb.__all__}
    names |= {f"core.{name}" for name in jtemb.core.__all__}
    for name in sorted(names):
        thing = jtemb
        for part in name.split("."):
            thing = getattr(thing, part)
        if not inspect.ismodule(thing):
            yield inspect.unwrap(thing)


def classes_in(hint):
    if isinstance(hint, list):
        inner = hint
    else:
        inner = [*typing.get_args(hint), *filter(None, [typing.get_origin(hint)])]
    for one in (x for x in inner if x is not hint):
        yield from classes_in(one)
    if inspect.isclass(hint) and hint.__module__.startswith("jtemb."):
        yield hint


def mentioned_by(thing):
    """By Python's own reading of the annotations. The site reads them from the source's text."""
    owners = [thing]
    if inspect.isclass(thing):
        for name, member in inspect.getmembers(thing, inspect.isfunction):
            is_public = not name.startswith("_") or name in ("__init__", "__call__")
            if is_public and member.__module__.startswith("jtemb."):
                owners.append(member)
    for owner in owners:
        for name, hint in inspect.get_annotations(owner, eval_str=True).items():
            yield from () if name.startswith("_") else classes_in(hint)


def place_of(thing):
    file = Path(inspect.getsourcefile(thing)).relative_to(ROOT).as_posix()
    return file, inspect.getsourcelines(thing)[1]


def test_each_public_name_and_each_type_that_it_takes_or_gives_has_an_entry(entries):
    waiting, seen = list(public_things()), set()
    while waiting:
        if (thing := waiting.pop()) not in seen:
            seen.add(thing)
            waiting += mentioned_by(thing)
    assert {"Fitted", "Retrieval", "GradientCheck", "Items", "Page"} < {x.__name__ for x in seen}
    assert not [thing for thing in seen if place_of(thing) not in entries]
    aliases = {name.rpartition(".")[2] for name in entries.values()}
    assert {"Objective", "Number", "Seed"} < aliases


def test_each_link_to_the_source_leads_to_the_definition(site, entries):
    for (file, line), name in entries.items():
        page = (site / f"{file}.html").read_text(encoding="utf-8")
        shown = re.sub(r"<[^>]*>", "", page[page.index(f'<a id="L-{line}"') :][:3000])
        defined = re.escape(name.rpartition(".")[2])
        assert re.match(rf"(\s*\d+\s*@.*\n)*\s*\d+\s*(def |class )?{defined}\b", shown), name
