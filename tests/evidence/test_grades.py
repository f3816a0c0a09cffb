import json

import numpy as np
import pandas as pd
import pytest

from cellmri.base.errors import InputError, InputWarning
from cellmri.evidence.predictions import Predictions, align, read_predictions, write_predictions
from cellmri.evidence.provenance import (
    Exposure,
    Origin,
    Provenance,
    from_json,
    grade,
    read_origin,
    to_json,
    write_origin,
)
from cellmri.evidence.reference import read_reference, scores_for

STUDIES = pd.DataFrame({"patient": ["ann", "ann", "bob", "cat"], "study": ["1", "2", "3", "4"]})
ANN, BOB, CAT = STUDIES[:2], STUDIES[2:3], STUDIES[3:]


def fitted(cases, how="training", name="model", dataset="knees", **ancestry):
    return Provenance(name, (Exposure.to(cases, how, dataset, "reports"),), **ancestry)


LIGHT = fitted(BOB, "calibration", fitted_on=(fitted(CAT),))


@pytest.mark.parametrize(
    ("model", "level"),
    [
        (fitted(ANN), "sealed"),
        (fitted(ANN, parents=(Provenance("ImageNet", (Exposure("pretraining", "ImageNet", "classes"),)),)), "sealed"),
        (fitted(CAT, "epoch choice"), "seen"),
        (fitted(CAT, dataset="renamed"), "seen"),
        (fitted(ANN, parents=(fitted(BOB, parents=(fitted(CAT),)),)), "seen"),
        (LIGHT, "cross-fitted"),
        (fitted(CAT, "calibration", fitted_on=(fitted(ANN),)), "seen"),
        (fitted(ANN, parents=(LIGHT,)), "seen"),
        (Provenance("both ways", parents=(LIGHT, fitted(ANN, parents=(LIGHT,)))), "seen"),
        (fitted(ANN, parents=(Provenance("theirs", basis="declared"),)), "declared"),
        (fitted(ANN, parents=(Provenance("theirs", basis="unknown"),)), "unknown"),
        (fitted(CAT, parents=(Provenance("theirs", basis="unknown"),)), "seen"),
        (fitted(pd.DataFrame({"embryo": ["x"]})), "unknown"),
    ],
)
def test_the_grade_is_the_worst_thing_in_the_ancestry(model, level):
    found = grade(model, CAT, "patient")
    assert (found.level, found.held_out) == (level, level in ("sealed", "cross-fitted", "declared"))


def test_a_grade_names_its_unit_and_its_chain():
    student = fitted(BOB, name="student", parents=(fitted(STUDIES[:1], name="teacher"),))
    assert str(grade(student, STUDIES[1:2], "study")) == "sealed by study"
    assert str(grade(student, STUDIES[1:2], "patient")) == (
        "seen by patient (student <- teacher <- training on reports labels of patient ann)"
    )


def test_an_empty_id_is_shared_with_nobody():
    assert grade(fitted(ANN.assign(patient="")), CAT.assign(patient=""), "patient").level == "sealed"


def test_shared_ancestors_are_stored_and_walked_once():
    model = fitted(ANN)
    for _ in range(40):
        model = Provenance("soup", parents=(model, model))
    stored = json.loads(json.dumps(to_json(model)))
    root, levels = from_json(stored).hash, [grade(from_json(stored), one, "patient").level for one in (CAT, ANN)]
    assert len(stored["nodes"]) == 41 and root == stored["root"] and levels == ["sealed", "seen"]


def test_a_sidecar_speaks_only_for_the_file_that_it_was_written_for(tmp_path):
    file, origin = tmp_path / "oof.csv", Origin.of("patient", [(fitted(ANN), CAT), (LIGHT, ANN), (LIGHT, CAT)])
    file.write_text("study,ACL\n")
    write_origin(origin, file)
    assert read_origin(file).grade == origin.grade and origin.grade.level == "cross-fitted"
    file.write_text("study,MCL\n")
    with pytest.warns(InputWarning, match="has changed"):
        assert read_origin(file).grade.level == "unknown"


def test_a_recorded_leak_cannot_be_vouched_away():
    leaky = Predictions(pd.DataFrame({"ACL": [0.5]}, ["4"]), origin=Origin.of("patient", [(fitted(CAT), CAT)]))
    assert leaky.declared().grade.level == "seen"


def test_rounding_in_sample_predictions_does_not_hold_them_out(cli, tmp_path):
    values = pd.DataFrame({"ACL": [0.912, 0.834, 0.126, 0.248]}, pd.Index(STUDIES["study"]))
    write_predictions(
        Predictions(values, origin=Origin.of("patient", [(fitted(STUDIES), STUDIES)])), tmp_path / "a.csv"
    )
    values.round(1).to_csv(tmp_path / "a.csv")
    with pytest.warns(InputWarning, match="keeps the grade 'seen'"):
        assert read_predictions(tmp_path / "a.csv").declared().grade.level == "seen"


def test_a_travelled_table_shows_its_leak_at_home_and_cannot_tell_elsewhere(tmp_path, monkeypatch):
    (file := tmp_path / "teacher.csv").write_text("study,ACL\n")
    teacher = fitted(ANN, name="/home/ann/runs/first/final", dataset="St Wendreda")
    write_origin(Origin.of("patient", [(teacher, BOB)]), file)
    sidecar = (tmp_path / "teacher.csv.provenance.json").read_text()
    assert not any(word in sidecar for word in ("ann", "bob", "Wendreda", '"1"')) and "first/final" in sidecar
    student = fitted(BOB, parents=(read_origin(file).parts[0][0],))
    assert [grade(student, cases, "patient").level for cases in (ANN, CAT)] == ["seen", "sealed"]
    monkeypatch.setenv("CELLMRI_KEY", str(tmp_path / "another key"))
    assert [grade(student, cases, "patient").level for cases in (ANN, CAT)] == ["unknown", "unknown"]
    assert read_origin(file).grade.level == "sealed"


@pytest.mark.parametrize("column", ["PatientID", "MRN", "patient_id", "Subject"])
def test_the_patient_column_is_used_under_any_usual_name(column, cli, shared, tmp_path):
    folder = shared / "checks/inputs/patient-column"
    pd.read_csv(folder / "PatientID.csv").rename(columns={"PatientID": column}).to_csv(tmp_path / "t.csv", index=False)
    shown = cli("compare", folder / "a.csv", folder / "b.csv", "--truth", tmp_path / "t.csv", "--held-out")
    assert "Verdict: unresolved" in shown and "by patient" in shown


@pytest.mark.parametrize(("folds", "verdict"), [(np.arange(120) // 2 % 3, "better"), (np.arange(120) % 3, "invalid")])
def test_declared_folds_must_keep_patients_whole(folds, verdict, cli, tmp_path):
    rng, ids = np.random.default_rng(0), pd.Index([f"s{number}" for number in range(120)], name="study")
    truth = pd.DataFrame({"ACL": rng.integers(0, 2, 120), "MRN": 4711000 + np.arange(120) // 2}, ids)
    truth.to_csv(tmp_path / "truth.csv")
    for name, skill in {"a": 0.1, "b": 3}.items():
        pd.DataFrame({"ACL": skill * truth["ACL"] + rng.normal(size=120), "fold": folds}).to_csv(
            tmp_path / f"{name}.csv"
        )
    tables = tmp_path / "a.csv", tmp_path / "b.csv", "--truth", tmp_path / "truth.csv", "--held-out"
    assert f"Verdict: {verdict}" in cli("compare", *tables)


def test_a_blend_stores_no_record_number(cli, tmp_path):
    rng, ids = np.random.default_rng(0), pd.Index([f"s{number}" for number in range(40)], name="study")
    truth = pd.DataFrame({"ACL": np.arange(40) % 2, "MRN": [f"MRN47{number // 2:02}" for number in range(40)]}, ids)
    truth.to_csv(tmp_path / "truth.csv")
    for name in "ab":
        (truth[["ACL"]] / 4 + rng.random((40, 1)) / 2).to_csv(tmp_path / f"{name}.csv")
    members = tmp_path / "a.csv", tmp_path / "b.csv", "--truth", tmp_path / "truth.csv", "--held-out"
    cli("blend", *members, "--out", tmp_path / "run", "--no-report")
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert not [file.name for file in files if b"MRN47" in file.read_bytes()]
    assert read_reference(tmp_path / "run").grouping.nunique() == 20


def test_a_dataframe_has_its_ids_in_its_index_or_in_a_column():
    calls = pd.DataFrame({"ACL": ["yes", "no", "yes"], "Sex": [0, 1, 1]}, ["a", "b", "c"])
    for table in (
        calls,
        calls.rename_axis("study").reset_index(),
        calls.assign(study=calls.index).reset_index(drop=True),
    ):
        assert read_predictions(table).values.to_dict() == {"ACL": {"a": 1, "b": 0, "c": 1}}
        assert list(read_reference(table).labels) == ["ACL"]
    assert list(read_predictions(pd.DataFrame({"ACL": [0.2, 0.9, 0.4]})).values.index) == ["0", "1", "2"]


def test_ids_spelt_otherwise_and_a_slip_in_a_label_are_named():
    model = Predictions(pd.DataFrame({"ACL": 0.5, "Effusion": 0.5}, ["007", "003"]))
    with pytest.raises(InputError, match=r"lacks 2 ids \(7, 3\)"):
        align(model.values, pd.Index(["7", "3"]), ["ACL"])
    with pytest.raises(InputError, match="'Effusion' must be from 0 to 1"):
        scores_for(model, read_reference(pd.DataFrame({"ACL": [1, 0], "Effusion": [2, 0]}, ["007", "003"])))
