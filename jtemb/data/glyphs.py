"""A small data set that needs no download: digits drawn in the fonts that matplotlib bundles."""

from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

_FONTS = (
    "DejaVuSans DejaVuSans-Bold DejaVuSans-Oblique DejaVuSansMono DejaVuSerif DejaVuSerif-Bold "
    "DejaVuSerif-Italic STIXGeneral STIXGeneralBol STIXGeneralItalic cmb10 cmr10 cmss10 cmtt10"
)
_SIDE, _FINE, _N_TRAIN, _N_TEST = 28, 3, 1000, 500


def glyph_arrays() -> dict[str, np.ndarray]:
    """28x28 images, each in a random font, size, tilt and place, under a little noise."""
    rng, side = np.random.default_rng(0), _FINE * _SIDE
    folder = Path(get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", side) for name in _FONTS.split()]
    labels, images = rng.permutation(_N_TRAIN + _N_TEST) % 10, []
    for digit in labels:
        font = fonts[rng.integers(len(fonts))].font_variant(size=side * rng.uniform(0.65, 0.95))
        ImageDraw.Draw(image := Image.new("L", (side, side))).text(
            (side / 2, side / 2), str(digit), 255, font, "mm"
        )
        shift = tuple(rng.normal(0, side / 20, 2))
        images.append(image.rotate(rng.normal(0, 12), translate=shift).reduce(_FINE))
    pixels = np.array(images)[..., None] + rng.normal(0, 8, (len(labels), _SIDE, _SIDE, 1))
    parts = {"images": pixels.clip(0, 255).astype(np.uint8), "labels": labels.astype(np.int32)}
    rows = {"train": slice(_N_TRAIN), "test": slice(_N_TRAIN, None)}
    return {f"{part}_{name}": x[at] for name, x in parts.items() for part, at in rows.items()}
