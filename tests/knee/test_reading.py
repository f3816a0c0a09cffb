"""`read_reports` and `knee read`: what they take, what they write, and what they keep."""

import numpy as np
import pandas as pd
import pytest

import cellmri
from cellmri.base.errors import InputError, InputWarning
from cellmri.knee.reports.readings import load_readings, wide
from cellmri.knee.supervision import TargetSettings, import_targets, weak_labels

REPORTS = pd.Series({"a": "Marked synovitis.", "b": "No fracture, synovitis.", "c": "No synovitis. ACL torn."})


@pytest.fixture
def table(tmp_path):
    REPORTS.rename("Report").rename_axis("study").to_csv(tmp_path / "reports.csv")
    return tmp_path / "reports.csv"


def states(path):
    return wide(load_readings(path), "state")


def test_the_command_keeps_every_row(cli, tmp_path):
    table = tmp_path / "reports.csv"
    table.write_bytes('\ufeffAcc;Text of report\r\n007;"Effusion:\r\nnone.\r\n=ACL torn."\r\n008;\r\n'.encode())
    command = ["knee", "read", table, "--out", tmp_path / "out.csv"]
    assert "--text-column" in cli(*command, fails=True)
    assert "The report is empty" in cli(*command, "--text-column", "text of report")
    rows = pd.read_csv(tmp_path / "out.csv", dtype=str).set_index(["study", "finding"])
    assert list(rows) == ["state", "probability", "evidence"] and len(rows) == 24
    assert rows.loc["007", "Effusion"]["state"] == "negative" and rows.loc["007", "ACL"]["evidence"] == "'=ACL torn."
    assert set(rows.loc["008", "state"]) == {"failed"}
    assert "would overwrite the input" in cli(*command[:-1], table, "--text-column", "text of report", fails=True)


def test_a_reader_of_ones_own(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def read(report, findings):\n    return {'ACL': ('mild', 0.3, report)}\n")
    (tmp_path / "r.csv").write_text("id,Report\na,Some text.\n")
    cli("knee", "read", tmp_path / "r.csv", "--out", tmp_path / "out.csv", "--reader", f"{tmp_path}/mine.py:read")
    assert pd.read_csv(tmp_path / "out.csv")["state"].tolist() == ["mild"] + ["failed"] * 11


def test_a_path_a_frame_a_series_and_a_list_are_read_alike(table):
    expected = cellmri.read_reports(table).to_frame()
    for reports in (str(table), REPORTS, REPORTS.to_frame("Report"), pd.read_csv(table).iloc[:, ::-1]):
        pd.testing.assert_frame_equal(cellmri.read_reports(reports).to_frame(), expected)
    listed = cellmri.read_reports(list(REPORTS))
    assert listed.to_frame()["state"].equals(expected["state"]) and set(listed.to_frame()["study"]) == set("012")
    assert "Marked synovitis" in listed._repr_html_() and list(table.parent.iterdir()) == [table]


@pytest.mark.parametrize(
    ("reports", "options", "message"),
    [
        ("Large effusion. " * 30, {}, "put it in a list"),
        (np.zeros((2, 2)), {}, "not this ndarray"),
        ([1, 2], {}, "list of texts"),
        (["ACL torn."], {"findings": ["ACL"]}, "YAML"),
        (["ACL torn."], {"endpont": "x"}, "endpoint"),
    ],
)
def test_a_wrong_argument_is_named(reports, options, message):
    with pytest.raises(InputError, match=message):
        cellmri.read_reports(reports, **options)


def test_corrected_readings_are_not_overwritten_and_their_states_count(cli, table, tmp_path):
    cli("knee", "read", table, "--out", out := tmp_path / "out.csv")
    cli("knee", "read", table, "--out", out)
    out.write_text(edited := out.read_text().replace("b,Synovitis,negative", "b,Synovitis,positive"))
    assert "--overwrite" in cli("knee", "read", table, "--out", out, fails=True) and out.read_text() == edited
    with pytest.warns(InputWarning, match="contradicts the state"):
        assert import_targets(out).value.loc["b", "Synovitis"] == 0.98


def test_corrections_survive_every_rerun_and_score_the_reader(cli, table, tmp_path):
    cli("knee", "read", table, "--out", out := tmp_path / "out.csv")
    rows = pd.read_csv(file := tmp_path / "out.corrections.csv")
    assert rows.iloc[0, :2].tolist() == ["b", "Synovitis"] and rows["state"].isna().all()
    rows.assign(state=["Yes", *rows["read as"][1:]]).to_csv(file, index=False)
    kept = file.read_bytes()
    for again in ([], ["--overwrite"]):
        shown = cli("knee", "read", table, "--out", out, *again)
        assert file.read_bytes() == kept and states(out).loc["b", "Synovitis"] == "positive"
        assert "1.00 (0.34 to 1.00)  0.67 (0.21 to 0.94)" in shown
    weak = weak_labels(TargetSettings(), reports=REPORTS, corrections=[file])
    assert weak.targets.value.loc["b", "Synovitis"] == 0.98 and weak.targets.value.loc["a", "ACL"] < 0.1


def test_a_slip_in_the_corrections_is_named():
    slip = pd.DataFrame({"study": ["a"], "finding": ["Synovits"], "state": ["negative"]})
    with pytest.warns(InputWarning, match="a / synovits"):
        cellmri.read_reports(REPORTS, checked=slip)
    with pytest.raises(InputError, match="postive"):
        cellmri.read_reports(REPORTS, checked=slip.assign(state="postive"))


def test_experts_beside_the_reports_or_in_a_table_score_the_reader():
    labels = pd.DataFrame({"study": list("abc"), "synovitis": [1, 1, None], "ACL": ["N", "N", "N"]})
    beside = cellmri.read_reports(labels.assign(Report=list(REPORTS))).scores["experts"]
    pd.testing.assert_frame_equal(beside, cellmri.read_reports(REPORTS, expert=labels).scores["experts"])
    assert beside.loc["all", ["cells", "precision", "recall"]].tolist() == [5, 0.5, 0.5]


def test_the_page_puts_the_unsure_first_marks_evidence_and_runs_nothing(tmp_path):
    hostile = pd.Series({"<script>x</script>": 'Large effusion &lt;script&gt; onload="x" <svg onload=x>.'})
    cellmri.read_reports(pd.concat([hostile, REPORTS]), tmp_path / "out.csv")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert page.split("<h3>")[1].startswith("b<") and ">No fracture, synovitis</mark>" in page
    assert "<script" not in page and "<svg" not in page


def test_a_second_sheet_is_named_and_can_be_chosen(cli, tmp_path):
    with pd.ExcelWriter(book := tmp_path / "two.xlsx") as writer:
        for sheet, study in (("2023", "a"), ("2024", "c")):
            pd.DataFrame({"study": [study], "Report": [REPORTS[study]]}).to_excel(writer, sheet_name=sheet, index=False)
    command = ["knee", "read", book, "--out", tmp_path / "out.csv"]
    assert "2024" in (refusal := cli(*command, fails=True)) and "--sheet" in refusal
    cli(*command, "--sheet", "2024")
    assert states(tmp_path / "out.csv")["ACL"].to_dict() == {"c": "positive"}
    assert set(cellmri.read_reports(book, sheet="2023").to_frame()["study"]) == {"a"}


@pytest.mark.parametrize("encoding", ["cp1254", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(cli, tmp_path, encoding):
    (file := tmp_path / "r.csv").write_text("study,Report\na,Medial menisküste yırtık izlenmemiştir.\n", encoding)
    command = ["knee", "read", file, "--out", tmp_path / "out.csv"]
    assert "--encoding" in cli(*command, fails=True)
    cli(*command, "--encoding", encoding)
    assert states(tmp_path / "out.csv").loc["a", "Medial Meniscus"] == "negative"


def test_a_very_long_report_is_read_to_its_end(tmp_path):
    report = "The patellar tendon and the retinacula are of normal course, calibre and signal. " * 1750 + "ACL torn."
    pd.DataFrame({"Report": [report], "accession": ["a"]}).to_csv(tmp_path / "r.csv", index=False)
    assert wide(cellmri.read_reports(tmp_path / "r.csv").to_frame(), "state").loc["a", "ACL"] == "positive"
