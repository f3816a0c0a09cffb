import shutil

import pandas as pd
import pytest
import torch

from cellmri.base.errors import InputError
from cellmri.base.plugins import named_function
from cellmri.base.runs import claim_run, open_run
from cellmri.base.settings import settings_text
from cellmri.cells.lineage import sketch
from cellmri.cells.policies import apply_policies, read_policies, write_policies
from cellmri.cells.recipes import CellRecipe, cell_recipe
from cellmri.cells.repair.pipeline import repair
from cellmri.cells.trials import PolicySettings, try_policies
from cellmri.knee.model.loading import build_encoder
from cellmri.knee.supervision import TargetSettings, weak_labels

IDEAS = """
from __future__ import annotations
import numpy as np, pandas as pd

def early(lineage, frames: int = 1, spare=False):
    return lineage if spare else lineage.keep_nodes(lineage.frames < frames)

def adopt(lineage):
    sources, targets = np.nonzero((lineage.frames[:, None] + 1 == lineage.frames) & (lineage.parent_counts == 0))
    length = np.linalg.norm(lineage.positions[sources] - lineage.positions[targets], axis=1)
    edits = pd.DataFrame({"kind": "add_edge", "source": lineage.ids[sources], "target": lineage.ids[targets], "judged": length})
    return edits[length < 15]

def patches(pixels, width=4):
    from torch import nn
    return nn.Conv2d(3, width, pixels // 2, stride=pixels // 2)

def keyword(report, findings, word="x"):
    return {finding.name: ("positive", 0.9, report) if word in report else ("negative", 0.1, "") for finding in findings}
"""


@pytest.fixture
def ideas(tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_CODE", str(tmp_path / "store"))
    (tmp_path / "my ideas.py").write_text(IDEAS)
    return tmp_path / "my ideas.py"


def claimed(folder, step):
    settings = settings_text(cell_recipe("events", None, [f"events.repair.steps=smooth, {step}"]), "cells", "events")
    with claim_run(folder, "cells", "events", settings, "data", {}):
        return folder


def nodes_kept(run):
    return len(repair(sketch("0:0 1:0 2:0"), open_run(run).settings(CellRecipe()).repair))


def test_code_is_frozen_into_a_run_that_can_move(ideas, tmp_path):
    run = claimed(tmp_path / "run", f"{ideas}:early frames=2")
    assert claimed(run, f"{ideas}:early frames=2") and str(tmp_path) not in (run / "settings.ini").read_text()
    ideas.write_text(IDEAS.replace("<", ">"))
    with pytest.raises(InputError, match=r"was made with repair\.steps"):
        claimed(run, f"{ideas}:early frames=2")
    ideas.unlink()
    assert nodes_kept(shutil.move(run, tmp_path / "moved")) == 2


def test_someone_elses_code_runs_only_when_trusted_and_unchanged(ideas, tmp_path, monkeypatch):
    run = claimed(tmp_path / "run", f"{ideas}:early")
    monkeypatch.setenv("CELLMRI_CODE", str(tmp_path / "another machine"))
    with pytest.raises(InputError, match="--trust-code"):
        nodes_kept(run)
    monkeypatch.setenv("CELLMRI_TRUST_CODE", "1")
    (copy,) = run.glob("code/*/*.py")
    copy.write_text(IDEAS + "# edited")
    with pytest.raises(InputError, match="has changed since"):
        nodes_kept(run)
    copy.write_text(IDEAS)
    assert nodes_kept(run) == 1
    (run / "settings.ini").write_text(f"[events]\nrepair.steps = {ideas}:early\n")
    with pytest.raises(InputError, match="not frozen"):
        nodes_kept(run)


def test_own_settings_are_typed_and_checked(ideas):
    assert named_function(f"{ideas}:early frames=3 spare=no", {}, "repair").keywords == {"frames": 3, "spare": False}
    for options, message in (("frame=3", "Did you mean 'frames'"), ("frames=many", "valid integer")):
        with pytest.raises(InputError, match=message):
            named_function(f"{ideas}:early {options}", {}, "repair")


def test_an_own_proposer_is_fitted_gated_and_saved(ideas, forgetful, tmp_path):
    videos = [forgetful(name, seed, frames=6) for seed, name in enumerate("abcdef")]
    (trial,) = try_policies(videos, PolicySettings(steps=(f"{ideas}:adopt",), folds=3), reach_um=3, dense=True)
    assert trial.policy.enabled and trial.after.edge_jaccard > trial.before.edge_jaccard + 0.02
    write_policies([trial.policy], tmp_path / "policies.json")
    ideas.unlink()
    assert len(apply_policies(videos[0].lineage, read_policies(tmp_path / "policies.json")).edges) > len(
        videos[0].lineage.edges
    )


def test_an_own_encoder_is_rebuilt_from_its_frozen_code_only(ideas):
    name = f"{ideas}:patches width=6"
    encoder = build_encoder(name, 16)
    with pytest.raises(InputError, match="not frozen"):
        build_encoder(name, 16, {})
    ideas.unlink()
    assert encoder.channels == 6 and build_encoder(name, 16, encoder.config)(torch.zeros(5, 3, 16, 16)).shape == (
        5,
        6,
        2,
        2,
    )


def test_an_own_reader_makes_the_targets(ideas):
    reports = pd.Series({"1": "wet", "2": "effusion"})
    labels = weak_labels(TargetSettings(reader=f"{ideas}:keyword word=wet"), findings=["Effusion"], reports=reports)
    assert labels.reference["Effusion"].tolist() == [1, 0]
