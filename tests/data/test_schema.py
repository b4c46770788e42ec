"""A column's kind, unit and marks are learned once, and later tables are read by them."""

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

import jtemb
from jtemb import TableFeatures
from tests.model.conftest import write_images
from tests.reading import read_items


@pytest.fixture
def read(tmp_path):
    def read_text(text, layout=None, **flags):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_items(tmp_path / "t.csv", layout, **flags)

    return read_text


def column(*cells):
    return "x,kind\n" + "".join(f'"{cell}",{"ab"[n % 2]}\n' for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-12-31", "2024-03-01"),
        ("31.12.2024", "01.03.2024"),
        ("31/12/2024", "1/3/2024"),
        ("12/31/24", "3/1/24"),
        ("31-Dec-2024", "March 1, 2024"),
        ("2024-12-31T00:00:00+01:00", "2024-03-01 00:00"),
        ("Tuesday, 31 December 2024", "Fri, 01 Mar 2024 00:00:00 GMT"),
        ("Dec 31st, 2024", "2024/3/1"),
        ("31DEC2024", "1 Mar 24"),
        ("31. 12. 2024", "01.03.24 00:00"),
        ("31-12-2024 12:00 AM", "01-03-2024"),
    ],
)
def test_dates_in_any_spelling(read, cells):
    dates = read(column(*cells), label="kind").values["x"]
    assert dates.tolist() == [pd.Timestamp(2024, 12, 31), pd.Timestamp(2024, 3, 1)]


@pytest.mark.parametrize(
    "cells",
    [
        ("17-Mar-40", "17-Mar-55", "17-Mar-99", "17-Mar-05"),
        ("Dec-99", "Jan-23", "Feb-23", "Jan-24"),
        ("Q4 2023", "2024-Q1", "2024Q2"),
        ("2024-10-27T02:30:00+02:00", "2024-10-27T02:10:00+01:00", "2024-10-27T01:20:00Z"),
        ("2024-01-01 10:00:00.001", "2024-01-01 10:00:00.002"),
        ("12:05 AM", "9 am", "11:59 a.m.", "12:00 PM", "1:30:15 pm", "21:00"),
        ("28:10", "59:30", "1:02:10"),
        ("0:59.9", "1:00.1", "3:45.25"),
        ("45 min", "2 h", "2h 50m", "PT3H", "1 day, 2:00:00", "2d"),
        ("05", "7", "10", "23"),
        ("007", "12", "123", "999"),
    ],
)
def test_cells_keep_their_order(read, cells):
    values = read(column(*cells), label="kind").values["x"]
    assert values.dtype != "category" and values.is_monotonic_increasing and values.is_unique


def test_one_instant_in_two_zones_is_one_value_in_any_later_table(read):
    first = read(column("2024-06-01T12:00:00+02:00", "2024-06-01T10:00:00Z"), label="kind")
    typed = pd.DataFrame(
        {"x": pd.to_datetime(["2024-06-01T06:00"]).tz_localize("America/New_York")}
    )
    later = [read(column("2024-06-01 19:00+09:00"), first.layout), read_items(typed, first.layout)]
    assert {x for items in (first, *later) for x in items.values["x"]} == {
        pd.Timestamp("2024-06-01 12:00")
    }


@pytest.mark.parametrize(
    "cells",
    [
        ("F", "N", "T"),
        ("AA", "Aa", "aa"),
        ("01", "1", "A", "B"),
        ("NA", "EU", ""),
        ("10-20", "20-30", "1-5"),
        ("1.2.3", "1.2.4", "2.0.0"),
        ("may", "june", "april"),
    ],
)
def test_codes_that_differ_stay_different(read, cells):
    items = read(column(*cells * 4), label="kind")
    assert items.layout["columns"]["x"]["kind"] == "category"
    assert len(np.unique(TableFeatures().fit_transform(items), axis=0)) == len(cells)


@pytest.mark.parametrize("odd", ["05", "n", "maybe", "12345678901234567890", "1:30"])
@pytest.mark.parametrize(
    "cells",
    [("12", "57", "98"), ("true", "false", "true"), ("2024-01-31", "2023-05-01", "2024-12-01")],
)
def test_one_odd_cell_changes_no_kind(read, cells, odd):
    kinds = [
        read(column(*cells * 8, *x), label="kind").layout["columns"]["x"]["kind"]
        for x in ([], [odd])
    ]
    assert kinds[0] == kinds[1] != "category"


def test_a_century_or_an_order_in_doubt_is_an_error(read):
    with pytest.raises(ValueError, match="either century"):
        read(column(*(f"17-Mar-{year % 100:02}" for year in range(1925, 2025))), label="kind")
    with pytest.raises(ValueError, match=r"'12/31/2024' is no date in the column's order, dmy"):
        read(column("31/12/2024", "30/11/2024", "12/31/2024"), label="kind")


def test_a_named_kind_is_obeyed_or_refused(read):
    dates = read(column("20241231", "20240301"), label="kind", columns={"x": "date"}).values["x"]
    assert dates.tolist() == [pd.Timestamp(2024, 12, 31), pd.Timestamp(2024, 3, 1)]
    codes = column(*["007", "010"] * 3)
    assert read(codes, label="kind", columns={"x": "number"}).values["x"].max() == 10
    with pytest.raises(ValueError, match="'red' is no number"):
        read(column("red", "blue"), label="kind", columns={"x": "number"})


def test_months_and_durations_are_no_decimals_or_words(read):
    months = read(column("03.2024", "11.2023"), label="kind").values["x"]
    assert months.tolist() == [pd.Timestamp(2024, 3, 1), pd.Timestamp(2023, 11, 1)]
    spans = read(column("1:30:00", "2 days 00:00:05"), label="kind").values["x"]
    assert spans.tolist() == [5400, 172_805]


def test_an_ambiguous_date_is_asked_about_unless_fit_saw_the_order(read):
    with pytest.raises(ValueError, match=r"'1/3/2024' may have its day or its month first"):
        read(column("1/3/2024", "2/3/2024"), label="kind")
    assert read(column("1/3/2024"), label="kind", date_order="mdy").values.iat[0, 0].month == 1
    layout = read(column("31/12/2024", "1/3/2024"), label="kind").layout
    assert read(column("1/3/2024"), layout).values.iat[0, 0].month == 3


def test_another_unit_is_refused_by_name(read):
    layout = read(column("137.2 mm", "90 mm"), label="kind").layout
    assert read(column("13.72"), layout).values.iat[0, 0] == 13.72
    with pytest.raises(ValueError, match=r"'13\.72 cm' is in cm, but the column is in mm"):
        read(column("13.72 cm"), layout)


def test_no_row_is_dropped_at_prediction(read):
    rows = [f"{n},{['Good', 'Poor', 'Average'][n % 3]}" for n in range(30)]
    layout = read(
        "\n".join(["size,grade,kind", *(f"{row},x" for row in rows)]), label="kind"
    ).layout
    later = read("size,grade\n1,Good\n2,Poor\n4,Good\n3,Poor\n2.5,Average\n", layout)
    assert later.names.tolist() == list("12345") and later.values["grade"].iloc[-1] == "Average"


def test_labels_with_thousands_separators_stay_apart(read):
    labels = ["1", "10", "100", "1,000", "10,000", "100,000"]
    text = "x,kind\n" + "".join(f'{n},"{label}"\n' for n, label in enumerate(labels))
    assert len(set(read(text, label="kind").labels)) == 6


def test_a_file_of_labels_as_pandas_writes_it(rng, tmp_path):
    root = write_images(tmp_path, rng.integers(255, size=(20, 4, 4), dtype="u1"), ["all"] * 20)
    for path in list(root.glob("all/*")):
        path.rename(path.with_stem(str(int(path.stem))))
    table = pd.DataFrame({"file": [f"{n}.png" for n in rng.permutation(20)], "label": range(20)})
    table.to_csv(tmp_path / "labels.csv")
    items = read_items(root / "all", labels=tmp_path / "labels.csv")
    assert dict(zip(items.names, map(int, items.labels), strict=True)) == dict(table.to_numpy())


def test_a_quoted_address_and_a_huge_cell_are_read(read):
    cells = ["12 High St, Flat 2\nLeeds, UK", "word " * 28_000 + "end"]
    assert read(column(*cells), label="kind").values["x"].tolist() == cells


def test_a_workbook_named_csv_is_read_and_a_missing_header_is_named(read, tmp_path):
    pd.DataFrame({"x": [1, 2], "kind": ["a", "b"]}).to_excel(tmp_path / "t.xlsx", index=False)
    path = (tmp_path / "t.xlsx").rename(tmp_path / "book.csv")
    assert read_items(path, label="kind").values["x"].tolist() == [1, 2]
    for text in ("3.4,3.4,a\n1,2,b\n", "3.4,5,a\n1,2,b\n"):
        with pytest.raises(ValueError, match="no header"):
            read(text, label="kind")


def test_large_integers_stay_apart_and_formulas_with_no_value_are_named(tmp_path):
    owners = pd.array([2**60, 2**60 + 1, None], "Int64")
    pd.DataFrame({"x": [1, 2, 4], "owner": owners}).to_parquet(tmp_path / "t.parquet")
    assert len(set(read_items(tmp_path / "t.parquet", group="owner").groups)) == 3
    book = Workbook()
    for row in (["x", "y"], [1, "=A2*2"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="B2 is a formula with no stored value"):
        read_items(tmp_path / "t.xlsx")


def test_many_shops_postcodes_and_whole_numbered_categories_are_categories(read):
    rows = [f"shop {n % 80},0{1000 + n % 7}" for n in range(80 * 37)]
    assert TableFeatures().fit_transform(read("\n".join(["shop,code", *rows]))).shape[1] == 87
    frame = pd.DataFrame({"ward": pd.Categorical(np.arange(60) % 6)})
    np.testing.assert_array_equal(TableFeatures().fit_transform(frame), np.eye(6)[frame["ward"]])


def test_one_empty_cell_among_truths_changes_one_row(read, rng):
    cells = rng.choice(["True", "False"], 30)
    features = TableFeatures().fit(read(column(*cells), label="kind"))
    gapped = read(column("", *cells[1:]), features.layout_)
    as_frame = pd.DataFrame({"x": [None, *(cells[1:] == "True")]})
    for later in (gapped, as_frame):
        assert features.transform(later)[1:, 0].tolist() == (cells[1:] == "True").tolist()


def test_dates_are_used_as_time_and_its_cycles(rng):
    days = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(1500, size=400), "D")
    table = pd.DataFrame({"when": days, "took": pd.to_timedelta(rng.random(400), "h")})
    for y in (days.day_of_week >= 5, days.month.isin([12, 1, 2]), table["took"] > "30min"):
        embedding = jtemb.TEmbedding(2, random_state=0).fit(table[:300], y[:300])
        points = embedding.transform(table)
        assert (
            jtemb.NeighborClassifier(3).fit(points[:300], y[:300]).score(points[300:], y[300:])
            > 0.9
        )
