"""`cells oof` and `cells train` without networks. Only the report starts a kernel."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile

import cellmri
from cellmri.app.batch import run_notebook, run_steps, steps_of
from cellmri.app.cells_data import on_disk
from cellmri.base.errors import InputError
from cellmri.base.files import sha256
from cellmri.base.settings import load_settings, settings_text
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import sketch
from cellmri.cells.recipes import UNSTATED
from cellmri.cells.results.reports import against_unfitted
from cellmri.cells.runs import CellRun
from cellmri.cells.simulate import Simulation, simulate_video

NAMES = ["007_a", "007_b", "<i>é_a"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("my data"), np.random.default_rng(0)
    for name in NAMES:
        truth = simulate_video(Simulation(shape=(14, 1, 80, 80)), rng)[1]
        write_lineages(truth, folder / f"{name}.truth.csv")
        seen = pd.DataFrame(truth.positions[:, 1:] + rng.normal(0, 0.9, (len(truth), 2)), columns=["y", "x"])
        seen.assign(t=truth.frames).sample(frac=0.95, random_state=0).to_csv(
            folder / f"{name}.detections.csv", index=False
        )
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory, cli, without_kernels):
    folder = tmp_path_factory.mktemp("runs") / "run"
    with without_kernels():
        assert "Fold 1 is done" in cli("cells", "oof", data, "--out", folder, "--dense", "--fold", 1)
        first = sha256(folder / "fold_1")
        run_steps(steps_of(CellRun(folder).run, final=True), 1, ())
    assert "sealed by embryo" in cli("cells", "oof", data, "--out", folder, "--dense")
    assert sha256(folder / "fold_1") == first
    return folder


def test_each_video_is_predicted_once_by_a_tracker_that_never_saw_its_embryo(run, data, cli, tmp_path):
    cells = CellRun(run)
    assert cells.split.groupby("embryo")["fold"].nunique().to_dict() == {"007": 1, "<i>é": 1}
    for fold in cells.folds:
        seen = cells.tracker(fold).provenance.exposures[0].groups["embryo"]
        assert set(seen) == set(cells.split["embryo"][cells.split["fold"] != fold])
    assert f"Score {cells.score().total:.4f}" in cli("cells", "score", run / "oof", data, "--dense")
    assert cells.score().edge_jaccard > 0.8 and sorted(cells.score().counts["video"]) == NAMES


def test_held_out_truth_does_not_reach_the_weights(run, data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    cells = cellmri.cells_oof(tmp_path / "data", tmp_path / "run", dense=True, workers=0)
    for name in cells.split["video"][cells.split["fold"] == 0]:
        (tmp_path / "data" / f"{name}.truth.csv").write_text("id,t,y,x,parent\n")
    assert cells.fit(0).weights == pytest.approx(CellRun(run).tracker(0).weights)
    assert cells.fit(1).weights != pytest.approx(CellRun(run).tracker(1).weights)


def test_the_report_has_its_parts_and_names_stay_text(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("By embryo", "By video", "95% interval", "unresolved"))
    assert page.count("data:image/png") >= 5 and "<i>é" not in page and "&lt;i&gt;é" in page
    assert "SIMULATED" not in page and page.index("unresolved") < page.index("Dense edge Jaccard") < page.index(
        "By embryo"
    )


def test_a_finished_run_gives_its_result_after_its_data_has_moved(run, data, cli, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    record = tmp_path / "run" / "run.json"
    record.write_text(record.read_text().replace(str(data), str(tmp_path / "gone")))
    assert str(CellRun(run).score()) in cli("cells", "oof", data, "--out", tmp_path / "run", "--dense")


def test_a_finished_run_never_changes(run, data, cli):
    before = sha256(run)
    cli("cells", "oof", data, "--out", run, "--dense")
    for step in (CellRun(run).gather, CellRun(run).fit):
        with pytest.raises(InputError, match="a finished run never changes"):
            step()
    assert "other dense" in cli("cells", "oof", data, "--out", run, fails=True)
    assert "link.max_gap = 3" in cli(
        "cells", "oof", data, "--out", run, "--dense", "--set", "events.link.max_gap=1", fails=True
    )
    assert sha256(run) == before


def test_the_final_model_and_the_ensemble_link_new_detections(run, data, cli, tmp_path):
    found = data / "007_a.detections.csv"
    for name, options in {"untrained": [], "final": ["--model", run], "folds": ["--model", run, "--ensemble"]}.items():
        cli("cells", "link", found, "--out", tmp_path / f"{name}.csv", *options)
    sure = [
        read_lineage(tmp_path / f"{name}.csv").edge_data["confidence"].sum() for name in ("untrained", "final", "folds")
    ]
    assert len(set(sure)) == 3


def test_compare_pairs_runs_or_says_why_not(run, cli, tmp_path):
    assert "Verdict: unresolved" in cli("compare", run, run)
    shutil.copytree(run, tmp_path / "other")
    settings = tmp_path / "other" / "settings.ini"
    settings.write_text(settings.read_text().replace("score.reach_um = 7.0", "score.reach_um = 9.0"))
    assert "Verdict: invalid" in cli("compare", run, tmp_path / "other")


def test_groups_can_be_given_and_one_embryo_is_too_few(data, cli, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    pd.DataFrame({"video": NAMES, "embryo": "one"}).to_csv(tmp_path / "data" / "groups.csv", index=False)
    assert "--group-by video" in cli("cells", "oof", tmp_path / "data", "--out", tmp_path / "run", fails=True)
    assert not (tmp_path / "run").exists()


def test_a_dense_run_is_judged_by_the_dense_score(run, data):
    cells = CellRun(run)
    assert cells.score().dense.equals(cellmri.score(run / "oof", data, dense=True).dense)
    assert against_unfitted(cells).difference.b == pytest.approx(cells.score().objective)
    assert cells.score().objective != cells.score().total and cells.to_frame()["video"].tolist() == NAMES


def test_the_report_notebook_can_be_run_again_and_writes_nothing(run, tmp_path, no_kernels):
    before = sha256(run), (run / "oof" / "scores.csv").stat().st_ino
    run_notebook("cells_report", tmp_path / "again.ipynb", run=run)
    assert (sha256(run), (run / "oof" / "scores.csv").stat().st_ino) == before


@pytest.fixture
def movies(tmp_path):
    """Two short movies, as folders of frames."""
    for seed, name in enumerate("ab"):
        movie, truth = simulate_video(Simulation(shape=(8, 1, 40, 40)), np.random.default_rng(seed))
        write_lineages(truth, tmp_path / "data" / f"{name}.geff")
        (tmp_path / "data" / name).mkdir()
        for t in range(8):
            tifffile.imwrite(tmp_path / "data" / name / f"t{t}.tif", movie.frame(t)[0])
    return tmp_path / "data"


@pytest.mark.parametrize("frame", [1, 6])
def test_one_changed_pixel_is_noticed(movies, tmp_path, frame):
    options = {"recipe": "blobs", "voxel": (1, 0.8125, 0.8125), "workers": 0}
    cellmri.cells_oof(movies, tmp_path / "run", **options)
    cellmri.cells_oof(shutil.copytree(movies, tmp_path / "moved"), tmp_path / "run", **options)
    pixels = tifffile.imread(path := movies / "b" / f"t{frame}.tif")
    pixels[0, 0] += 1
    tifffile.imwrite(path, pixels)
    with pytest.raises(InputError, match="was made with other images"):
        cellmri.cells_oof(movies, tmp_path / "run", **options)


def test_a_run_that_hashed_only_a_sample_still_resumes(movies, tmp_path, no_kernels):
    options = {"recipe": "blobs", "voxel": (1, 0.8125, 0.8125), "final": False}
    record = cellmri.cells_oof(movies, tmp_path / "run", workers=0, **options).run.path / "run.json"
    stored = json.loads(record.read_text())
    first_keys = ("videos", "truth", "voxel", "channel", "tag", "dense", "folds", "unit")
    record.write_text(json.dumps(stored | {"identity": {key: stored["identity"][key] for key in first_keys}}))
    (record.parent / "settings.ini").write_text(
        settings_text(load_settings(UNSTATED, "cells", "blobs"), "cells", "blobs")
    )
    assert cellmri.cells_oof(movies, tmp_path / "run", **options).run.finished


def test_train_fits_one_model_on_one_video(data, cli, tmp_path, no_kernels):
    (tmp_path / "one").mkdir()
    for file in data.glob("007_a.*"):
        shutil.copy(file, tmp_path / "one")
    assert "trained on 1 video" in cli("cells", "train", tmp_path / "one", "--out", tmp_path / "run")
    cli("cells", "train", tmp_path / "one", "--out", tmp_path / "run")
    cells, link = (
        CellRun(tmp_path / "run"),
        ("cells", "link", data / "007_b.detections.csv", "--out", tmp_path / "b.csv"),
    )
    assert len(no_kernels) == 1 and cells.tracker().provenance.exposures[0].groups["video"] == ("007_a",)
    cli(*link, "--model", tmp_path / "run")
    assert cellmri.score(tmp_path / "b.csv", data / "007_b.truth.csv").edge_jaccard > 0.8
    assert "no folds" in cli(*link, "--model", tmp_path / "run", "--ensemble", fails=True)
    assert "no held-out result" in cli("cells", "policy", tmp_path / "run", "--out", tmp_path / "new", fails=True)

    tables = pd.read_csv(data / "007_a.detections.csv"), pd.read_csv(data / "007_a.truth.csv")
    from_tables = cellmri.train(tables, tmp_path / "again")
    assert from_tables.tracker().weights == pytest.approx(cells.tracker().weights)
    assert from_tables.to_frame()["annotated_nodes"].tolist() == [len(tables[1])]


def test_an_array_and_a_pair_of_files_are_data_too(movies, tmp_path, no_kernels):
    array = np.stack([tifffile.imread(movies / "a" / f"t{t}.tif") for t in range(8)])
    options = {"recipe": "blobs", "voxel": (1, 0.8125, 0.8125)}
    runs = [
        cellmri.train((source, movies / "a.geff"), tmp_path / name, **options)
        for name, source in {"array": array, "files": movies / "a"}.items()
    ]
    assert runs[0].tracker().weights == pytest.approx(runs[1].tracker().weights) and list(runs[1].videos) == ["a"]
    with pytest.raises(InputError, match="not this ndarray"):
        cellmri.train(array, tmp_path / "bare", **options)


@pytest.mark.parametrize(("dense", "unit", "cases"), [(False, "lineage", 6), (True, "block", 2)])
def test_a_single_movie_is_split_within_itself(data, tmp_path, dense, unit, cases):
    pair = pd.read_csv(data / "007_a.detections.csv"), data / "007_a.truth.csv"
    cells = cellmri.cells_oof(pair, tmp_path / "run", dense=dense, workers=0)
    assert (cells.unit, len(cells.split)) == (unit, cases)


def test_seeds_need_something_random(data, tmp_path):
    with pytest.raises(InputError, match="every seed would give the same"):
        cellmri.cells_oof(data, tmp_path / "run", seeds=2)


def test_a_file_that_now_holds_masks_is_not_taken_for_the_movie_that_it_was(tmp_path):
    reading = {"voxel": (1, 1), "channel": None, "tag": None, "position": None, "axes": "tyx", "pixels": False}
    rng, kinds = np.random.default_rng(0), []
    for pixels in (rng.integers(200, size=(2, 40, 40)), np.arange(8).reshape(2, 2, 2).repeat(20, 1).repeat(20, 2)):
        tifffile.imwrite(tmp_path / "a.tif", pixels.astype(np.uint8), photometric="minisblack")
        folder, _ = on_disk((tmp_path / "a.tif", sketch("0:5 1:6")), reading)
        kinds += [path.name for path in folder.glob("*.tif")]
    assert kinds == ["a.tif", "a.detections.tif"]
