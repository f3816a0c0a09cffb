import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from cellmri.app.cells_oof import cells_oof
from cellmri.base.errors import InputError
from cellmri.base.files import sha256, writing
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.metric import score_lineages
from cellmri.cells.nets import training
from cellmri.cells.oof.predicting import evidence_of
from cellmri.cells.results.replay import replay
from cellmri.cells.runs import CellRun
from cellmri.cells.simulate import Simulation, simulate_embryos
from cellmri.cells.simulation.microscope import Optics
from cellmri.evidence.provenance import grade

TINY = """
network.widths = 8, 16
network.features = 8
network.link_blocks = 1
train.epochs = 2
train.steps = 25
train.batch = 3
train.crop = 8, 12, 12
train.learning_rate = 0.01
train.link_steps = 16
train.division_steps = 16
link.rounds = 1
fit.rounds = 1
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    dish = Simulation(shape=(10, 1, 80, 80), annotated=0.4, spread=0.05, optics=Optics(photons=100, deep_share=0.6))
    simulate_embryos(folder / "dish", dish, embryos=2, videos=1, test_embryos=1)
    (folder / "tiny.ini").write_text(
        f"[events]{TINY}[anchor]{TINY}network.center_widths = 8\ninfer.detection_views = 1\n"
    )
    return folder


@pytest.fixture(scope="module")
def oof(data, without_kernels):
    def run(out, *overrides, source=None, **options):
        options = {"final": False, "workers": 1, "settings": data / "tiny.ini", "overrides": overrides} | options
        with without_kernels():
            return cells_oof(source or data / "dish" / "train", out, **options)

    return run


@pytest.fixture(scope="module")
def run(data, oof):
    return oof(data / "run", final=True)


@pytest.fixture
def copy(run, tmp_path):
    return CellRun(shutil.copytree(run.run.path, tmp_path / "run"))


@pytest.fixture
def one_movie(data, tmp_path):
    for kind in ("zarr", "geff"):
        shutil.copytree(data / "dish" / "train" / f"embryo0_0.{kind}", tmp_path / "one" / f"a.{kind}")
    return tmp_path / "one"


def test_a_run_is_sealed_and_its_captures_say_what_made_them(run):
    assert str(run.origin.grade) == "sealed by embryo" and run.score().edge_jaccard > 0.8
    assert list(run.stage_scores()) == ["1 networks", "2 events", "3 refine"]
    checkpoint = run.run.path / "fold_1" / "ep_0002"
    manifest = json.loads((checkpoint / "captures" / "manifest.json").read_text())
    assert manifest["weights_sha256"] == sha256(checkpoint / "weights.safetensors")
    assert manifest["videos"] == [video.name for video in run.held_out(1)]
    assert (manifest["fold"], manifest["epoch"], manifest["method"]) == (1, 2, "events")
    assert grade(run.tracker().provenance, run.split, "embryo").level == "seen"


def test_track_uses_the_final_model_or_the_ensemble_and_a_fold_repeats_itself(run, data, cli, tmp_path):
    truth = read_lineage(data / "dish" / "complete" / "embryo2_0.geff")
    for choice in ([], ["--ensemble"]):
        cli(
            "cells",
            "track",
            data / "dish/test/embryo2_0.zarr",
            "--model",
            run.run.path,
            "--out",
            tmp_path / "a.geff",
            *choice,
        )
        assert score_lineages(read_lineage(tmp_path / "a.geff"), truth).edge_jaccard > 0.8
    (video,) = run.held_out(0)
    assert np.allclose(run.tracker(0).track(video.source()).positions, run.lineage(video.name).positions)


def test_a_blank_movie_and_another_dimensionality_are_named(run, cli, tmp_path):
    arguments = ["--model", run.run.path, "--voxel", 1, 1, 1, "--out", tmp_path / "a.csv"]
    tifffile.imwrite(tmp_path / "deep.tif", np.zeros((2, 5, 16, 16), np.uint16))
    assert "3D movie, but the model was trained on 2D" in cli(
        "cells", "track", tmp_path / "deep.tif", *arguments, fails=True
    )
    tifffile.imwrite(tmp_path / "blank.tif", np.zeros((5, 16, 16), np.uint16))
    assert "No cell could be" in cli("cells", "track", tmp_path / "blank.tif", "--axes", "tyx", *arguments, fails=True)


def test_replay_repeats_the_run_without_torch_and_changes_nothing(run, cli, tmp_path):
    before = sha256(run.run.path)
    code = "import sys; from cellmri.cells.results.replay import replay; from cellmri.cells.runs import CellRun;"
    code += "print(replay(CellRun(sys.argv[1])).score.total, 'torch' in sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code, run.run.path], capture_output=True, text=True, check=True)
    assert shown.stdout.split() == [str(run.score().total), "False"]
    with pytest.raises(InputError, match=r"cannot change infer\.detection_views"):
        replay(run, ["events.infer.detection_views=4"])
    assert replay(run, ["events.infer.threshold=0.999"]).score.edge_jaccard < 0.5
    changes = ["--set", "events.linker=anchor", "--set", "events.repair.steps=prune"]
    assert "4 prune" in cli("cells", "replay", run.run.path, *changes, "--out", tmp_path / "lineages")
    assert len(list((tmp_path / "lineages").glob("*.geff"))) == 2 and sha256(run.run.path) == before


@pytest.mark.parametrize("key", ["fold", "split", "weights_sha256", "epoch", "method", "inference", "videos"])
def test_every_field_of_a_capture_is_verified(copy, key):
    path = copy.run.path / "fold_0" / "ep_0002" / "captures" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: 7}))
    with pytest.raises(InputError, match=f"another {key}"):
        evidence_of(copy, 0)


def test_damaged_or_swapped_files_are_refused(copy):
    first, second, final = (copy.run.path / name / "ep_0002" for name in ("fold_0", "fold_1", "final"))
    next((first / "captures").glob("*.safetensors")).write_bytes(b"")
    with pytest.raises(InputError, match="has changed since it was stored"):
        replay(copy)
    shutil.copytree(final, second, dirs_exist_ok=True)
    with pytest.raises(InputError, match="holds other weights"):
        copy.tracker(1)
    (final / "weights.safetensors").write_bytes((final / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="missing or damaged"):
        copy.tracker()


def test_anchor_by_time_block_has_every_stage_and_a_buffer(oof, one_movie, tmp_path):
    parts = "anchor.parts.count=2", "anchor.parts.buffer=2"
    run = oof(tmp_path / "run", *parts, source=one_movie, recipe="anchor", group_by="block")
    assert run.split["block"].tolist() == ["a@0-3", "a@6-9"] and str(run.origin.grade) == "sealed by block"
    assert [name[2:] for name in run.stage_scores()] == [
        "networks",
        "ilp",
        "relink",
        "prune",
        "gaps",
        "divisions",
        "smooth",
    ]
    assert run.stage_scores()["3 relink"].edge_jaccard > 0.4
    assert all(len(capture.centres) for capture in evidence_of(run, 0).values())
    assert grade(run.tracker(0).provenance, run.split[run.split["fold"] == 0], "movie").level == "seen"


def test_an_epoch_is_chosen_without_the_held_out_lineages(oof, one_movie, tmp_path, monkeypatch):
    train, taught = training.train_networks, []

    def spy(networks, videos, *arguments, **options):
        taught.append({node for _, truth in videos for node in truth.ids})
        return train(networks, videos, *arguments, **options)

    monkeypatch.setattr(training, "train_networks", spy)
    changes = "events.train.choose_from=1,2", "events.parts.count=4", "events.train.steps=12"
    run = oof(tmp_path / "run", *changes, source=one_movie, group_by="lineage", folds=2, fold=0)
    inner = run.run.path / "fold_0" / "inner"
    choice = json.loads((inner / "choice.json").read_text())
    held_out = {node for video in run.held_out(0) for node in video.truth().ids}
    aside = {node for name in choice["chosen_on"] for node in run.videos[name].truth().ids}
    assert taught[0] == taught[1] == taught[2] - aside and aside and not held_out & taught[2]
    assert len(held_out | taught[2]) == len(read_lineage(one_movie / "a.geff"))
    assert sha256(inner / "ep_0001" / "weights.safetensors") != sha256(inner / "ep_0002" / "weights.safetensors")
    assert run.tracker(0).checkpoints[0].name == f"ep_000{np.argmax(choice['scores']) + 1}"
    assert [use.how for use in run.tracker(0).provenance.exposures] == ["training", "epoch choice"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda truth: replace(truth, frames=truth.frames + 1), "not in frames 0 to 9"),
        (lambda truth: replace(truth, positions=truth.positions + np.array([0, 0, 40])), "outside the image"),
        (lambda truth: replace(truth, positions=truth.positions / 0.8125), "would fit if it were in voxels"),
        (lambda truth: replace(truth, positions=truth.positions / 1000), "one corner"),
        (lambda truth: replace(truth, positions=truth.positions / 2), "does not lie on its cells"),
        (lambda truth: replace(truth, positions=truth.positions[:, [0, 2, 1]]), "does not lie on its cells"),
    ],
)
def test_truth_that_does_not_fit_stops_before_any_work(oof, one_movie, tmp_path, spoil, message):
    with writing(overwrite=True):
        write_lineages(spoil(read_lineage(one_movie / "a.geff")), one_movie / "a.geff")
    with pytest.raises(InputError, match=message):
        oof(tmp_path / "run", source=one_movie, group_by="lineage")
    assert not (tmp_path / "run").exists()
