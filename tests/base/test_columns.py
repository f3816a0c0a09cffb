"""Columns are found by the names that other tools and people give them, and none that matters is ignored in silence."""

import numpy as np
import pandas as pd
import pytest

from cellmri.base.columns import find_column, id_column, reading
from cellmri.base.errors import InputError, InputWarning
from cellmri.base.tables import label_values, read_table, write_table


def table_of(tmp_path, header, *rows):
    rows = rows or [",".join(str(10 * row + at) for at in range(header.count(",") + 1)) for row in (1, 2)]
    (path := tmp_path / "a.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return path


def places(path):
    return read_table(path, ["t", "y", "x"], ["z"])


@pytest.mark.parametrize(
    ("header", "order", "units"),
    [
        ("t,z_um,y,x", "tzyx", {"z": "µm"}),
        ("Frame,Z (µm),Y [um],X (micron)", "tzyx", dict.fromkeys("zyx", "µm")),
        ("X,Y,Slice,Frame", "xyzt", {"z": "px"}),
        ("POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME", "xyz.t", {}),
        ("frame,centroid-0,centroid-1,centroid-2", "tzyx", {}),
        ("label,frame,centroid-0,centroid-1", ".tyx", {}),
        ("axis-0,axis-1,axis-2", "tyx", {}),
        ("axis-0,axis-1,axis-2,axis-3", "tzyx", {}),
        ("timepoint,x_px,y_px,x_nm,y_nm", "t..xy", {"y": "nm", "x": "nm"}),
        ("time,frame,Location_Center_X,Location_Center_Y,z_score", ".txy.", {}),
        ("t,zPos,yPos,xPos", "tzyx", {}),
    ],
)
def test_coordinates_are_found_with_their_units(tmp_path, header, order, units):
    table = places(table_of(tmp_path, header))
    found = {role: table[role].iloc[0] for role in "tzyx" if role in table}
    assert found == {role: str(10 + at) for at, role in enumerate(order) if role != "."}
    assert table.attrs["units"] == units


@pytest.mark.parametrize("name", ["Depth", "z_corrected", "focal plane", "Z (a.u.)"])
def test_a_column_that_looks_like_z_must_be_settled(tmp_path, name):
    path = table_of(tmp_path, f"t,y,x,{name}")
    with pytest.raises(InputError, match="--column z=none"):
        places(path)
    with reading({"z": name}):
        assert places(path)["z"].tolist() == ["13", "23"]
    with reading({"z": "none"}):
        assert "z" not in places(path)


def test_the_user_may_swap_columns_and_hears_of_a_misspelling(tmp_path):
    path = table_of(tmp_path, "t,y,x,z")
    with reading({"x": "y", "y": "x", "z": "none"}):
        assert places(path).iloc[0].to_dict() == {"t": "10", "x": "11", "y": "12"}
    with pytest.warns(InputWarning, match="z=Dpeth had no effect"), reading({"z": "Dpeth"}):
        places(path)


@pytest.mark.parametrize("name", ["video", "Position", "Metadata_Well", "FOV"])
def test_cells_of_several_movies_are_not_pooled(tmp_path, name):
    path = table_of(tmp_path, f"t,y,x,{name}", *(f"{t},0,0,{well}" for t in range(4) for well in ("A1", "B2")))
    with pytest.raises(InputError, match=f"several movies: its '{name}' is A1, B2"):
        places(path)
    with reading({"video": "none"}):
        assert len(places(path)) == 8
    assert len(places(table_of(tmp_path, f"t,y,x,{name}", *(f"{t},0,0,part{t // 4}" for t in range(8))))) == 8


def test_seconds_and_slices_are_not_taken_for_frames(tmp_path):
    for name in ("Time (s)", "Slice"):
        with pytest.raises(InputError, match=r"no column t.*--column 't="):
            places(table_of(tmp_path, f"X,Y,{name}"))


@pytest.mark.parametrize(
    "name", ["PatientID", "patient_id", "MRN", "Subject", "Pat. No.", "participant_id", "Patient #"]
)
def test_patients_are_found(name):
    assert find_column(pd.DataFrame({"study": ["a"], "PatientAge": ["50"], name: ["7"]}), "patient") == name


def test_what_may_be_a_patient_is_not_ignored():
    table = pd.DataFrame({"study": list("abcd"), "patient_age": list("1123"), "Patient pseudonym": list("1123")})
    with pytest.raises(InputError, match="'Patient pseudonym' looks like its patient"):
        find_column(table, "patient")
    assert find_column(table.iloc[:, :2], "patient") is None
    with pytest.raises(InputError, match="could each be"):
        find_column(pd.DataFrame({"MRN": ["1"], "PatientID": ["2"]}), "patient")


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"knee": ["a", "b"], "study": ["s", "t"]}, "knee"),
        ({"ACL": ["0.2", "0.7"], "StudyInstanceUID": ["s", "t"]}, "StudyInstanceUID"),
        ({"ACL": ["1", "0"], "id": ["s", "t"]}, "id"),
        ({"MRN": ["7", "9"], "Exam ID": ["s", "t"]}, "Exam ID"),
        ({"MRN": ["7", "9"], "ACL": ["0", "1"]}, "MRN"),
        ({"Report": ["No tear.", "A tear."], "study": ["s", "t"]}, "study"),
    ],
)
def test_the_id_need_not_come_first(columns, found):
    assert id_column(pd.DataFrame(columns)) == found


def test_labels_in_words_and_a_long_cell(tmp_path):
    table = read_table(table_of(tmp_path, "ACL,Report", "Y,a", "negative,b", f",{'tear ' * 40000}", "Positive,d"))
    np.testing.assert_array_equal(label_values(table, "ACL"), [1, 0, np.nan, 1])
    assert len(table["Report"].iloc[2]) == 199999


def test_a_dataframe_is_read_as_its_file_would_be(tmp_path):
    frame = pd.DataFrame({"frame": [0, 1], "Y": [0.1 + 0.2, 2], "X": [1, 2], "z_um": [np.nan, 3]})
    write_table(frame, tmp_path / "a.csv")
    assert places(frame).to_dict("list") == places(tmp_path / "a.csv").to_dict("list")
    assert read_table(frame.set_index("frame"), ["t"])["t"].tolist() == ["0", "1"]


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(book, sheet_name=name, index=False)
    return path


def test_a_second_sheet_is_named_and_can_be_chosen(cli, tmp_path):
    years = {f"y{year}": {"study": [year], "Report": ["Large effusion."]} for year in (2023, 2024)}
    book, out = workbook(tmp_path / "two.xlsx", **years), tmp_path / "out.csv"
    assert "y2023, y2024. Choose one with --sheet" in cli("knee", "read", book, "--out", out, fails=True)
    assert "Did you mean 'y2024'" in cli("knee", "read", book, "--out", out, "--sheet", "2024", fails=True)
    for sheet in ("y2024", "two.xlsx=2"):
        cli("knee", "read", book, "--out", out, "--sheet", sheet)
        assert set(read_table(out)["study"]) == {"2024"}
    with pytest.warns(InputWarning, match="not notes"):
        assert len(read_table(workbook(book, empty={}, data=years["y2023"], notes={"About": ["Ours"]}))) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_goes_to_the_users_tables_and_not_to_ours(cli, tmp_path, encoding):
    reports, out = tmp_path / "reports.csv", tmp_path / "out.csv"
    reports.write_text("study;Report\nZoë;Épanchement abondant.\n", encoding=encoding)
    assert "--encoding" in cli("knee", "read", reports, "--out", out, fails=True)
    assert "no encoding" in cli("knee", "read", reports, "--out", out, "--encoding", "windos", fails=True)
    cli("knee", "read", reports, "--out", out, "--encoding", encoding)
    with reading(encoding=encoding):
        assert set(read_table(out)["study"]) == set(read_table(reports)["study"]) == {"Zoë"}
