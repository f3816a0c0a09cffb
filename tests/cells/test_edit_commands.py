import os
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from cellmri.app.batch import run_notebook
from cellmri.app.cells_oof import cells_oof
from cellmri.base.files import sha256
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import sketch
from cellmri.cells.policies import read_policies
from cellmri.cells.runs import CellRun
from cellmri.evidence.provenance import grade

NAMES = ["a_1", "a_2", "a_3", "b_1", "b_2", "b_3"]


def write_detections(truth, path):
    pd.DataFrame(truth.positions, columns=list("zyx")).assign(t=truth.frames).to_csv(path, index=False)


@pytest.fixture(scope="module")
def folder(forgetful, tmp_path_factory, without_kernels):
    """Six videos of two embryos under `data`, and their `anchor` run."""
    folder = tmp_path_factory.mktemp("edits")
    for seed, name in enumerate(NAMES):
        truth = forgetful(name, seed).truth
        write_lineages(truth, folder / "data" / f"{name}.truth.csv")
        write_detections(truth, folder / "data" / f"{name}.detections.csv")
    overrides = [
        "anchor.score.reach_um=3",
        "anchor.fit.rounds=1",
        "anchor.link.rounds=0",
        "anchor.repair.steps=relink",
    ]
    with without_kernels():
        cells_oof(folder / "data", folder / "run", recipe="anchor", overrides=overrides, dense=True)
    return folder


def test_a_promoted_policy_reaches_the_final_model(forgetful, cli, folder, without_kernels):
    before, arguments = sha256(folder / "run"), ("cells", "policy", folder / "run", "--out", folder / "new")
    shown = cli(*arguments, "--set", "anchor.policy.folds=3")
    assert "Gates: promoted" in shown and "cross-fitted by video" in shown and "split by video, across 2" in shown
    assert sha256(folder / "run") == before and cli(*arguments, "--set", "anchor.policy.folds=3") == shown
    assert "was made with policy.folds = 3" in cli(*arguments, fails=True)

    old, new, gates = CellRun(folder / "run"), CellRun(folder / "new"), pd.read_csv(folder / "new" / "gates.csv")
    assert [policy.enabled for policy in read_policies(folder / "new" / "policies.json")] == [False, True]
    assert gates[gates["policy"] == "recovery"]["passed"].all() and new.score().total > old.score().total + 0.05
    assert (
        new.run.identity["parent"] == old.run.hash
        and "Division recovery: promoted" in (folder / "new" / "report.html").read_text()
    )
    assert grade(new.tracker().provenance, new.split[:1], "video").level == "seen"

    origin = sha256(folder / "new")
    with without_kernels(whole_reports=True):
        run_notebook("cells_report", folder / "again.ipynb", run=folder / "new")
    assert sha256(folder / "new") == origin and new.origin.grade.level == "cross-fitted"

    write_detections(forgetful("c", 99).truth, folder / "c.detections.csv")
    forks = []
    for model in (["run"], ["new"], ["new", "--ensemble"]):
        cli(
            "cells",
            "link",
            folder / "c.detections.csv",
            "--out",
            folder / "c.csv",
            "--model",
            folder / model[0],
            *model[1:],
        )
        forks.append((read_lineage(folder / "c.csv").child_counts == 2).sum())
    assert forks[0] == 0 and min(forks[1:]) >= 5
    assert "already ends with policies" in cli("cells", "policy", folder / "new", "--out", folder / "newer", fails=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--group-by", "embryo"], "3 groups are needed, to keep fit, calibration and evaluation apart"),
        (["--set", "anchor.repair.scale=2"], "not a policy setting"),
        (["--set", "anchor.policy.steps="], "nothing to try"),
        (["--set", "anchor.policy.gates.min_gian=0"], "Did you mean 'policy.gates.min_gain'"),
    ],
)
def test_a_refused_policy_leaves_nothing(cli, folder, options, message):
    assert message in cli("cells", "policy", folder / "run", "--out", folder / "refused", *options, fails=True)
    assert not (folder / "refused").exists()


def test_changed_truth_is_refused(cli, folder):
    path = folder / "data" / "a_1.truth.csv"
    shutil.copy(path, folder / "kept.csv")
    write_lineages(sketch("0:0 1:0"), path)
    shown = cli("cells", "policy", folder / "run", "--out", folder / "refused", fails=True)
    shutil.copy(folder / "kept.csv", path)
    assert "The truth for a_1" in shown


def test_a_run_blended_with_itself_gains_nothing(cli, folder):
    shown = cli(
        "cells", "blend", folder / "run", folder / "run", "--weight", 0.5, "--search", "ilp.min_probability=0.5"
    )
    assert "an uplift of +0.0000" in shown and shown.count("B - A: +0.0000") == 2


def test_a_runs_cell_is_explained_stage_by_stage(forgetful, cli, folder):
    mother = np.flatnonzero(forgetful("a_1", 0).truth.child_counts == 2)[3]
    arguments = (
        "cells",
        "explain",
        folder / "run",
        folder / "data",
        "--out",
        folder / "why",
        "--worst",
        0,
        "--cell",
        mother,
    )
    assert "--video" in cli(*arguments, fails=True) and not (folder / "why").exists()
    shown = cli(*arguments, "--video", "a_1")
    assert f"{mother} divides into" in shown and "The stages that set its links: ilp" in shown


def test_explain_keeps_text_as_text_prices_edits_and_spares_other_files(cli, tmp_path):
    name, out = "=<i>$x^", tmp_path / "why"
    write_lineages(sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30"), tmp_path / f"{name}.csv")
    write_lineages(sketch("0:20 1:20 2:10 3:10", "2:30 3:30"), tmp_path / "pred.csv")
    (tmp_path / "edits.csv").write_text("Kind;Source;Target\nFork;1;4\n")
    arguments = ("cells", "explain", tmp_path / "pred.csv", tmp_path / f"{name}.csv", "--out", out)
    out.mkdir()
    (out / "videos.csv").write_text("mine")
    assert "videos.csv" in cli(*arguments, "--worst", 0, fails=True)
    (out / "videos.csv").rename(out / "notes.csv")
    cli(*arguments, "--edits", tmp_path / "edits.csv")
    assert pd.read_csv(out / "edit_prices.csv")["delta_score"].tolist() == pytest.approx([0.3])
    assert "<i>" not in (out / "report.html").read_text() and f"'{name}" in (out / "missed_edges.csv").read_text()
    assert (out / "notes.csv").read_text() == "mine" and (out / "gallery.png").exists()


def test_repair_follows_the_recipe_and_warns_before_losing_divisions(cli, tmp_path):
    write_lineages(sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30", "1:90"), tmp_path / "in.csv")
    arguments = ("cells", "repair", tmp_path / "in.csv", "--out", tmp_path / "out.geff")
    assert "relink removes every division" in cli(*arguments, "--recipe", "anchor")
    cli(*arguments, "--steps", "prune")
    assert read_lineage(tmp_path / "out.geff").ids.tolist() == list(range(6))
    assert "lists no repairs" in cli(*arguments, "--recipe", "events", fails=True)
    assert "overwrite the input" in cli(*arguments[:-1], tmp_path / "in.csv", fails=True)


@pytest.mark.usefixtures("shared", "no_kernels")
def test_the_guide_goes_from_a_function_to_a_promotion_table(capsys, tmp_path):
    with chdir(tmp_path), mock.patch.dict(os.environ):
        runpy.run_path(str(Path(__file__).parents[2] / "nbs" / "guides" / "your_own_idea.py"))
    shown = capsys.readouterr().out
    assert "Gates: promoted" in shown and "grade declared by embryo" in shown and "Verdict: better" in shown


def test_policies_do_not_import_torch():
    code = "import sys, cellmri.cells.results.policy_runs; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
