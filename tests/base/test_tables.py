"""Tables as people save them give the clean table, or a message that names the cause."""

import csv
import gzip
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellmri.base.errors import InputError
from cellmri.base.tables import integers, name_key, numbers, read_table, write_table

UID = "1.2.826.0.1.3680043.8.498.10000000000000000000000000000010"
HEADER = ["study", "Baker's", "report"]
ROWS = [
    ["007", "0.25", 'Cyst, 2 cm; "large".\nNo tear.'],
    [UID, "", "NA"],
    ["12345678901234567890", "-1.5", "Kyste poplité"],
]


def text(rows, separator=",", ending="\n"):
    written = io.StringIO()
    csv.writer(written, delimiter=separator, lineterminator="\n").writerows(rows)
    return written.getvalue().replace("\n", ending)


def with_commas(rows):
    return [[study, value.replace(".", ","), report] for study, value, report in rows]


def indexed(name, labels):
    return [[name, *HEADER], *([label, *row] for label, row in zip(labels, ROWS, strict=True))]


SAVED = {
    "clean": text([HEADER, *ROWS]),
    "semicolons": text([HEADER, *with_commas(ROWS)], ";"),
    "quoted decimal commas": text([HEADER, *with_commas(ROWS)]),
    "tabs": text([HEADER, *ROWS], "\t"),
    "tabs and decimal commas": text([HEADER, *with_commas(ROWS)], "\t"),
    "byte-order mark": "\ufeff" + text([HEADER, *ROWS]),
    "windows": text([HEADER, *ROWS], ending="\r\n"),
    "case, spaces and a curly apostrophe": text([[" STUDY", "baker’s\xa0", "Report "], *ROWS]),
    "an accent for an apostrophe": text([["study", "Baker´s", "report"], *ROWS]),
    "pandas index": text(indexed("", [0, 1, 2])),
    "pandas index, saved twice": text(
        [[label, *row] for label, row in zip(["", 0, 1, 2], indexed("Unnamed: 0", [0, 1, 2]), strict=True)]
    ),
    "index of a filtered table": text(indexed("", [17, 4, 230])),
    "R row names": text(indexed("", [1, 2, 3])),
    "blank rows": text([[], HEADER, ROWS[0], [], ["", "", ""], *ROWS[1:], []]),
    "empty columns": text([["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "title": text([["Knee reads"], [], HEADER, *ROWS]),
    "title with a comma": "Knee reads, March\n" + text([HEADER, *ROWS]),
    "padded title": text([["Knee reads", "", ""], HEADER, *with_commas(ROWS)], ";"),
    "separator line": "sep=;\n" + text([HEADER, *ROWS], ";"),
}


def assert_clean(path):
    for table in (read_table(path, HEADER), read_table(path, optional=HEADER)):
        assert list(table) == HEADER
        assert table["study"].tolist() == [row[0] for row in ROWS]
        assert table["report"].tolist() == [row[2] for row in ROWS]
        np.testing.assert_array_equal(numbers(table, "Baker's", blank=True), [0.25, np.nan, -1.5])


@pytest.mark.parametrize("way", SAVED)
def test_saved_tables_read_as_the_clean_one(way, tmp_path):
    path = tmp_path / "mes données.csv"
    path.write_bytes(SAVED[way].encode())
    assert_clean(path)


def test_workbooks_and_gzip_read_as_the_clean_table(tmp_path):
    cells = [
        ["Knee reads", None, None],
        [None] * 3,
        HEADER,
        *([study, float(value) if value else None, report] for study, value, report in ROWS),
    ]
    pd.DataFrame(cells).to_excel(tmp_path / "a.XLSX", header=False, index=False, startcol=1, engine="openpyxl")
    (tmp_path / "a.CSV.GZ").write_bytes(gzip.compress(SAVED["semicolons"].encode()))
    assert_clean(tmp_path / "a.XLSX")
    assert_clean(tmp_path / "a.CSV.GZ")


def test_an_unnamed_first_column_of_ids_is_kept(tmp_path):
    (path := tmp_path / "a.csv").write_text(",ACL,MCL\n17,0.1,0.5\n4,0.7,0.5\n")
    assert read_table(path).iloc[:, 0].tolist() == ["17", "4"]


def test_accents_match_however_they_are_composed():
    assert name_key("E\u0301panchement") == name_key("épanchement")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'id,x\na,"1,234"\nb,900\n', "decimals or thousands"),
        (b"id\tx\na\t1,234\n", "decimals or thousands"),
        (b"id;x\na;1.234,5\n", "thousands separator"),
        (b"id;x\na;1.5\nb;2,5\n", r"one kind of decimal mark.*row 3"),
        (b"id,x\na,0,25\n", "row 2 has values in a column with no name"),
        (b"id,x,X\na,1,2\n", "more than once"),
        (b'id,x\na,"1\n', "not a well-formed table"),
        ("id,x\né,1\n".encode("cp1252"), "not UTF-8"),
        ("id,x\na,1\n".encode("utf-16"), "not UTF-8"),
        (b"\n\n", "is empty"),
        (b"id,y\na,1\n", "no column x"),
    ],
)
def test_doubtful_tables_name_the_cause(content, cause, tmp_path):
    (path := tmp_path / "doubtful.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"doubtful.csv.*{cause}"):
        numbers(read_table(path, ["x"]), "x")


def test_whole_numbers_keep_all_64_bits(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"id\n{2**63 - 1}\n3.0\n")
    assert integers(read_table(path), "id").tolist() == [2**63 - 1, 3]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@given(cells=st.lists(st.text("=+-@' \t\n,;\"aé1", max_size=6), min_size=1, max_size=4))
def test_any_text_stays_text(cells, name, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / name
    write_table(pd.DataFrame({"id": "x", "report": cells}), path)
    assert read_table(path, ["report"])["report"].tolist() == [cell.strip() for cell in cells]
    with path.open(newline="", encoding="utf-8") as file:
        for _, cell in csv.reader(file, delimiter="\t" if name == "a.tsv" else ","):
            assert not cell.strip().startswith(tuple("=+-@")) or cell[1:].isdigit()


def test_a_workbook_holds_no_formula(tmp_path):
    from openpyxl import load_workbook

    write_table(pd.DataFrame({"=name": ["=1+1", "page one\fpage two", "007"]}), tmp_path / "a.xlsx")
    assert {cell.data_type for cell in load_workbook(tmp_path / "a.xlsx").active["A"]} == {"s"}
    assert read_table(tmp_path / "a.xlsx")["=name"].tolist() == ["=1+1", "page one page two", "007"]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.xlsx"])
def test_damaged_tables_never_crash(name, tmp_path, damaged):
    write_table(pd.DataFrame(ROWS, columns=HEADER), path := tmp_path / name)
    for _ in damaged(path):
        with suppress(InputError):
            table = read_table(path, optional=HEADER)
            assert all(isinstance(cell, str) for cell in table.to_numpy().ravel())
            [read(table, column) for column in table for read in (numbers, integers)]


def test_numbers_are_read_as_python_reads_them():
    written = ["+1", "1.", ".5", "-.5E+3", "0.1", "007", "1e-999", "0.30000000000000004", "1" * 40]
    assert numbers(read_table(pd.DataFrame({"v": written})), "v").tolist() == list(map(float, written))
    with pytest.raises(InputError, match=r"finite number.*1e999"):
        numbers(read_table(pd.DataFrame({"v": ["1", "1e999"]})), "v")
