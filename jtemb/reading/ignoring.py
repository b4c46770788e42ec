"""Keeping the columns that `--ignore` names out of all that is stored or shown."""

import re
from dataclasses import replace

from jtemb.flags import Reading
from jtemb.reading.items import Items, Layout, digest, texts

_CODE = re.compile(r"#\d+")


def _plain(name: object) -> str:
    return "".join(filter(str.isalnum, str(name))).casefold()


def group_code(name: str) -> str:
    """A short number for a group's name, which is the same in every file."""
    if not name or _CODE.fullmatch(name):
        return name
    return f"#{int(digest(name.encode())[:6], 16)}"


def without_ignored(items: Items, layout: Layout, reading: Reading) -> Items:
    """Without the cells, ids, groups and index of an ignored column, however it is spelled."""
    ignored = set(map(_plain, layout.get("ignore", ()))) - set(map(_plain, reading.show))
    used = layout.get("columns", {})

    def is_ignored(name: object) -> bool:
        return name is not None and _plain(name) in ignored and str(name) not in used

    if items.cells is not None:
        items = replace(
            items, cells=items.cells.drop(columns=list(filter(is_ignored, items.cells)))
        )
    if is_ignored(items.layout.get("id")):
        items = replace(items, ids=None)
    if items.groups is not None and is_ignored(items.layout.get("group")):
        items = replace(items, groups=texts(map(group_code, items.groups)))
    if items.frame_index is not None and any(map(is_ignored, items.frame_index.names)):
        items = replace(items, names=texts(range(len(items))))
    return items
