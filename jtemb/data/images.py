"""Reading a folder of images, or one image, with Pillow."""

import io
import os
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from jtemb.data.items import NO_LABEL, Items, Layout, texts
from jtemb.run import memory
from jtemb.run.callbacks import Progress, silent

MAX_PIXELS = 80_000_000
DEFAULT_SIDE = 64
THUMBNAIL_SIDE = 64
_READABLE = (
    ".bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp .avif"
)
_UNREADABLE = ".arw .cr2 .cr3 .czi .dcm .dng .heic .heif .jxl .nd2 .nef .orf .psd .raf .rw2 .svg"
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def is_image_name(path: Path) -> bool:
    """Pictures that Pillow cannot read count too, so that they are named and not passed over."""
    return path.suffix.lower() in (*_READABLE.split(), *_UNREADABLE.split())


def find_images(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    found, visited = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in visited:  # a link that leads back
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@")))
        found += [Path(parent, name) for name in sorted(files) if not name.startswith(".")]
    return [path for path in found if is_image_name(path)]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and garbles it if EXIF turns it.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as stream,
            Image.open(stream) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"{path} is over the limit of {MAX_PIXELS:,} pixels.") from error
    except Image.UnidentifiedImageError as error:
        raise ValueError(
            f"{path} is not an image that Pillow reads; save it as PNG or JPEG."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ValueError(f"Cannot read the image {path}: {error}") from error


def _upright_shape(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        # Asking a PNG for its EXIF decodes it, unless the header has already shown some.
        has_exif = image.format == "TIFF" or "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return image.size if turned and image.format != "TIFF" else image.size[::-1]


def working_shape(shapes: Sequence[Sequence[int]], side: int | None) -> tuple[int, int]:
    """The median shape, scaled to the area of `side` squared; by default only ever down, to 64."""
    height, width = np.median(shapes, axis=0)
    native = np.sqrt(height * width)
    scale = (side or min(native, DEFAULT_SIDE)) / native
    return max(1, round(height * scale)), max(1, round(width * scale))


def _decode(image: Image.Image, shape: tuple[int, int]) -> np.ndarray:
    """(h, w, 3) on 0..255: uint8, or float32 where the file has more than 8 bits."""
    image.draft(None, (4 * max(*shape, THUMBNAIL_SIDE),) * 2)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image, np.float32)[..., None]
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity")
        return np.repeat(pixels * 255 if image.mode == "F" else pixels / 257, 3, axis=-1)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def resize(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resample one (h, w, c) image."""
    if pixels.shape[:2] == tuple(shape):
        return pixels
    dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32
    planes = (Image.fromarray(plane.astype(dtype)) for plane in np.moveaxis(pixels, -1, 0))
    small = [plane.resize((shape[1], shape[0]), Image.Resampling.BICUBIC) for plane in planes]
    return np.stack([np.asarray(plane) for plane in small], axis=-1)


def thumbnail(pixels: np.ndarray, low: float = 0, high: float = 255) -> bytes:
    shrink = min(1, THUMBNAIL_SIDE / max(pixels.shape[:2]))
    small = resize(pixels, [max(1, round(side * shrink)) for side in pixels.shape[:2]])
    levels = ((small.astype(float) - low) * (255 / (high - low or 1))).clip(0, 255).astype(np.uint8)
    stream = io.BytesIO()
    Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0]).save(
        stream, "JPEG", quality=85
    )
    return stream.getvalue()


def with_channels(images: np.ndarray, n_channels: int) -> np.ndarray:
    """Turn colour images grey, or grey ones into colour, to suit a model."""
    have = images.shape[-1]
    if have == n_channels:
        return images
    if (have, n_channels) == (1, 3):
        return np.repeat(images, 3, axis=-1)
    if (have, n_channels) == (3, 1):
        grey = images[..., :1]
        return np.where((images == grey).all(-1, keepdims=True), grey, (images @ _LUMA)[..., None])
    raise ValueError(f"These images have {have} channels, and the model's have {n_channels}.")


def image_layout(images: np.ndarray) -> Layout:
    return {"kind": "images", "shape": list(images.shape[1:])}


def _text(name: str) -> str:
    """One spelling of an accent on every system, and no byte that cannot be printed."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def read_images(
    path: Path, layout: Layout | None = None, side: int | None = None, progress: Progress = silent
) -> Items:
    """Read one image, or all below a folder. An image's label is its first subfolder's name."""
    root, files = (path, find_images(path)) if path.is_dir() else (path.parent, [path])
    if not files:
        raise ValueError(
            f"{path} holds no images. Expected one subfolder of images for each class."
        )
    shapes = [_upright_shape(file) for file in files]
    shape = tuple(layout["shape"][:2]) if layout else working_shape(shapes, side)
    size = 2 * len(files) * shape[0] * shape[1] * 3
    memory.require(size, memory.host_bytes(), f"Reading {len(files):,} images", "--image-size")

    pictures, thumbnails = [], []
    for file in files:
        with _opened(file) as image:
            pixels = _decode(image, shape)
        pictures.append(resize(pixels, shape))
        stretch = () if pixels.dtype == np.uint8 else (pixels.min(), pixels.max())
        thumbnails.append(thumbnail(pixels, *stretch))
        progress("reading", len(pictures), len(files))
    images = np.stack(pictures)
    if (images == images[..., :1]).all():
        images = images[..., :1].copy()
    if layout:
        images = with_channels(images, layout["shape"][2])

    places = [file.relative_to(root) for file in files]
    labels = texts(_text(place.parts[0]) if place.parent.parts else NO_LABEL for place in places)
    names = texts(_text(place.as_posix()) for place in places)
    return Items(images, names, labels, image_layout(images), thumbnails=thumbnails)
