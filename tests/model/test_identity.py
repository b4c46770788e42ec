"""What makes two items the same, and that no verb loses, doubles or overwrites one in silence."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jtemb
from tests.model.conftest import SMALL, added, blob_table, customers, make_blobs, write_images

pytestmark = pytest.mark.slow


def test_more_rows_of_the_same_customers_overwrite_none():
    old = blob_table(300, 0).assign(customer_id=range(1000, 1300))
    more = blob_table(60, 1).assign(customer_id=range(1000, 1060))
    model = jtemb.fit(old, label="y")
    with pytest.raises(ValueError, match=r"60 rows have the ids.*--unsure new"):
        jtemb.add(model, more)
    assert added(model, pd.concat([more, old])) == (60, 0, 300)
    assert added(model, more) == (0, 0, 60) and len(model[-1].labels()) == 360
    again = blob_table(60, 2).assign(customer_id=range(1000, 1060))
    assert added(model, again, unsure="new") == (60, 0, 0)
    assert jtemb.search(model, old, 1)["distance"].max() < 1e-3


def test_a_few_edited_rows_replace_their_ids_and_are_named(capsys):
    table = blob_table(90, 0).assign(id=[f"p{n}" for n in range(90)])
    model = jtemb.fit(table, label="y")
    table.loc[[3, 4], "a"] += 1
    assert added(model, table[::-1]) == (0, 0, 90)
    assert "Replaced 2 item(s) that have changed: '4', '3'" in capsys.readouterr().err
    assert jtemb.search(model, table, 1)["distance"].max() < 1e-3


@pytest.mark.parametrize("coarse", [False, True])
def test_a_sorted_or_shorter_file_is_the_stored_one(coarse, command, tmp_path):
    table = customers(0, 300).rename(columns={"left": "y"}) if coarse else blob_table(300, 0)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    command("fit", path, "--label", "y", "-o", model := tmp_path / "m")
    key, keys = jtemb.plot(model, path).given.keys()
    # The first of each kind, so that no two corrections cancel.
    rows = table.drop_duplicates(list(table.columns[:-1])).query("y == y.iloc[0]").index[:30]
    table.loc[rows, "y"] = next(x for x in table["y"] if x != table["y"].iloc[0])
    pd.DataFrame({key: keys, "label": table["y"]}).to_csv(labels := tmp_path / "l.csv", index=False)
    table.sort_values(table.columns[2]).to_csv(path, index=False)
    summary = command("add", model, path, "--labels", labels, "--json")
    assert (summary["items"], summary["relabelled"]) == (300, 30)
    table.drop(index=17).to_csv(path, index=False)
    assert command("add", model, path, "--json")["items"] == 300
    assert "1 stored item(s) are no longer in this data" in command.notes


def test_a_few_coarse_rows_may_be_either_so_the_caller_must_say():
    model, few = jtemb.fit(customers(0, 600), label="left"), customers(0, 600)[100:105]
    with pytest.raises(
        ValueError, match=r"5 rows equal stored ones.*--unsure new.*--unsure stored"
    ):
        jtemb.add(model, few)
    assert added(model, few, unsure="stored") == (0, 0, 5)
    assert added(model, few, unsure="new") == (5, 0, 0)


def test_exchanging_two_classes_names_changes_no_figure():
    model = jtemb.fit(table := blob_table(150, 0), label="y")
    before, doubts = jtemb.evaluate(model)["accuracy"], jtemb.audit(model)["score"]
    assert added(model, table.assign(y=table["y"].replace({0: 1, 1: 0}))) == (0, 100, 50)
    assert jtemb.evaluate(model)["accuracy"] == before > 0.9
    pd.testing.assert_series_equal(jtemb.audit(model)["score"], doubts)


def test_an_edited_image_is_replaced_and_a_deleted_one_is_named(three_digits, command, tmp_path):
    (images, labels), path = three_digits, tmp_path / "m"
    data = write_images(tmp_path / "data", images[:50], labels[:50])
    jtemb.save(jtemb.fit(data, **SMALL), path)
    edited, deleted = sorted(data.glob("1/*"))[:2]
    Image.fromarray(np.asarray(Image.open(edited)).T).save(edited)
    deleted.unlink()
    summary = command("add", path, data, "--json")
    assert (summary["added"], summary["replaced"], summary["items"]) == (0, 1, 50)
    assert f"`remove` forgets them: '1/{deleted.name}'" in command.notes
    assert command("search", path, edited, "--json")[0]["distance"] < 0.01
    assert command("remove", path, deleted, "--json")["items"] == 49
    assert deleted.name.encode() not in path.read_bytes()
    # Other images under the same names are other items.
    shutil.rmtree(data)
    write_images(data, images[50:], labels[50:])
    assert added(path, data) == (len(images) - 50, 0, 0)


@pytest.mark.parametrize("store_items", [True, False])
def test_a_model_with_no_labels_takes_more_items(store_items):
    old, new = (make_blobs(90, 3, seed)[0] for seed in (0, 1))
    model = jtemb.fit(old, store_items=store_items)
    assert added(model, new + 20) == (90, 0, 0) and added(model, new + 20) == (0, 0, 90)
    assert jtemb.search(model, new + 20, 1).index.min() >= (90 if store_items else 9)


def test_a_label_that_was_an_input_is_refused(rng):
    table = blob_table(90, 0).assign(y=rng.choice(["p", "q"], 90))
    model = jtemb.fit(table)
    for labels in ({"label": "y"}, {"y": table["y"].to_numpy()}):
        with pytest.raises(ValueError, match=r"this model's inputs.*--label y"):
            jtemb.add(model, table, **labels)
    assert jtemb.evaluate(jtemb.fit(table, table["y"]))["accuracy"] < 0.7


def test_the_last_step_takes_bare_points():
    model, (x, y) = jtemb.fit(*make_blobs(90, 3, 0)), make_blobs(12, 3, 1)
    x[:, 0] += 12
    model[-1].add(model[:-1].transform(x), 3 + 0 * y)
    answers = jtemb.assess(model, x)
    assert (answers["label"] == 3).all() and not answers["unfamiliar"].any()
    assert jtemb.search(model, x, 1).index.tolist() == list(range(90, 102))
    assert np.isfinite(jtemb.plot(model, x).items[["x", "y"]]).all(axis=None)
    assert added(model, x, 3 + 0 * y) == (0, 0, 12) == added(model, *make_blobs(12, 3, 2))[::-1]


def test_copies_do_not_answer_for_each_other_where_the_map_stays(rng):
    table = blob_table(90, 0).assign(y=rng.integers(2, size=90), id=range(90))
    model = jtemb.fit(table, label="y")
    before = jtemb.evaluate(model)["accuracy"]
    del model[-1].items_["features"]
    for first in (100, 200):
        assert added(model, table.assign(id=table["id"] + first)) == (90, 0, 0)
    assert jtemb.evaluate(model)["accuracy"] < before + 0.05 < 0.8


def test_two_threads_that_add_to_one_model_are_both_kept():
    model = jtemb.fit(*make_blobs(90, 3, 0))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda seed: jtemb.add(model, *make_blobs(9, 3, seed)), (1, 2)))
    assert len(model[-1].labels()) == 108


def test_a_second_process_waits_for_the_writer_and_no_lock_is_left(tmp_path):
    code = (
        "import pathlib, sys, time\n"
        "from jtemb.run.files import one_writer\n"
        "path = pathlib.Path(sys.argv[1])\n"
        "for _ in range(20):\n"
        "    with one_writer(path):\n"
        "        count = int(path.read_bytes())\n"
        "        time.sleep(0.01)\n"
        "        path.write_bytes(b'%d' % (count + 1))\n"
    )
    (path := tmp_path / "count").write_bytes(b"0")
    writers = [subprocess.Popen([sys.executable, "-c", code, path]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert path.read_bytes() == b"60" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_changes_agrees_with_a_plain_table(seed, has_ids, tmp_path):
    rng, path, file = np.random.default_rng(seed), tmp_path / "m", tmp_path / "t.csv"
    pool = blob_table(200, seed).drop(columns="y").assign(id=[f"p{n}" for n in range(200)])
    pool = pool.assign(y=rng.choice(list("uvw"), 200)).drop(columns=[] if has_ids else "id")
    plain, unused = pool[:40].copy(), pool[40:]

    def add(table, **flags):
        table.to_csv(file, index=False)
        jtemb.add(path, file, **flags)

    # Odd seeds begin with no labels, and add more items before the first ones.
    if seed % 2:
        jtemb.save(jtemb.fit(plain[:30].drop(columns="y")), path)
        add(plain.drop(columns="y"))
        add(plain, label="y")
    else:
        jtemb.save(jtemb.fit(plain, label="y"), path)
    steps = ["sort", "grow", "shrink", "relabel", "rename", "exchange", "remove", "remove data"]
    for step in rng.permutation([*steps, "edit", "repeat ids"] if has_ids else steps):
        some = rng.choice(plain.index, 3, replace=False)
        if step in ("grow", "repeat ids"):
            new, unused = unused[:5], unused[5:]
            new = new if step == "grow" else new.assign(id=plain["id"].iloc[:5].to_numpy())
            plain = pd.concat([plain, new])
        elif step == "relabel":
            plain.loc[some, "y"] = rng.choice(plain["y"], 3)
        elif step in ("rename", "exchange"):
            one, other = sorted(set(plain["y"]))[:2]
            names = {one: "z"} if step == "rename" else {one: other, other: one}
            plain["y"] = plain["y"].replace(names)
        elif step == "edit":
            plain.loc[some, "a"] += 1
        if step == "remove" and has_ids:
            jtemb.remove(path, ids := plain["id"][some])
            plain = plain[~plain["id"].isin(ids)].copy()
        elif step.startswith("remove"):
            jtemb.remove(path, plain.loc[some])
            plain = plain.drop(index=some)
        else:
            given = plain.drop(index=some) if step == "shrink" else plain
            flags = {"unsure": "stored"} if step == "edit" else {}
            add(given.sort_values("c") if step == "sort" else given, label="y", **flags)
        model = jtemb.load(path)
        nearest = jtemb.search(model, plain, 1)
        assert nearest["distance"].max() < 1e-3 and nearest.index.is_unique, step
        assert nearest["label"].tolist() == plain["y"].tolist(), step
        assert len(model[-1].labels()) == len(plain) == jtemb.evaluate(model)["n"], step
        assert list(model.classes_) == sorted(set(plain["y"]))


def test_a_new_class_that_only_a_new_category_tells_is_learned(rng):
    old, new = (blob_table(n, n).assign(town=rng.choice(["a", "b"], n)) for n in (150, 90))
    old.loc[0, "town"] = new["town"] = "c"
    model = jtemb.fit(old, label="y")
    jtemb.add(model, new[:45].assign(y=3))
    assert (model.predict(new[45:]) == 3).mean() > 0.9 and model.score(old, old["y"]) > 0.9
    assert added(model, old) == (0, 0, 150)
