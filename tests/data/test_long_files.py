import numpy as np
import pandas as pd
import pytest

import jtemb
from jtemb.reading import sheets


@pytest.fixture
def lines(rng):
    table = pd.DataFrame({"id": range(300), "x": rng.normal(size=300).round(5)})
    table["zip"], table["town"] = (
        rng.choice(["00420", "01000"], 300),
        rng.choice(["a, b", " é"], 300),
    )
    table["w"] = np.where(rng.random(300) < 0.1, "NA", rng.random(300).round(2).astype(str))
    return table.assign(y=rng.choice(["0.5", "1.50"], 300)).to_csv(index=False).splitlines()


def read(path, monkeypatch, *, as_long, most_bytes=2**20):
    monkeypatch.setattr(sheets, "_LONG_BYTES", 0 if as_long else 2**30)
    monkeypatch.setattr(sheets, "_HEAD_BYTES", 2000)
    monkeypatch.setattr(sheets, "MAX_BYTES", most_bytes)
    return jtemb.read(path, label="y")


REGULAR = {
    "plain": lambda x: "\n".join(x).encode(),
    "from a spreadsheet": lambda x: "\r\n".join([*x, ",,,,,", "", ""]).encode("utf-8-sig"),
    "with a title": lambda x: "\n".join(["Sales", "", *x[:200], "", *x[200:]]).encode(),
    "with totals": lambda x: "\n".join([*x, "Total,1.5,,,2.5,"]).encode(),
}
IRREGULAR = {
    "a stray word": lambda x: "\n".join([*x, "300,oops,00420,a,0.5,0.5"]).encode(),
    "a short line": lambda x: "\n".join([*x[:200], "300,1.5", *x[200:]]).encode(),
    "names again": lambda x: "\n".join([*x[:200], x[0], *x[200:]]).encode(),
    "another encoding": lambda x: "\n".join(x).encode("windows-1252"),
    "a line break": lambda x: "\n".join([*x, '300,1.5,00420,"a\nb",0.5,0.5']).encode(),
}


@pytest.mark.parametrize("name", REGULAR | IRREGULAR)
def test_a_long_file_is_read_as_a_short_one(name, lines, tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_bytes((REGULAR | IRREGULAR)[name](lines))
    short, long = (read(path, monkeypatch, as_long=x) for x in (False, True))
    pd.testing.assert_frame_equal(long.values, short.values)
    assert [*long.labels, *long.ids, *long.notes] == [*short.labels, *short.ids, *short.notes]
    if name in REGULAR:
        assert len(read(path, monkeypatch, as_long=True, most_bytes=3000)) == 300
    else:
        with pytest.raises(ValueError, match=r"over the limit.*must be regular"):
            read(path, monkeypatch, as_long=True, most_bytes=3000)
