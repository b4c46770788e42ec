import gzip

import numpy as np
import pandas as pd
import pytest

from jtemb.reading import sheets
from tests.reading import read_items

CLEAN = "height,width,kind\n1.5,2000,oak\n2.25,-3,chêne\n4,1e2,\n"
VALUES = [[1.5, 2000], [2.25, -3], [4, 100]]
LONG = "a,b,kind\n" + "".join(f"{n * n},{n % 5}.5,{'xy'[n % 2]}\n" for n in range(20))


@pytest.fixture
def read(tmp_path):
    def read_text(text, layout=None, saved_as="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
        return read_items(tmp_path / "t.csv", layout, **{"label": "kind", **options})

    return read_text


def assert_clean(items):
    assert items.values[["height", "width"]].to_numpy().tolist() == VALUES
    assert list(items.labels) == ["oak", "chêne", ""] and list(items.names) == ["1", "2", "3"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n;;\r\n"),
        "\n" + CLEAN.replace(",", "\t") + "\n\n",
        CLEAN.replace(",", " , ").replace("\n", "\r"),
        CLEAN.replace("kind", "KIND").replace("-3", "\N{MINUS SIGN}3"),
        CLEAN.replace("\n", ",,\n"),
        'kind,width,height\noak,"2.000","1,5"\nchêne,-3,"2,25"\n,100,4',
        ",id,height,width,kind\n0,1,1.5,2000,oak\n1,2,2.25,-3,chêne\n2,3,4,100,\n",
        "height,width,kind\nA,1.5,2000,oak\nB,2.25,-3,chêne\nC,4,100,NA\n",
        "Trees of 2026\n" + CLEAN,
        CLEAN.replace("1.5", "1.5 m").replace("2.25", "2.25m"),
        "Trees; of 2026,,\nExported,today,\n\n" + CLEAN + "\nSource: a survey\n",
        CLEAN.replace("kind\n", "kind\nm,cm,\n"),
        CLEAN.replace("4,1e2", "height,width,kind\n4,1e2"),
        CLEAN.replace("2000", '"2,000.0"').replace("1.5", "150%").replace("-3", "(3)"),
        CLEAN.replace("2000", "$2\N{NO-BREAK SPACE}000").replace("2.25", "225 %"),
    ],
)
def test_spreadsheet_habits_give_the_clean_result(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_give_the_clean_result(read, encoding):
    assert_clean(read(CLEAN.replace(",", "\t"), saved_as=encoding))


def test_a_given_encoding_is_used(read):
    assert_clean(read(CLEAN, saved_as="mac-roman", encoding="mac-roman"))
    with pytest.raises(ValueError, match="--encoding utf-16-le"):
        read(CLEAN, saved_as="utf-16-le")
    with pytest.raises(ValueError, match="unknown encoding: latin-99"):
        read(CLEAN, encoding="latin-99")


def test_workbooks_parquet_and_gzip_read_like_csv(tmp_path):
    frame = pd.DataFrame(VALUES, columns=["height", "width"]).assign(kind=["oak", "chêne", None])
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        frame[:1].to_excel(book, sheet_name="draft", index=False)
        frame.to_excel(book, sheet_name="trees", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_items(tmp_path / "t.xlsx", label="kind", sheet_name="trees"))
    assert "--sheet-name" in read_items(tmp_path / "t.xlsx", label="kind").notes[0]
    with pytest.raises(ValueError, match="no sheet 'x', but 'draft', 'trees'"):
        read_items(tmp_path / "t.xlsx", label="kind", sheet_name="x")
    for name in ("t.parquet", "t.csv.gz"):
        assert_clean(read_items(tmp_path / name, label="kind"))
    for name in ("t.parquet", "t.csv.gz", "t.xlsx"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
        with pytest.raises(ValueError, match="Cannot read the table"):
            read_items(tmp_path / name, label="kind")


def test_later_files_are_matched_by_column_name_in_any_case(read):
    layout = read(CLEAN).layout
    later = read("Width,note,height,KIND\n7,x,8,oak\n", layout, label=None)
    assert later.values.to_numpy().tolist() == [[8, 7]] and list(later.labels) == ["oak"]
    with pytest.raises(ValueError, match="no column 'height'"):
        read("width\n7\n", layout, label=None)


@pytest.mark.parametrize("cell", ["", "NA", "N/A", "NaN", "NULL", "?", "#DIV/0!", "unknown"])
def test_missing_numbers_refuse_no_row(read, cell):
    text = CLEAN.replace("2.25", cell)
    for items in (read(text), read(text, read(CLEAN).layout)):
        np.testing.assert_array_equal(items.values["height"], [1.5, np.nan, 4])
        assert ("line 3, column 'height': 'unknown'" in "".join(items.notes)) == (cell == "unknown")


def test_mostly_missing_is_numbers_and_codes_are_text(read):
    rows = ["110152,NA", "A/5 2117,NA", "110152,3.5", "PC 17599,NA", "347082,NA"]
    items = read("ticket,rare,kind\n" + "".join(f"{row},x\n" for row in rows))
    kinds = {name: how["kind"] for name, how in items.layout["columns"].items()}
    assert kinds == {"rare": "number", "ticket": "category"}
    assert list(items.values["ticket"][:2]) == ["110152", "A/5 2117"]


def test_labels_that_mean_none_or_the_same_number(read):
    text = "a,kind\n1,1\n2,1.0\n3,NA\n4,NULL\n5,1.5\n6,-\n"
    items = read(text)
    assert list(items.labels) == ["1", "1", "", "", "1.5", "-"]
    assert "'NA', 'NULL', and count as unlabelled" in items.notes[0]
    assert list(read(text, classes=["1.0", "NA"]).labels[:4]) == ["1.0", "1.0", "NA", ""]


@pytest.mark.parametrize("last", ["2470,50,", "123.5,2.5,Average", "1,,Total", "Mean,2.5,"])
def test_a_row_of_totals_is_left_out_with_a_note(read, last):
    items = read(LONG + last)
    assert len(items) == 20 and items.notes == [
        "Line 22 is a row of totals or averages, and is left out."
    ]


def test_a_class_called_average_and_a_cell_of_two_lines_stay(read):
    assert len(read(LONG.replace("x", "Average"))) == 20
    assert read(LONG.replace("y", '"y, or\nz"')).labels[1] == "y, or\nz"


def test_an_ambiguous_mark_is_asked_about(read):
    text = "mass;kind\n1.234;a\n12;b\n"
    with pytest.raises(ValueError, match=r"line 2, column 'mass': '1\.234'.*--decimal"):
        read(text)
    assert [read(text, decimal=mark).values.iat[0, 0] for mark in ".,"] == [1.234, 1234]


def test_a_column_of_groups_is_no_feature(read):
    items = read("a,who,kind\n1,p,x\n2,,x\n3,p,y\n4,,y\n", group="WHO")
    assert list(items.values) == ["a"] and list(items.groups) == ["p", "", "p", ""]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2.25", "1e999"), "line 3"),
        (LONG.replace("4,2.5", '4,"2,5"'), "line 4, column 'b': '2,5' is not a number like 1.5"),
        (CLEAN.replace("width", "height"), "two columns named 'height'"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'"),
        (LONG.replace("4,2.5,x", '4,2.5,"x'), "line 4 has a stray quote"),
        (LONG.replace("4,2.5,x", '4,2.5,"x').replace("169,3.5,y", '169,3.5,y"'), "line 4"),
        (LONG.replace("4,2.5", "4,2,5"), "line 4 has more cells"),
        ("height,kind\n", "no rows"),
        ("", "Cannot read"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_COLUMNS"])
def test_limits_are_stated(read, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 2)
    with pytest.raises(ValueError, match="over the limit"):
        read(CLEAN)
