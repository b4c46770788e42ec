import numpy as np
import pytest
from PIL import Image

from jtemb.flags import Reading
from jtemb.reading.folders import list_images
from jtemb.reading.labels import look_alikes


@pytest.fixture
def listed(tmp_path):
    def of(*names, fitting=True, table=None, **flags):
        for name in names:
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).touch()
        if table:
            flags["labels"] = tmp_path / "labels.csv"
            flags["labels"].write_text(table, encoding="utf-8")
        listing = list_images(tmp_path / "root", Reading(**flags), fitting=fitting)
        return listing._replace(labels=list(listing.labels), notes=" ".join(listing.notes))

    return of


def test_training_and_test_folders_are_used_as_such(listed):
    first = listed("set/Train/a/1.png", "set/Train/b/1.png", "set/test/a/1.png")
    assert first.labels == ["a", "b", "a"] and list(first.tested) == [False, False, True]
    both = listed("set/val/b/1.png")
    assert both.names[-1] == "set/val/b/1.png" and "Left out: 'test'" in both.notes
    assert list(listed(fitting=False).names) == ["set/test/a/1.png"]


def test_a_class_called_train_is_a_class(listed):
    assert listed("train/1.png", "bus/1.png").labels == ["bus", "train"]


def test_wrapping_and_deeper_folders_are_named(listed):
    wrapped = listed("animals/cat/1.png", "animals/dog/1.png")
    assert wrapped.labels == ["cat", "dog"] and "inside 'animals'" in wrapped.notes
    assert listed(fitting=False, classes=["animals"]).labels == ["animals"] * 2
    assert "'animals/cat', 'animals/dog'" in listed("plants/1.png").notes


def test_no_class_folder_vanishes_in_silence(listed, tmp_path):
    listed("a/1.png", ".b/1.png", "@c/1.png", "d/1.pdf")
    (tmp_path / "root/e").mkdir()
    (tmp_path / "root/f").symlink_to("nowhere")
    listing = listed()
    assert listing.labels == ["a"]
    assert all(repr(name) in listing.notes for name in (".b", "@c", "d", "e", "f"))


def test_links_steal_no_label_and_loops_end(listed, tmp_path):
    listed("c0/1.png", "c2/1.png", "../elsewhere/1.png")
    links = {"best": "c2", "c0/in": "../c2", "c0/up": "../..", "c0/me": "me", "c3": "../elsewhere"}
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    listing = listed()
    assert listing.labels == ["c0", "c2", "c3"] and "'best', 'c0/in', 'c0/up'" in listing.notes


def test_classes_that_look_alike_are_named():
    assert "'Cat', 'cat', 'cat '" in look_alikes(["Cat", "cat", "cat ", "dog"])[0]
    assert look_alikes(["cat", "dog"]) == []


@pytest.mark.parametrize(
    ("mask", "pattern"),
    [("{}_mask.png", "*_mask.*"), ("{}.png", "*.png"), ("masks/{}.png", "*masks/*")],
)
def test_masks_are_left_out_and_photographs_with_such_names_are_not(
    listed, mask, pattern, rng, tmp_path
):
    photographs = [f"{label}/{n}.jpg" for label in "ab" for n in "12"]
    masks = [f"{label}/{mask.format(n)}" for label in "ab" for n in "12"]
    listed(*photographs, *masks)

    def draw(names, levels):
        for name in names:
            pixels = rng.integers(levels, size=(16, 16)) * (255 // (levels - 1))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "root" / name)

    draw([*photographs, *masks], 256)
    assert len(listed().names) == 8 and f"--exclude '{pattern}'" in listed().notes
    assert listed(exclude=[pattern]).names.tolist() == photographs
    draw(masks, 2)
    assert listed().names.tolist() == photographs and "4 likely mask(s)" in listed().notes
    assert len(listed(keep_masks=True).names) == 8


@pytest.mark.parametrize(
    "form", ["{}.png", "{}", "img/{}.PNG", ".\\img\\{}.png", "C:/x/img/{}.png"]
)
def test_labels_come_from_a_table_of_names(listed, form):
    rows = [f"{label},{form.format(name)}" for name, label in ("1x", "2y", "9y")]
    listing = listed("img/1.png", "img/2.png", "img/3.png", table="\n".join(["kind,file", *rows]))
    assert listing.labels == ["x", "y", ""]
    assert "lacks 'img/3.png'" in listing.notes and "not among these items" in listing.notes


def test_a_table_of_names_that_cannot_be_used_says_why(listed):
    listed("1.png", "2.png")
    faults = {
        "file,kind\n7.png,x": "No column",
        "file,kind,who\n1.png,x,p": "--label",
        "file,kind\n1.png,x\n1.png,y": "several labels",
    }
    for table, cause in faults.items():
        with pytest.raises(ValueError, match=cause):
            listed(table=table)


def test_groups_come_from_a_pattern_or_a_column(listed):
    groups = listed("a/p1_1.png", "a/p2_1.png", "b/p1_2.png", group=r"(p\d)_\d").groups
    assert groups[0] == groups[2] != groups[1]
    groups = listed(table="file,kind,Who\np1_1,x,m\np2_1,x,m\np1_2,y,n", group="who").groups
    assert groups[0] == groups[1] != groups[2]
    for pattern, cause in {"(": "regular expression", "q": "matches no"}.items():
        with pytest.raises(ValueError, match=cause):
            listed(group=pattern)
