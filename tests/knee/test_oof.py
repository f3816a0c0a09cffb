import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from cellmri.base.errors import InputError, InputWarning
from cellmri.base.files import sha256
from cellmri.evidence.predictions import read_predictions
from cellmri.evidence.reference import read_reference
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.prediction import predict_studies
from cellmri.knee.preprocess import cache
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.runs import KneeRun

BRIEF = ("knee-phantom.train.epochs=2", "knee-phantom.views.pixels=16")
OPTIONS = ("--recipe=knee-phantom", "--folds", 2, *(f"--set={setting}" for setting in BRIEF))
RECIPE = knee_recipe("knee-phantom", overrides=BRIEF)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("knée data"), 14, test_studies=3, experts=6, pixels=24)


@pytest.fixture(scope="module")
def run(cli, data, tmp_path_factory):
    """One fold alone, and then the rest."""
    out = tmp_path_factory.mktemp("runs") / "first"
    assert "Fold 1 is done" in cli("knee", "oof", data, "--out", out, "--fold", 1, *OPTIONS)
    before = sha256(out / "fold_1")
    assert "sealed by patient" in cli("knee", "oof", data, "--out", out, *OPTIONS)
    assert sha256(out / "fold_1") == before
    return out


def test_a_run_predicts_each_study_once_and_keeps_the_experts_apart(data, run):
    table = pd.read_csv(data / "train.csv", index_col=0)
    predictions, truth = read_predictions(run), read_reference(run)
    assert sorted(predictions.values.index) == sorted(table.index) and list(predictions.values) == list(table)[1:]
    assert truth.kind == "expert" and set(truth.labels.index) == set(table.dropna().index)
    trained = KneeRun(run).predictor(None).provenance.exposures[0].groups["study"]
    assert set(trained) == set(table.index) - set(truth.labels.index)
    page = (run / "report.html").read_text()
    assert page.count("<img") >= 3 and "SIMULATED" in page and "8.25 mm a pixel" in page


def test_a_finished_run_does_not_change_and_is_not_mixed(cli, data, run):
    before = sha256(run)
    cli("knee", "oof", data, "--out", run, *OPTIONS)
    assert "seed = 0" in cli("knee", "oof", data, "--out", run, *OPTIONS, "--set", "knee-phantom.seed=1", fails=True)
    assert sha256(run) == before


def test_no_name_or_birth_date_is_stored(data, run):
    planted = [b"Phantom^", b"19470623", b"P00001"]
    sources = b"".join(file.read_bytes() for file in data.rglob("*.dcm"))
    stored = [
        file for folder in (run, Path(os.environ["CELLMRI_CACHE"])) for file in folder.rglob("*") if file.is_file()
    ]
    assert all(secret in sources for secret in planted) and any(file.parent.name == "views" for file in stored)
    assert not [file for file in stored for secret in planted if secret in file.read_bytes()]


def test_the_submission_is_valid(cli, data, run, tmp_path):
    cli("knee", "predict", data / "test_series", "--model", run, "--out", tmp_path / "s.csv", "--mirror")
    written, sample = pd.read_csv(tmp_path / "s.csv"), pd.read_csv(data / "sample_submission.csv")
    assert list(written) == list(sample) and written.iloc[:, 0].equals(sample.iloc[:, 0])
    values = written.iloc[:, 1:].to_numpy()
    assert ((values > 0) & (values < 1)).all() and not np.allclose(
        values, predict_studies(data, run).predictions.values
    )
    assert read_predictions(tmp_path / "s.csv").grade.level == "sealed"


def test_the_ensemble_is_the_mean_of_fold_logits_and_knows_what_it_saw(data, run):
    ensemble, knee = predict_studies(data / "train_series", run, ensemble=True).predictions, KneeRun(run)
    logits = [knee.predictor(fold).network.logits(knee.cohort.views) for fold in (0, 1)]
    assert np.allclose(ensemble.values, expit(sum(logits) / 2).loc[ensemble.values.index])
    own = knee.logits(0).index
    assert np.allclose(logit(read_predictions(run).values.loc[own]), logits[0].loc[own])
    assert ensemble.grade.level == "seen"


def test_the_real_knee_is_predicted(shared, run):
    values = predict_studies(shared / "data/dicom/knee-multi-echo", run).predictions.values
    assert values.shape == (1, 12) and values.gt(0).all(axis=None)


def test_unreadable_studies_fail_by_name_or_fall_back_in_the_open(cli, data, run, tmp_path, monkeypatch):
    good, cut, empty = sorted(shutil.copytree(data / "test_series", tmp_path / "test_series").iterdir())
    file = next(cut.rglob("*.dcm"))
    file.write_bytes(file.read_bytes()[:-10])
    shutil.rmtree(empty)
    empty.mkdir()
    (tmp_path / "test.csv").write_text(f"StudyInstanceUID\n{cut.name}\n{good.name}\n{empty.name}\n1.2.3\n")
    command = ("knee", "predict", tmp_path, "--model", run, "--out", tmp_path / "s.csv")
    message = cli(*command, fails=True)
    assert all(name in message for name in (file.name, empty.name, "1.2.3: no images")) and good.name not in message
    assert not (tmp_path / "s.csv").exists()

    monkeypatch.setattr(cache, "study_views", None)  # the good study's views were kept
    assert f"Fallback for {cut.name}" in cli(*command, "--fallback")
    assert pd.read_csv(tmp_path / "s.fallbacks.csv")["study"].tolist() == [cut.name, empty.name, "1.2.3"]
    values = read_predictions(tmp_path / "s.csv").values
    assert np.allclose(values.loc[cut.name], KneeRun(run).predictor(None).network.plan.prevalence)
    assert np.allclose(values.loc[good.name], predict_studies(data, run).predictions.values.loc[good.name])


@pytest.mark.parametrize("experts", ["reference", "train"])
def test_held_out_labels_cannot_reach_a_fold(data, experts):
    recipe = replace(RECIPE, data=replace(RECIPE.data, experts=experts), train=replace(RECIPE.train, inner_share=0.3))
    cohort = gather_cohort(data, recipe)
    split = split_cohort(cohort, 2).set_index("study", drop=False)

    def logits(flipped_fold):
        flip = split.loc[cohort.expert.index, "fold"] == flipped_fold
        changed = replace(cohort, expert=cohort.expert.mask(flip, 1 - cohort.expert, axis=0))
        training = split[split["fold"] == 1].reset_index(drop=True)
        return fit_model(changed, recipe, training).predictor.network.logits(cohort.views)

    plain = logits(None)
    assert plain.equals(logits(0)) and not plain.equals(logits(1))


@pytest.fixture
def own(series, tmp_path):
    """Five studies in folders a to e, of which a and b share a patient. Returns a function from a table to the cohort."""
    for number, (name, patient) in enumerate(zip("abcde", ["7", "7", "", "", ""], strict=True)):
        series(folder=f"{name}/sag", StudyInstanceUID=f"1.2.{number}", PatientID=patient, shape=(3, 8, 8))

    def gather(text):
        (tmp_path / "scans/reads.csv").write_text(text)
        return gather_cohort(tmp_path / "scans", RECIPE)

    return gather


def test_folds_join_patients_and_identical_reports_only(own):
    cohort = own("id,Report\na,No tear.\nb,ACL tear.\nc,acl  TEAR.\nd,No effusion.\n1.2.4,Effusion.\n")
    patients = split_cohort(cohort, 3).groupby("patient")
    assert sorted(patients["study"].sum()) == ["1.2.4", "abc", "d"] and (patients["fold"].nunique() == 1).all()


def test_a_users_own_findings_patients_and_folds(own, tmp_path):
    cohort = own("Name,Study,Patient,Age,Plica\nAda,a,,50,1\nAda,b,,51,0\nBo,c,Bo,33,1\nBo,d,Bo,34,0\nCy,e,,20,\n")
    assert list(cohort.references["truth"].labels) == ["Plica"] and "Bo" not in cohort.studies.to_csv()
    folds = tmp_path / "mine.csv"
    folds.write_text("id,patient,fold\na,,3\nb,,3\nc,Bo,5\nd,Bo,5\ne,,3\n")
    assert split_cohort(cohort, folds)["fold"].tolist() == [3, 3, 5, 5, 3]
    folds.write_text("id,fold\na,0\nb,1\nc,1\nd,1\ne,0\n")
    with pytest.raises(InputError, match="splits the patient"):
        split_cohort(cohort, folds)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,ACL\na,1\nb,2\nc,-1\n", r"reads.csv: 'ACL' must be from 0 to 1.*row 3 \('2'\), row 4"),
        ("id,Plica\na,1\nb,0\nc,1.5\n", r"row 4 \('1.5'\)"),
        ("id,Plica\na,1\na,0\n", "the id of one row only"),
        ("id,Age\na,54\n", "neither reports nor labels"),
        ("id,Plica\nx,1\ny,0\n", r"row 2 \(x\): no images"),
    ],
)
def test_a_bad_table_is_refused_by_row(own, table, message):
    with pytest.raises(InputError, match=message):
        own(table)


def test_bad_studies_are_left_out_by_name_and_the_rest_go_on(own, tmp_path):
    file = next((tmp_path / "scans/c").rglob("*.dcm"))
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.warns(
        InputWarning, match=rf"row 4 \(c\): .*{file.name}: the file is truncated.*\n.*row 7 \(z\): no images"
    ):
        cohort = own("id,Plica\na,1\nb,0\nc,1\nd,0\ne,1\nz,0\n")
    assert list(cohort.studies.index) == list("abde") and list(cohort.excluded) == ["c", "z"]
    assert file.name not in cohort.excluded["c"]  # a file's name may be a patient's


def test_prediction_says_what_was_odd(cli, run, series, tmp_path):
    series("coronal", at=(0, 0, 0))[2].unlink()
    (tmp_path / "scans/README").write_text("Exported on Monday.")
    shown = cli("knee", "predict", tmp_path / "scans", "--model", run, "--out", tmp_path / "s.csv")
    assert "side of 1.2.3 is unknown" in shown and "1 missing" in shown and "(not scans): 1" in shown


def test_ids_under_a_title_choose_and_order_the_rows(run, series, tmp_path):
    series(folder="Mu\u0308nster", StudyInstanceUID="1.2.4")  # as macOS spells it
    series(folder="007")
    (tmp_path / "ids.csv").write_text("To be read\n\nStudy\nMünster\n007\n", encoding="utf-8")
    values = predict_studies(tmp_path / "scans", run, ids=tmp_path / "ids.csv").predictions.values
    assert list(values.index) == ["Münster", "007"] and values.index.name == "Study"
