import time

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from jtemb.features.pixels import check_scale
from jtemb.flags import Reading
from jtemb.reading import images
from jtemb.reading.own import read_batches
from tests.reading import read_items

GREY = np.add.outer(np.arange(12) * 10, np.arange(20) * 6).astype(np.uint8)


def put(folder, name, image, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(folder / name, **options)


def test_one_picture_saved_in_many_ways_reads_the_same(tmp_path):
    grey, exif = Image.fromarray(GREY), Image.Exif()
    exif[0x0112] = 6
    turned = grey.transpose(Image.Transpose.ROTATE_90)
    put(tmp_path, "a/grey.png", grey)
    put(tmp_path, "a/rgb.BMP", grey.convert("RGB"))
    put(tmp_path, "a/rgba.png", grey.convert("RGBA"))
    put(tmp_path, "a/palette.gif", grey.convert("P"))
    put(tmp_path, "a/deeper/cmyk.tif", grey.convert("CMYK"))
    put(tmp_path, "cafe\u0301 b/sixteen bits.png", Image.fromarray(GREY.astype(np.uint16) * 257))
    put(tmp_path, "cafe\u0301 b/turned.JPG", turned, exif=exif, quality=100)
    put(tmp_path, "cafe\u0301 b/turned.tif", turned, exif=exif)
    put(tmp_path, "cafe\u0301 b/large.png", grey.resize((40, 24)))
    for junk in (".DS_Store", "a/Thumbs.db", "a/._grey.png", "a/notes.txt", "__MACOSX/a/x.png"):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_bytes(b"junk")
    items = read_items(tmp_path)
    assert items.values.shape == (9, 12, 20, 1)
    np.testing.assert_allclose(items.values[..., 0], np.broadcast_to(GREY, (9, 12, 20)), atol=2)
    assert list(items.labels) == ["a"] * 5 + ["caf\u00e9 b"] * 4
    for name in ("turned.JPG", "turned.tif"):
        assert read_items(tmp_path / "cafe\u0301 b" / name).values.shape == (1, 12, 20, 1)


def test_transparent_pixels_are_white_and_loose_images_unlabelled(tmp_path):
    put(tmp_path, "clear.png", Image.new("RGBA", (4, 4), (9, 0, 0, 0)))
    put(tmp_path, "a/red.png", Image.new("RGB", (4, 4), "red"))
    items = read_items(tmp_path)
    assert items.values[:, 0, 0].tolist() == [[255, 255, 255], [255, 0, 0]]
    assert items.labelled.tolist() == [False, True]


def test_dim_sixteen_bit_images_keep_their_levels(tmp_path):
    put(tmp_path, "dim.png", Image.fromarray(GREY.astype(np.uint16)))
    np.testing.assert_allclose(read_items(tmp_path).values[0, ..., 0] * 257, GREY, atol=1e-3)


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "photo.heic"])
def test_an_unreadable_image_is_named(tmp_path, rng, name):
    whole = tmp_path / ("whole.jpg" if name.endswith("jpg") else "whole.png")
    Image.fromarray(rng.integers(256, size=(64, 64), dtype=np.uint8)).save(whole)
    (tmp_path / name).write_bytes(b"ftypheic" if "heic" in name else whole.read_bytes()[:1500])
    with pytest.raises(ValueError, match=name):
        read_items(tmp_path)


def test_an_image_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    put(tmp_path, "big.png", Image.fromarray(GREY))
    with pytest.raises(ValueError, match=r"big\.png.*limit of 100 pixels"):
        read_items(tmp_path)


def test_arrays_are_read_as_the_models_images_were(tmp_path):
    np.savez(tmp_path / "set.npz", images=np.stack([GREY, GREY]), labels=[1.0, np.nan])
    items = read_items(tmp_path / "set.npz", {"kind": "images", "shape": [6, 10, 3]})
    assert items.values.shape == (2, 6, 10, 3) and list(items.labels) == ["1", ""]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pixels": GREY}, "It holds: pixels"),
        ({"X": GREY, "y": [1, 2]}, "12 items"),
        ({"X": np.array([[np.nan]])}, "NaN"),
        ({"X": np.array([[print]])}, "allow_pickle"),
    ],
)
def test_bad_arrays_are_explained(tmp_path, arrays, cause):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        read_items(tmp_path / "set.npz")


def test_all_unreadable_images_are_named_at_once_or_skipped(tmp_path):
    put(tmp_path, "a/good.png", Image.fromarray(GREY))
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/good.png").read_bytes()[:50])
    (tmp_path / "a/text.jpg").write_bytes(b"text")
    with pytest.raises(ValueError, match=r"2 unreadable.*--skip-unreadable.*cut\.png.*text\.jpg"):
        read_items(tmp_path)
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert list(read_items(tmp_path, skip_unreadable=True).names) == ["a/good.png"]
    assert len(caught) == 2


def test_pages_strips_and_white_shapes(tmp_path):
    pages = {"save_all": True, "append_images": [Image.fromarray(255 - GREY)]}
    for name in ("a.tif", "b.gif"):
        put(tmp_path, f"pages/{name}", Image.fromarray(GREY), **pages)
    items = read_items(tmp_path / "pages")
    assert items.notes == ["Only the first page is read of 'a.tif', 'b.gif'."]
    assert (items.values[..., 0] == GREY).all()
    put(tmp_path, "strip.png", Image.new("L", (8000, 8)))
    assert read_items(tmp_path / "strip.png").values.shape == (1, 8, 512, 1)
    put(tmp_path, "white.png", Image.fromarray(np.dstack([np.full_like(GREY, 255)] * 3 + [GREY])))
    assert (read_items(tmp_path / "white.png").values[0, ..., 0] == GREY).all()


def test_avif_is_read(tmp_path):
    put(tmp_path, "a.avif", Image.fromarray(GREY), quality=100)
    np.testing.assert_allclose(read_items(tmp_path).values[0, ..., 0], GREY, atol=3)


def test_a_models_images_come_in_batches_and_large_ones_can_be_read_again(tmp_path, monkeypatch):
    for number in range(5):
        put(tmp_path, f"a/{number}.png", Image.new("L", (300, 300), number))
    monkeypatch.setattr(images, "_BATCH_PIXELS", 2 * 64 * 64)
    items = read_items(tmp_path)
    batches = list(read_batches(tmp_path, items.layout, Reading()))
    assert [len(batch) for batch in batches] == [2, 2, 1]
    np.testing.assert_array_equal(np.concatenate([x.values for x in batches]), items.values)
    larger = items.enlarge(items.names[[3, 1]])
    assert larger.shape == (2, 128, 128, 1) and larger[:, 0, 0, 0].tolist() == [3, 1]
    assert read_items(tmp_path, image_size=64).enlarge is None


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_sixteen_bit_colour_keeps_every_level(tmp_path, rng, kind):
    pixels = rng.integers(4096, size=(40, 48, 3), dtype=np.uint16)
    (tmp_path / f"a.{kind}").write_bytes(getattr(imagecodecs, f"{kind}_encode")(pixels))
    np.testing.assert_array_equal(np.rint(257 * read_items(tmp_path).values[0]), pixels)


def test_grey_files_for_a_colour_model_and_stretched_ones_get_a_note(tmp_path):
    Image.new("L", (20, 400)).save(tmp_path / "tall.png")
    Image.new("L", (400, 20)).save(tmp_path / "wide.png")
    assert "2 image(s) are stretched" in str(read_items(tmp_path).notes)
    assert "are grey" in str(read_items(tmp_path, {"kind": "images", "shape": [8, 8, 3]}).notes)


def test_large_images_are_decoded_one_at_a_time(tmp_path, monkeypatch):
    for number in range(8):
        Image.new("L", (20, 20), number).save(tmp_path / f"{number}.png")
    decode, in_flight, counts = images._decode, [], []

    def counted(*arguments):
        in_flight.append(None)
        time.sleep(0.01)
        counts.append(len(in_flight))
        in_flight.pop()
        return decode(*arguments)

    monkeypatch.setattr(images, "_decode", counted)
    monkeypatch.setattr(images, "_SHARED_PIXELS", 399)
    assert len(read_items(tmp_path)) == 8 and counts == [1] * 8


@pytest.mark.parametrize("factor", [2, 1 / 16])
def test_pixels_that_may_only_be_bright_or_dark_are_warned_of(digits, factor):
    with pytest.warns(UserWarning, match="at fit they ran from 0 to 16"):
        check_scale(factor * digits[0].astype(float), np.array([0, 16]))


@pytest.mark.parametrize("factor", [16, 1 / 255, -1])
def test_pixels_on_another_scale_are_refused(digits, factor):
    with pytest.raises(ValueError, match="at fit they ran from 0 to 16"):
        check_scale(factor * digits[0].astype(float), np.array([0, 16]))
