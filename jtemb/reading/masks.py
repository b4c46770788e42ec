"""Telling the masks that come with a set of images from its items."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

_MASK = re.compile(r"(?i)[-_. ](mask|seg|segmentation|gt|label|annotation)s?$")
_SIDE, _LEVELS, _FILLED = 64, 16, 0.9


def _named_as_masks(places: list[Path]) -> dict[Path, str]:
    """The files whose names say that they go with another file, each with a pattern for such."""
    in_folder = Counter(place.with_suffix("") for place in places)
    anywhere, found = Counter(place.stem for place in places), {}
    for place in places:
        ending = _MASK.search(place.stem)
        folders = [part for part in place.parts[:-1] if _MASK.match(f"_{part}")]
        if ending and place.stem[: ending.start()] in anywhere:
            found[place] = f"*{ending[0]}.*"
        elif folders and anywhere[place.stem] > 1:
            found[place] = f"*{folders[0]}/*"
        elif place.suffix.lower() == ".png" and in_folder[place.with_suffix("")] > 1:
            found[place] = f"*{place.suffix}"
    return found


def _is_flat(path: Path) -> bool:
    """Whether a few levels fill the image. One that cannot be read is left to its reader."""
    try:
        with Image.open(path) as image:
            small = image.resize((_SIDE, _SIDE), Image.Resampling.NEAREST).convert("F")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    counts = np.sort(np.unique(np.asarray(small), return_counts=True)[1])
    return bool(counts[-_LEVELS:].sum() >= _FILLED * counts.sum())


def without_masks(root: Path, places: list[Path], notes: list[str]) -> list[Path]:
    """A mask is named after another image, and is flat. A photograph with such a name stays."""
    named = _named_as_masks(places)
    masks = {place for place in named if _is_flat(root / place)}
    if len(masks) == len(places):
        return places
    if masks:
        notes.append(
            f"Left out {len(masks):,} likely mask(s), such as {min(masks).as_posix()!r}, as "
            f"--exclude '{named[min(masks)]}' would. --keep-masks reads them."
        )
    if len(others := named.keys() - masks) >= max(1, len(places) // 10):
        notes.append(
            f"{len(others):,} images are named after others, but look like no masks, and are read. "
            f"--exclude '{named[min(others)]}' leaves them out."
        )
    return [place for place in places if place not in masks]
