"""What commit 02c0945 stored opens, predicts as it did, and resumes. `make.py` says how each archive was made."""

import socket
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from cellmri.cells.formats import read_lineage
from cellmri.cells.runs import CellRun
from cellmri.evidence.predictions import read_predictions
from cellmri.knee.runs import KneeRun


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def into_the_working_folder(name):
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        for record in tmp_path.rglob("run.json"):
            record.write_text(record.read_text().replace("{home}", tmp_path.as_posix()))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("CELLMRI_LEDGER", str(tmp_path / "ledger"))

    return into_the_working_folder


def assert_same_table(file, expected, within=1e-5):
    pd.testing.assert_frame_equal(pd.read_csv(file), pd.read_csv(expected), atol=within, rtol=0)


def links(file):
    lineage = read_lineage(file)
    places = [(t, *place.round(1)) for t, place in zip(lineage.frames, lineage.positions, strict=True)]
    return {(places[mother], places[daughter]) for mother, daughter in lineage.edges}


@pytest.mark.parametrize("run", ["blobs", "events"])
def test_a_tracker_tracks_as_before(unpack, cli, run):
    unpack("cells")
    cli("cells", "track", "dish/test/embryo2_0.zarr", "--model", run, "--out", "now.csv")
    now, before = links("now.csv"), links(f"expected/{run}.csv")
    assert len(before) > 50 and len(now ^ before) <= len(before) // 25  # Another processor may round otherwise.
    assert str(CellRun(run).origin.grade) == "sealed by embryo"


def test_cell_runs_are_compared(unpack, cli):
    unpack("cells")
    assert "Verdict: unresolved" in cli("compare", "blobs", "events")


def test_a_cell_run_resumes_in_the_middle_of_training(unpack, cli, no_kernels):
    unpack("cells")
    options = "--settings tiny.ini --recipe events --workers 1 --no-final"
    cli("cells", "oof", "dish/train", "--out", "unfinished", *options.split())
    assert [parameters.get("fold") for _, parameters in no_kernels] == [1, None]
    resumed, whole = CellRun("unfinished"), CellRun("events")
    assert resumed.score().total == pytest.approx(whole.score().total, abs=0.03)
    assert str(resumed.origin.grade) == "sealed by embryo"


def test_a_policy_edits_as_before(unpack, cli):
    unpack("policy")
    for run in ("anchor", "policy"):
        cli("cells", "link", "new.detections.csv", "--model", run, "--out", f"{run}.csv")
        assert links(f"{run}.csv") == links(f"expected/{run}.csv")
    assert links("anchor.csv") != links("policy.csv") and CellRun("policy").origin.grade.level == "cross-fitted"


@pytest.mark.parametrize(
    ("run", "level"), [("small", "sealed"), ("pretrained", "sealed"), ("blend", "sealed"), ("export", "unknown")]
)
def test_a_knee_model_predicts_as_before(unpack, cli, run, level):
    unpack("knee")
    Path("encoder").rename("gone")
    cli("knee", "predict", "data/test_series", "--model", run, "--out", "now.csv")
    assert_same_table("now.csv", f"expected/{run}.csv")
    assert read_predictions("now.csv").grade.level == read_predictions(f"expected/{run}.csv").grade.level == level


def test_knee_runs_keep_their_grades(unpack, cli):
    unpack("knee")
    grades = [read_predictions(path).grade.level for path in ("small", "pretrained", "blend", "expected/in-sample.csv")]
    assert grades == ["sealed", "sealed", "cross-fitted", "seen"]
    assert "Verdict: unresolved" in cli("compare", "small", "pretrained")


def test_a_knee_run_resumes_in_the_middle_of_training(unpack, cli, no_kernels):
    unpack("knee")
    options = "--settings tiny.ini --recipe small --folds 2 --workers 1 --no-final"
    cli("knee", "oof", "data", "--out", "unfinished", *options.split())
    assert [parameters.get("fold") for _, parameters in no_kernels] == [1, None]
    # The rest of the training has today's calibration, which moves some findings' targets a little, and not the ACL's.
    assert_same_table("unfinished/oof/predictions.csv", "small/oof/predictions.csv", within=1e-2)
    resumed, whole = (read_predictions(run).values["ACL"] for run in ("unfinished", "small"))
    assert (resumed - whole).abs().max() < 1e-3
    assert str(read_predictions("unfinished").grade) == "sealed by patient"


def test_a_run_of_the_former_default_takes_nothing_from_the_recipe_that_has_its_name_now(unpack):
    unpack("knee")
    before, settings, record = KneeRun("small").recipe, Path("small/settings.ini"), Path("small/run.json")
    settings.write_text(settings.read_text().replace("[small]", "[knee]"))
    record.write_text(record.read_text().replace('"recipe": "small"', '"recipe": "knee"'))
    assert KneeRun("small").run.recipe == "knee" and KneeRun("small").recipe == before


def test_a_blend_of_tables_is_applied_and_its_bank_gives_it_again(unpack, cli):
    unpack("evidence")
    cli("blend", "bank", "--truth", "truth.csv", "--reference", "expert", "--out", "again", "--no-report")
    for blend in ("blend", "again"):
        cli("apply", blend, "test", "--out", f"{blend}.csv")
        assert_same_table(f"{blend}.csv", "expected/blend.csv")


def test_the_ledger_keeps_its_experiments_and_its_count(unpack, cli):
    unpack("evidence")
    assert all(word in cli("ledger", "show") for word in ("wider-crop", "better", "truth.csv"))
    assert "consulted 5 times" in cli("auc", "oof/good.csv", "truth.csv")


def test_a_readers_log_is_not_paid_for_again(unpack, cli):
    unpack("reader")
    arguments = "reports.csv --out read.csv --endpoint http://127.0.0.1:{}/v1 --model m --retries 0"
    with socket.socket() as closed:  # Our own port, on which nothing listens.
        closed.bind(("127.0.0.1", 0))
        cli("knee", "read", *arguments.format(closed.getsockname()[1]).split())
    assert_same_table("read.csv", "expected/read.csv")
