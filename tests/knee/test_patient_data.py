"""Patient data stays home, and a leak is caught all the same: by id, by patient or by pixels, here or on another machine."""

import hashlib
import tarfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom.uid import generate_uid

from cellmri.evidence.predictions import read_predictions
from cellmri.knee.phantom import write_phantom

TRAIN = "--recipe knee-quick --folds 2 --workers 1 --set knee-quick.train.epochs=1"
NUMBERS = [str(4711000 + 37 * number) for number in range(8)]


def rewrite(study, to, patient, new_uids=False, change=None):
    uid = generate_uid() if new_uids else study.name
    for series in study.iterdir():
        (folder := to / uid / series.name).mkdir(parents=True, exist_ok=True)
        for file in series.iterdir():
            image = pydicom.dcmread(file)
            image.PatientID, image.AccessionNumber, image.StudyInstanceUID = patient, f"9{patient}", uid
            if change:
                image.PixelData = change(image.pixel_array).astype(image.pixel_array.dtype).tobytes()
            image.save_as(folder / file.name)
    return uid


def contents(*paths):
    """Everything that is written below these paths, with Parquet unpacked."""
    files = [file for path in paths for file in (Path(path), *Path(path).rglob("*")) if file.is_file()]
    return b"\n".join(
        pd.read_parquet(file).to_csv().encode() if file.suffix == ".parquet" else file.read_bytes() for file in files
    ).decode("latin-1")


def digests(numbers):
    return [hashlib.sha256(number.encode()).hexdigest()[:16] for number in numbers]


@pytest.fixture(scope="module")
def home(cli, without_kernels, tmp_path_factory):
    """A run on eight patients and a ninth study, which is the first exported again. Two more patients are new."""
    folder = tmp_path_factory.mktemp("private place")
    with chdir(folder), without_kernels(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLMRI_KEY", str(folder / "key"))
        patch.setenv("CELLMRI_CACHE", str(folder / "cache"))
        data = write_phantom("data", 8, test_studies=2, experts=0, pixels=32)
        studies, table = sorted((data / "train_series").iterdir()), pd.read_csv(data / "train.csv").iloc[:, :2]
        for study, number in zip(studies, NUMBERS, strict=True):
            rewrite(study, study.parent, number)
        table.loc[8] = (
            rewrite(studies[0], studies[0].parent, "5550001", True, lambda pixels: pixels // 2 + 9),
            "Normal.",
        )
        table["Report"] += [f" Dictation {number}." for number in range(9)]
        table.to_csv(data / "train.csv", index=False)
        said = cli("knee", "oof", "data", "--out", "run", *TRAIN.split())
    return folder, studies, table.iloc[8, 0], said


@pytest.fixture
def predict(home, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(home[0])
    monkeypatch.setenv("CELLMRI_KEY", str(home[0] / "key"))

    def graded(scans, model="run"):
        cli("knee", "predict", scans, "--model", home[0] / model, "--out", tmp_path / "out.csv")
        return read_predictions(tmp_path / "out.csv").grade

    return graded


def test_no_record_number_can_be_counted_back_from_the_run_or_the_cache(home):
    stored = contents(home[0] / "run", home[0] / "cache")
    secret = [*NUMBERS, *(f"9{number}" for number in NUMBERS)]
    assert not [word for word in digests(secret) if word in stored] and (home[0] / "key").read_text() not in stored
    assert (home[0] / "key").stat().st_mode & 0o077 == 0


def test_a_copy_shares_its_fold_and_is_listed(home):
    folder, studies, copy, said = home
    folds, pair = pd.read_csv(folder / "run/folds.csv", dtype=str).set_index("study"), [studies[0].name, copy]
    assert len(folds.loc[pair].drop_duplicates()) == 1 and folds["patient"].nunique() == 8
    assert set(pd.read_csv(folder / "run/cohort/copies.csv")["study"]) == set(pair) and "same images" in said


def test_a_sidecar_names_no_training_case_and_no_folder(home, predict, tmp_path, monkeypatch):
    assert str(predict("data/test_series")) == "sealed by patient"
    sidecar, studies = contents(tmp_path / "out.csv.provenance.json"), pd.read_parquet("run/cohort/studies.parquet")
    private = [*studies.index, *studies["patient"], *studies["~images"].str[:20], *NUMBERS]
    assert not [word for word in (*private, *digests(private), "private place") if word in sidecar]
    monkeypatch.setenv("CELLMRI_KEY", str(tmp_path / "a colleague's key"))
    assert str(read_predictions(tmp_path / "out.csv").grade) == "sealed by patient"


def test_a_returning_patient_is_seen_and_elsewhere_we_cannot_tell(home, predict, tmp_path, monkeypatch):
    new = next(Path("data/test_series").iterdir())
    for number in (NUMBERS[0], "5550001"):  # Both ids of the patient whose study came twice.
        rewrite(new, tmp_path / number, number)
        assert predict(tmp_path / number).level == "seen"
    monkeypatch.setenv("CELLMRI_KEY", str(tmp_path / "another key"))
    assert read_predictions(tmp_path / "out.csv").grade.level == "seen"
    found = predict(tmp_path / NUMBERS[0])
    assert found.level == "unknown" and "cannot tell" in str(found)


def test_a_training_study_under_new_ids_is_seen_on_any_machine(home, predict, tmp_path, monkeypatch):
    rewrite(home[1][3], tmp_path / "scans", "stranger", True, lambda pixels: 20 * np.sqrt(pixels.clip(0)))
    for key in (home[0] / "key", tmp_path / "another key"):
        monkeypatch.setenv("CELLMRI_KEY", str(key))
        found = predict(tmp_path / "scans")
        assert found.level == "seen" and "same images" in str(found)


def test_a_run_is_the_same_under_another_key(home, cli, no_kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_KEY", str(tmp_path / "another key"))
    cli("knee", "oof", home[0] / "data", "--out", tmp_path / "run", "--no-final", *TRAIN.split())
    ours, theirs = read_predictions(home[0] / "run"), read_predictions(tmp_path / "run")
    pd.testing.assert_frame_equal(ours.values, theirs.values)
    assert "Verdict: unresolved" in cli("compare", home[0] / "run", tmp_path / "run")
    cli("knee", "oof", home[0] / "data", "--out", home[0] / "run", *TRAIN.split())  # It is recognised as finished.


def test_a_released_model_knows_its_patients_and_its_sidecar_hides_them(home, predict, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released" / "knee.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    patient = pydicom.dcmread(next((tmp_path / "old/data/train_series").rglob("*.dcm"))).PatientID
    new = next((tmp_path / "old/data/test_series").iterdir())
    for name, level in {patient: "seen", "a stranger": "sealed"}.items():
        rewrite(new, tmp_path / name, name)
        assert predict(tmp_path / name, tmp_path / "old/small").level == level
        sidecar, stored = contents(tmp_path / "out.csv.provenance.json"), pd.read_csv(tmp_path / "old/small/folds.csv")
        assert not [word for word in (*stored["patient"], *stored["study"]) if word in sidecar]
