"""Decoding images with Pillow, in threads and a batch at a time."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from jtemb.flags import Reading
from jtemb.reading.folders import Listing
from jtemb.reading.items import DEFAULT_SIDE, Items, Layout, digest, joined, some
from jtemb.run import scratch
from jtemb.run.callbacks import Progress, silent

MAX_PIXELS = 80_000_000
LARGER_SIDE = 128
THUMBNAIL_SIDE = 64
_NARROWEST, _MOST_STRETCH = 8, 3
_BATCH_PIXELS = 2**21
_THREADS = 8
# Larger images are decoded one at a time, so that no more pixels are in flight than in one.
_SHARED_PIXELS, _ONE_LARGE = MAX_PIXELS // _THREADS // 2, threading.Lock()
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@contextmanager
def _opened(path: Path | Image.Image) -> Iterator[Image.Image]:
    if isinstance(path, Image.Image):
        yield path.copy()
        return
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and garbles it if EXIF turns it.
        with path.open("rb") as stream, Image.open(stream) as image:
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


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """The upright shape, and whether there are further pages."""
    with _opened(path) as image:
        # Asking a PNG for its EXIF decodes it, unless the header has already shown some.
        has_exif = image.format == "TIFF" or "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        paged = image.format != "MPO" and getattr(image, "is_animated", False)
        return image.size if turned and image.format != "TIFF" else image.size[::-1], paged


def working_shape(
    shapes: Sequence[Sequence[int]], side: int | None, most: int = DEFAULT_SIDE
) -> tuple[int, int]:
    """The median shape, scaled to the area of `side` squared; by default only ever down, to `most`.

    A strip keeps its narrow side, up to 8 pixels, and is shortened instead.
    """
    median = np.median(shapes, axis=0)
    native = np.sqrt(median.prod())
    scaled = median * (side or min(native, most)) / native
    widening = max(1, min(median.min(), _NARROWEST, side or np.inf) / scaled.min())
    height, width = np.where(scaled == scaled.min(), scaled * widening, scaled / widening)
    return max(1, round(height)), max(1, round(width))


def _deep_colour(image: Image.Image, path: Any) -> np.ndarray | None:
    """A 16-bit colour PNG or TIFF, upright and on 0..255. Pillow keeps only 8 of its bits."""
    stored_as = str(tiles[0].args) if (tiles := getattr(image, "tile", None)) else ""
    is_deep = ";16" in stored_as or 16 in np.ravel(getattr(image, "tag_v2", {}).get(258, ()))
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA") or not is_deep:
        return None
    import imagecodecs

    try:
        pixels = getattr(imagecodecs, f"{image.format.lower()}_decode")(path.read_bytes())
    except RuntimeError as error:
        raise ValueError(error) from error
    if getattr(image, "tag_v2", {}).get(284) == 2:  # a plane for each channel
        pixels = np.moveaxis(pixels, 0, -1)
    turn = image.getexif().get(ExifTags.Base.Orientation, 1)
    pixels = pixels.swapaxes(0, 1) if turn > 4 else pixels
    pixels = pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    colours = pixels[..., [0, 0, 0] if pixels.shape[-1] < 3 else [0, 1, 2]] / np.float32(257)
    if pixels.shape[-1] in (2, 4):
        colours += (255 - colours) * (1 - pixels[..., -1:] / np.float32(65535))
    return np.asarray(colours)


def _decode(image: Image.Image, path: Any, shape: Sequence[int]) -> np.ndarray:
    """(h, w, 1 or 3) on 0..255: uint8, or float32 where the file has more than 8 bits."""
    if (pixels := _deep_colour(image, path)) is not None:
        return pixels
    image.draft(None, (4 * max(*shape, THUMBNAIL_SIDE),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image, np.float32)[..., None]
        if not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity")
        return pixels * 255 if image.mode == "F" else pixels / 257
    if image.has_transparency_data:
        image = image.convert("RGBA")
        colours, opacity = np.split(np.asarray(image), [3], axis=-1)
        # White shapes would vanish on a white ground.
        white = opacity.any() and colours[opacity[..., 0] > 0].min() >= 240
        ground = Image.new("RGBA", image.size, "black" if white else "white")
        image = Image.alpha_composite(ground, image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def resize(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Resample one (h, w, c) image."""
    if pixels.shape[:2] == tuple(shape):
        return pixels
    dtype = np.uint8 if pixels.dtype == np.uint8 else np.float32
    if dtype is np.uint8 and pixels.shape[-1] == 3:
        return np.asarray(
            Image.fromarray(pixels).resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
        )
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


def from_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """(n, h, w) grey images, in the first one's shape."""
    size = Image.open(io.BytesIO(thumbnails[0])).size
    return np.array([Image.open(io.BytesIO(x)).convert("L").resize(size) for x in thumbnails])


def with_channels(images: np.ndarray, n_channels: int) -> np.ndarray:
    """Turn colour images grey, or grey ones into colour, to suit a model."""
    have = images.shape[-1]
    if have == n_channels:
        return images
    if (have, n_channels) == (1, 3):
        return np.repeat(images, 3, axis=-1)
    if (have, n_channels) == (3, 1):
        grey = images[..., :1]
        if (images == grey).all():
            return grey.copy()
        return np.where((images == grey).all(-1, keepdims=True), grey, (images @ _LUMA)[..., None])
    raise ValueError(f"These images have {have} channels, and the model's have {n_channels}.")


def image_layout(images: np.ndarray) -> Layout:
    return {"kind": "images", "shape": list(images.shape[1:])}


def _picture(shape: Sequence[int], small_too: bool, path: Any) -> tuple[np.ndarray, bytes, str]:
    with (
        _opened(path) as image,
        _ONE_LARGE if math.prod(image.size) > _SHARED_PIXELS else nullcontext(),
    ):
        known_by = digest(path.read_bytes() if isinstance(path, Path) else image.tobytes())
        pixels = _decode(image, path, shape)
        image.close()
        stretch = () if pixels.dtype == np.uint8 else (pixels.min(), pixels.max())
        small, pixels = thumbnail(pixels, *stretch) if small_too else b"", resize(pixels, shape)
    return with_channels(pixels, 3), small, known_by


def _in_threads(read: Callable[[Path], Any], files: Sequence[Path]) -> list[Any]:
    """Each file's result, or the error that names it."""

    def attempt(path: Path) -> Any:
        try:
            return read(path)
        except ValueError as error:
            return error

    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(attempt, files))


def _surveyed(listing: Listing) -> list[tuple[int, int]]:
    """The readable images' shapes. The listing gains a note on those with several pages."""
    shapes, paged = [], []
    for start in range(0, len(listing.files), 1024):
        headers = _in_threads(_header, listing.files[start : start + 1024])
        for name, header in zip(listing.names[start:], headers, strict=False):
            if not isinstance(header, ValueError):
                shapes.append(header[0])
                paged += [name] * header[1]
    listing.notes.extend([f"Only the first page is read of {some(paged, 3)}."][: len(paged)])
    return shapes


def unlike_notes(shapes: Any, shape: Sequence[int]) -> list[str]:
    """A note on the images that must be stretched far to get this shape."""
    ratios = np.divide(*np.reshape(shapes, (-1, 2)).T) * shape[1] / shape[0]
    count = np.sum(abs(np.log(ratios)) > np.log(_MOST_STRETCH))
    stretched = (
        f"{count:,} image(s) are stretched over {_MOST_STRETCH} times, to {shape[0]}x{shape[1]}."
    )
    return [stretched] * bool(count)


def colour_notes(images: np.ndarray, n_channels: int) -> list[str]:
    is_grey = (images == images[..., :1]).all()
    if is_grey and n_channels == 3:
        return ["These images are grey, and the model's have colour. Its answers may be worse."]
    return ["These images have colour, and are turned grey as the model's were."] * (
        not is_grey and n_channels == 1
    )


def _batches(
    listing: Listing, shape: Sequence[int], reading: Reading, progress: Progress
) -> Iterator[Items]:
    """Colour images. After an unreadable one, the rest are only checked, so that all are named."""
    faults: list[str] = []
    n, notes = len(listing.files), listing.notes
    size = int(np.clip(_BATCH_PIXELS // (shape[0] * shape[1]), 1, 1024))
    for start in range(0, n, size):
        files = listing.files[start : start + size]
        results = _in_threads(partial(_picture, shape, reading.thumbnails), files)
        faults += [str(result) for result in results if isinstance(result, ValueError)]
        good = [row for row, result in enumerate(results) if not isinstance(result, ValueError)]
        progress("reading", start + len(files), n)
        if good and (reading.skip_unreadable or not faults):
            rows = start + np.array(good)
            pixels, small, ids = zip(*(results[row] for row in good), strict=True)
            groups, tested = (x if x is None else x[rows] for x in (listing.groups, listing.tested))
            named = (np.stack(pixels), listing.names[rows], listing.labels[rows])
            shown = np.array(small, object) if reading.thumbnails else None
            yield Items(
                *named, {"kind": "images"}, notes, shown, groups, tested, np.array(ids, object)
            )
            notes = []
    if faults and (not reading.skip_unreadable or len(faults) == n):
        advice = " --skip-unreadable goes on without them." * (len(faults) < n)
        raise ValueError(f"{len(faults):,} unreadable image(s).{advice} {' '.join(faults)}")
    for fault in faults:
        warnings.warn(f"Skipped: {fault}", stacklevel=2)


def stream_images(
    listing: Listing, layout: Layout, reading: Reading, progress: Progress
) -> Iterator[Items]:
    """Batches of images in a model's shape, so that memory does not grow with their number."""
    shapes, said = _surveyed(listing), set[str]()
    height, width, n_channels = layout["shape"]
    shape = height, width
    shape = shape if all(shape) else working_shape(shapes or [(1, 1)], None, reading.most_side)
    listing.notes.extend(unlike_notes(shapes, shape))
    for batch in _batches(listing, shape, reading, progress):
        values = with_channels(batch.values, n_channels)
        said |= (notes := set(colour_notes(batch.values, n_channels)) - said)
        batch.notes.extend(notes)
        if "white" in layout:
            values = values * np.float32(layout["white"] / 255)
        yield replace(batch, values=values, layout=layout)


def _on_disk(batches: Iterator[Items], n_files: int) -> Items:
    """The batches as one, whose pixels do not all lie in memory. If none has colour, it is grey."""
    pixels, rest, n, is_grey = None, [], 0, True
    for batch in batches:
        pixels = scratch.with_block(pixels, n_files, slice(n, n + len(batch)), batch.values)
        is_grey = is_grey and bool((batch.values == batch.values[..., :1]).all())
        rest.append(replace(batch, values=None))
        n += len(batch)
    assert pixels is not None
    return replace(
        joined(rest), values=scratch.taken(pixels[:n, ..., :1]) if is_grey else pixels[:n]
    )


def _larger_shape(shapes: Sequence[Sequence[int]], reading: Reading) -> tuple[int, int] | None:
    """For a backbone it is a square, so that more files leave the others' features as they are."""
    native = np.sqrt(np.median(shapes, axis=0).prod())
    if reading.image_size is not None:
        return None
    if not reading.for_backbone:
        is_detailed = native >= 1.5 * DEFAULT_SIDE
        return working_shape(shapes, min(round(native), LARGER_SIDE)) if is_detailed else None
    if native >= reading.most_side:
        return reading.most_side, reading.most_side
    return working_shape(shapes, None, reading.most_side) if native > DEFAULT_SIDE else None


def read_images(listing: Listing, reading: Reading, progress: Progress) -> Items:
    """All the images, for `fit`, in a shape that suits them.

    A backbone's larger images are read again as they are encoded, by `enlarge`.
    """
    shapes = _surveyed(listing) or [(1, 1)]
    files = dict(zip(listing.names, listing.files, strict=True))
    # Files in a list may share a name, and then cannot be found again.
    larger = _larger_shape(shapes, reading) if len(files) == len(listing.files) else None
    most_side = DEFAULT_SIDE if reading.for_backbone and larger else reading.most_side
    shape = working_shape(shapes, reading.image_size, most_side)
    listing.notes.extend(unlike_notes(shapes, shape))
    items = _on_disk(_batches(listing, shape, reading, progress), len(listing.files))
    n_channels = items.values.shape[-1]

    def enlarge(names: np.ndarray) -> np.ndarray:
        assert larger is not None
        chosen = Listing([files[name] for name in names], names, names, [])
        shown = silent if reading.for_backbone else progress
        pixels = _on_disk(_batches(chosen, larger, Reading(thumbnails=False), shown), len(names))
        return with_channels(pixels.values, n_channels)

    layout = image_layout(items.values)
    layout |= {"exclude": list(reading.exclude)} if reading.exclude else {}
    return replace(items, layout=layout, enlarge=enlarge if larger else None)
