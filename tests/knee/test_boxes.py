"""Boxes, specialists and budgets, through the commands."""

import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file
from scipy.special import logit

from cellmri.base.errors import InputError, InputWarning
from cellmri.evidence.predictions import read_predictions
from cellmri.knee import budget
from cellmri.knee.analysis.checks import evidence_retained
from cellmri.knee.cohorts import gather_cohort
from cellmri.knee.data.boxes import CORNERS, BoxSettings, corners_of, usual_regions
from cellmri.knee.dicom import read_studies
from cellmri.knee.llm.images import album_of
from cellmri.knee.llm.labeller import _CITED, _citations
from cellmri.knee.llm.replies import Answer
from cellmri.knee.model.network import KneeModel
from cellmri.knee.phantom import write_phantom
from cellmri.knee.plots import plot_attention
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.runs import KneeRun
from cellmri.knee.simulation.anatomy import REGIONS
from cellmri.knee.timing import time_prediction

VIEWS = [
    "views.pixels=16",
    "views.windows=3",
    "views.regions.windows=1",
    "views.centre=joint",
    "views.kinds=whole,patella,medial half,lateral half",
    "train.epochs=1",
]
EVERYTHING = [
    *VIEWS,
    "boxes.tables=boxes.csv",
    "model.lenses=zoom,locator",
    "model.mixers=norm,role,position,atlas,acquisition,transformer,sharpen",
    "model.pooling=queries",
    "model.routes=anatomy,gate,roi",
    "model.readouts=compartments,linear,lesion,grid",
    "model.volume.cells=4",
    "train.losses=findings,spatial,anatomy,locator,report",
]
RECIPE = knee_recipe("knee-quick", overrides=[f"knee-quick.{key}" for key in [*VIEWS, "data.table=truth.csv"]])


def options(*keys):
    return ["--recipe=knee-quick", *(f"--set=knee-quick.{key}" for key in keys)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("boxes"), 6, test_studies=2, experts=0, pixels=32, seed=2)


@pytest.fixture(scope="module")
def runs(cli, data, tmp_path_factory, without_kernels):
    """A model with every part, and a specialist for one finding."""
    out = tmp_path_factory.mktemp("runs")
    with without_kernels():
        for name, keys in (("core", EVERYTHING), ("special", [*VIEWS, "data.findings=MCL", "data.table=truth.csv"])):
            assert "sealed by patient" in cli(
                "knee", "oof", data, "--out", out / name, "--folds=2", "--no-final", *options(*keys)
            )
    return out / "core", out / "special"


def gathered(data, boxes, file, bad_rows="fail"):
    boxes.to_csv(file, index=False)
    return gather_cohort(data, replace(RECIPE, boxes=BoxSettings((str(file),), bad_rows)))


def test_boxes_of_left_and_right_knees_land_on_the_same_anatomy(runs):
    cohort = KneeRun(runs[0]).cohort
    anatomy = cohort.boxes[cohort.boxes["kind"] == "anatomy"]
    known = np.array([REGIONS[name].mean(axis=0) for name in anatomy["finding"]])
    assert set(cohort.studies["side"]) == {"left", "right"} and len(anatomy) == 6 * 12
    assert np.abs(corners_of(anatomy).mean(axis=1) - known).max() < 13


def test_every_bad_row_is_named_and_none_is_used(data, tmp_path):
    good = pd.read_csv(data / "boxes.csv").query("kind == 'anatomy'")[:12].assign(series="", state="")
    bad = good.copy()
    bad.loc[0, CORNERS] /= 10
    bad.loc[1, CORNERS] /= 1000
    bad.loc[2, ["z_min", "z_max"]] += 400
    bad.loc[3, "series"], bad.loc[4, "finding"], bad.loc[5, "x_max"], bad.loc[6, "state"] = (
        "9.9",
        "ACLs",
        np.nan,
        "negative",
    )
    bad.loc[7, ["y_min", "y_max"]] = good.loc[7, ["y_max", "y_min"]].to_numpy()
    causes = [
        "centimetres",
        "cannot be millimetres",
        "outside",
        "no series 9.9",
        "Did you mean 'ACL'",
        "six corners",
        "no corners",
    ]
    with pytest.raises(InputError, match="8 of 12") as refused:
        gathered(data, bad, tmp_path / "b.csv")
    lines = str(refused.value).splitlines()[1:-1]
    assert [line.split(": ")[0].split("row ")[1] for line in lines] == ["2", "3", "4", "5", "6", "7, 9", "8"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))
    with pytest.warns(InputWarning, match="8 of 12"):
        assert list(gathered(data, bad, tmp_path / "b.csv", "skip").boxes["finding"]) == list(good["finding"][8:])
    with pytest.warns(InputWarning, match="row 2, 3: its study is not in the cohort"):
        gathered(data, good.assign(study=good["study"].mask(good.index < 2, "1.2.3")), tmp_path / "b.csv")


def test_a_whole_table_in_centimetres_is_refused(data, tmp_path):
    boxes = pd.read_csv(data / "boxes.csv")
    boxes[CORNERS] /= 10
    with pytest.raises(InputError, match=f"{len(boxes)} of {len(boxes)} boxes"):
        gathered(data, boxes, tmp_path / "b.csv")


def test_a_readers_citations_are_boxes_and_a_crop_says_which_it_keeps(data, tmp_path):
    study = read_studies(min((data / "train_series").iterdir())).studies[0]
    album = album_of(study, 16)
    cited = {
        "ACL": ("A6", [0.45, 0.5, 0.55, 0.6]),
        "MCL": ("A6", [0.4, 0.06, 0.6, 0.08]),
        "Effusion": ("A6", None),
        "Fracture": ("D6", None),
    }
    last = max(album.stacks)  # a series without fat suppression, which the recipe does not show
    rows = [
        row
        for finding, (name, box) in cited.items()
        for answer in [
            Answer(state="positive", probability=0.9, seen_on=[{"slice": name.replace("D", last), "box": box}])
        ]
        for row in _citations(study.id, finding, answer, album)
    ]
    cohort = gathered(data, pd.DataFrame(rows, columns=_CITED), tmp_path / "read.citations.csv")
    assert list(cohort.boxes["kind"]) == ["lesion", "lesion", "slice", "slice"] and cohort.boxes["cited"].all()
    retained = evidence_retained(cohort, RECIPE.views)
    assert retained["whole"].to_dict() == {"ACL": 1, "MCL": 0, "Effusion": 1, "Fracture": 0}
    assert not retained["lateral half"].any()


def test_the_boxes_command_and_a_changed_table(cli, data, runs, tmp_path):
    shown = cli("knee", "boxes", data, data / "boxes.csv", "--table", tmp_path / "kept.csv", *options(*VIEWS))
    kept = pd.read_csv(tmp_path / "kept.csv", index_col="finding")
    assert "72 anatomy" in shown and kept.loc["Medial OA", "medial half"] > 0.5 > kept.loc["Medial OA", "lateral half"]
    pd.read_csv(data / "boxes.csv")[1:].to_csv(tmp_path / "fewer.csv", index=False)
    assert "overwrite" in cli(
        "knee", "boxes", data, tmp_path / "fewer.csv", "--table", tmp_path / "fewer.csv", fails=True
    )
    fewer = gather_cohort(data, replace(KneeRun(runs[0]).recipe, boxes=BoxSettings((str(tmp_path / "fewer.csv"),))))
    assert fewer.hashes != KneeRun(runs[0]).cohort.hashes


def test_a_fold_learns_only_from_its_own_boxes_and_saves_no_training_head(runs):
    run = KneeRun(runs[0])
    predictor, training = run.predictor(0), run.split["study"][run.split["fold"] != 0]
    own, findings = run.cohort.boxes[run.cohort.boxes["study"].isin(training)], predictor.network.plan.findings
    assert (
        predictor.network.plan.regions_mm == usual_regions(own, findings) != usual_regions(run.cohort.boxes, findings)
    )
    assert [set(use.groups["study"]) for use in predictor.provenance.exposures if use.labels == "boxes"] == [
        set(training)
    ]
    assert set(load_file(run.model_folder(0) / "weights.safetensors")) == set(
        KneeModel(predictor.network.plan).state_dict()
    )
    assert list(pd.read_csv(run.model_folder(0) / "history.csv"))[1:] == list(run.recipe.train.losses)
    assert plot_attention(run, [(training.iloc[0], "PF OA")]).axes[0].images


def test_a_misspelt_finding_of_a_part_leaves_no_run(cli, data, tmp_path):
    keys = options(*VIEWS, "model.routes=gate", "model.gate.findings=PFOA")
    assert "Did you mean 'PF OA'" in cli("knee", "oof", data, "--out", tmp_path / "run", "--folds=2", *keys, fails=True)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def predict(cli, data, runs, tmp_path):
    """The table that `knee predict` writes, and the outcome of each stage."""

    def run(*arguments, model=runs[0]):
        cli("knee", "predict", data, "--model", model, "--out", tmp_path / "p.csv", *arguments)
        record = tmp_path / "p.ran.json"
        stages = json.loads(record.read_text())["stages"].values() if record.exists() else ()
        return read_predictions(tmp_path / "p.csv").values, [stage["outcome"] for stage in stages]

    return run


def test_a_specialist_moves_only_its_finding_and_a_spent_budget_leaves_the_core(predict, runs, tmp_path):
    both, stages = predict("--specialist", f"{runs[1]}=0.25", "--budget", 3600)
    assert stages == ["ran", "ran"] and read_predictions(tmp_path / "p.csv").grade.level == "sealed"
    spent, stages = predict("--specialist", runs[1], "--mirror", "--budget", 0)
    assert stages == ["ran", "out of time", "out of time"]
    (core, stages), (special, _) = predict(), predict(model=runs[1])
    assert not stages and spent.equals(core) and both.drop(columns="MCL").equals(core.drop(columns="MCL"))
    assert np.allclose(logit(both["MCL"]), 0.75 * logit(core["MCL"]) + 0.25 * logit(special["MCL"]), atol=1e-4)


def test_the_core_is_on_disk_before_a_specialist_starts(data, runs, tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(budget, "_with_specialist", killed)
    with pytest.raises(KeyboardInterrupt):
        budget.predict(data, runs[1], tmp_path / "p.csv", budget_s=3600, specialists={runs[1]: 1})
    stages = json.loads((tmp_path / "p.ran.json").read_text())["stages"]
    assert len(read_predictions(tmp_path / "p.csv").values) == 2
    assert [stage["outcome"] for stage in stages.values()] == ["ran", "not reached"]


def test_a_stage_that_runs_out_of_time_between_studies_counts_for_none(predict, runs, monkeypatch):
    (core, _), read, now, calls = predict(model=runs[1]), KneeModel.forward, time.time, []
    monkeypatch.setattr(KneeModel, "forward", lambda *given: calls.append(1) or read(*given))
    monkeypatch.setattr(
        time, "time", lambda: now() + 7200 * (len(calls) > 4)
    )  # two folds of two studies, then of one more
    table, stages = predict("--specialist", runs[0], "--budget", 3600, model=runs[1])
    assert len(calls) == 6 and stages == ["ran", "out of time"] and table.equals(core)


def test_a_broken_specialist_is_recorded_under_a_budget_and_fatal_without(cli, data, predict, runs, tmp_path):
    broken = shutil.copytree(runs[1], tmp_path / "broken")
    (KneeRun(broken).model_folder(1) / "weights.safetensors").write_bytes(b"")
    assert predict("--specialist", broken, "--budget", 3600, model=runs[1])[1] == ["ran", "failed"]
    arguments = ("knee", "predict", data, "--model", runs[1], "--out", tmp_path / "q.csv", "--specialist")
    assert "damaged" in cli(*arguments, broken, fails=True) and "at most 1" in cli(
        *arguments, f"{broken}=2", fails=True
    )
    assert not (tmp_path / "q.csv").exists()


def test_knockouts_and_timing(cli, data, predict, runs):
    assert not predict("--knockout", "roi", "--knockout", "grid.geometry")[0].equals(predict()[0])
    assert "grid.banks" in cli("knee", "knockouts", runs[0], "grid.banks")
    assert "Did you mean 'grid'" in cli("knee", "knockouts", runs[0], "grids", fails=True)
    stages = time_prediction(data, runs[0], sample=1).stages
    assert len(stages) == 1 and (stages.drop(columns="decoding") > 0).all(axis=None)
    assert "overlapped" in cli("knee", "time", data, "--model", runs[1], "--sample", 1)
