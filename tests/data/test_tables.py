import pandas as pd
import pytest

from jtemb.data import tables
from jtemb.data.own import read_items

CLEAN = "height,width,kind\n1.5,20,oak\n2.25,-3,NA\n4,1e2,\n"
VALUES = [[1.5, 20], [2.25, -3], [4, 100]]


@pytest.fixture
def read(tmp_path):
    def read_text(text, layout=None, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_items(tmp_path / "t.csv", layout, **{"label": "kind", **options})

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n;;\r\n"),
        "\n" + CLEAN.replace(",", "\t") + "\n\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace("kind", "KIND").replace("-3", "\N{MINUS SIGN}3"),
        CLEAN.replace("\n", ",,\n"),
        'kind,width,height\noak,20,"1,5"\nNA,-3,"2,25"\n,100,4',
        ",id,height,width,kind\n0,1,1.5,20,oak\n1,2,2.25,-3,NA\n2,3,4,100,\n",
    ],
)
def test_spreadsheet_habits_give_the_clean_result(read, text):
    items = read(text)
    assert items.values.tolist() == VALUES
    assert list(items.labels) == ["oak", "NA", ""] and list(items.names) == ["1", "2", "3"]


def test_xlsx_reads_like_csv(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["height", "width"]).assign(kind=[7, 8, None])
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    items = read_items(tmp_path / "t.xlsx", label="kind")
    assert items.values.tolist() == VALUES and list(items.labels) == ["7", "8", ""]


def test_later_files_are_matched_by_column_name(read):
    layout = read(CLEAN).layout
    assert read("width,note,height\n7,x,8\n", layout, label=None).values.tolist() == [[8, 7]]
    with pytest.raises(ValueError, match="no column 'height'"):
        read("width\n7\n", layout, label=None)


def test_text_columns_become_categories_or_are_left_out_with_a_note(read):
    items = read("name,soil,kind\na,wet,1\nb,dry,1\nc,Wet,2\nd,dry,2\n")
    assert items.values.tolist() == [[0, 1], [1, 0], [0, 1], [1, 0]]
    assert "'name' is left out" in items.notes[0] and "'soil'" in items.notes[1]


def test_labels_that_differ_only_in_case_are_pointed_out(read):
    assert "['Oak', 'oak']" in read(CLEAN.replace("NA", "Oak")).notes[0]


def test_an_ambiguous_mark_is_asked_about(read):
    text = "mass;kind\n1.234;a\n12;b\n"
    with pytest.raises(ValueError, match=r"line 2, column 'mass': 1\.234.*--decimal"):
        read(text)
    assert read(text, decimal=".").values[0, 0] == 1.234


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2.25", ""), "line 3, column 'height': it is empty"),
        (CLEAN.replace("2.25", "#DIV/0!"), "line 3, column 'height': '#DIV/0!'"),
        (CLEAN.replace("2.25", "1e999"), "line 3"),
        (CLEAN.replace("1.5", '"1,234.5"'), "line 2"),
        (CLEAN.replace("width", "height"), "two columns named 'height'"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'"),
        ("Trees of 2026\n" + CLEAN, "first line names: 'Trees"),
        ("Trees of 2026,,\n" + CLEAN, "remove any title"),
        ("height,kind\n", "no rows"),
        (CLEAN + "1,1,oak\n8.75,118,\n", "line 6 is a row of totals"),
        ("", "Cannot read"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(CLEAN.replace("oak", "chêne"), encoding="cp1252")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_COLUMNS"])
def test_limits_are_stated(read, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(ValueError, match="over the limit"):
        read(CLEAN)
