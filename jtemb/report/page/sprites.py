"""Thumbnails packed into a few large JPEGs. One for each would be mostly headers."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

_ACROSS = 32
# Tiles shrink until all of them hold this many pixels, which is some 25 MB.
_MOST_PIXELS = 62_000_000
# JPEG works in blocks of 16, so tiles of these sides do not bleed into each other.
_SIDES = (64, 48, 32, 16)


def _sheet(pictures: Sequence[bytes], side: int) -> str:
    sheet = Image.new("RGB", (_ACROSS * side, -(-len(pictures) // _ACROSS) * side), "white")
    for place, picture in enumerate(pictures):
        tile = ImageOps.pad(
            Image.open(io.BytesIO(picture)).convert("RGB"), (side, side), color="white"
        )
        sheet.paste(tile, (place % _ACROSS * side, place // _ACROSS * side))
    sheet.save(stream := io.BytesIO(), "JPEG", quality=80, optimize=True)
    return base64.b64encode(stream.getvalue()).decode()


def sprites(thumbnails: Sequence[bytes | None]) -> dict[str, Any] | None:
    """`places` gives each item's tile, counted through the sheets, or -1."""
    if not (pictures := [picture for picture in thumbnails if picture]):
        return None
    native = max(32, *Image.open(io.BytesIO(pictures[0])).size)
    fitting = (x for x in _SIDES if x < native + 16 and len(pictures) * x**2 <= _MOST_PIXELS)
    side, present = next(fitting, _SIDES[-1]), np.array([bool(x) for x in thumbnails])
    starts = range(0, len(pictures), _ACROSS**2)
    return {
        "side": side,
        "across": _ACROSS,
        "places": np.where(present, present.cumsum() - 1, -1).tolist(),
        "sheets": [_sheet(pictures[start : start + _ACROSS**2], side) for start in starts],
    }
