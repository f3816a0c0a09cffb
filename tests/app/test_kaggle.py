"""Bundles and validators. `make proofs` repeats the notebook offline, with Kaggle's own Python and libraries."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from zipfile import ZipFile

import nbformat
import numpy as np
import pandas as pd
import pytest

from cellmri.app.browsers import _attention, browse_study
from cellmri.app.kaggle import bundle as kaggle
from cellmri.app.kaggle.submissions import check_submission
from cellmri.base.errors import InputError, InputWarning
from cellmri.base.files import sha256
from cellmri.cells.simulate import Simulation, simulate_embryos
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import write_phantom

OWN_REPAIR = "blobs.repair.steps=ideas.py:drop_first"


def execute(notebook, parameters):
    """A notebook's cells in this process, which saves starting a kernel."""
    scope = {}
    for cell in nbformat.read(notebook, as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, scope)
            scope |= parameters if cell.metadata.get("tags") else {}


def fake_download(folder):
    for name in ("absent_there", "numpy"):
        with ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")


@pytest.fixture(scope="module")
def home(cli, guide_commands, without_kernels, tmp_path_factory):
    """A folder in which the guide has been followed, up to the upload."""
    folder = tmp_path_factory.mktemp("mes données")
    with chdir(folder), without_kernels(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(kaggle, "_download_wheels", fake_download)
        simulate_embryos(
            "cell-data", Simulation(shape=(5, 1, 64, 64), annotated=0.5), embryos=2, videos=1, test_embryos=2
        )
        write_phantom("knee-data", 8, test_studies=2, experts=4, pixels=24)
        Path("ideas.py").write_text("def drop_first(lineage):\n    return lineage.keep_nodes(lineage.frames > 0)\n")
        both = "--folds", 2, "--workers", 1
        cli("cells", "oof", "cell-data", "--out", "runs/cells", *both, "--recipe", "blobs", f"--set={OWN_REPAIR}")
        table = pd.read_csv("knee-data/train.csv")
        table.iloc[:, :2].to_csv("reports.csv", index=False)
        table.drop(columns="Report").to_csv("reads.csv", index=False)
        quick = "--recipe=knee-quick", "--set=knee-quick.train.epochs=1", "--set=knee-quick.views.pixels=16"
        tables = "--reports", folder / "reports.csv", "--expert", folder / "reads.csv"
        cli("knee", "oof", "knee-data", "--out", "runs/knee", *both, *quick, *tables)
        for line in guide_commands("kaggle"):
            if line.startswith("cellmri "):
                cli(*shlex.split(line)[1:])
    return folder


def mounted(home, bundle, data, inputs):
    (inputs / "datasets/someone").mkdir(parents=True)
    (inputs / "competitions").mkdir()
    (inputs / "competitions/contest").symlink_to(home / data)
    return shutil.copytree(home / bundle, inputs / "datasets/someone/bundle")


def test_the_notebook_writes_the_local_submission(home, tmp_path):
    bundle = mounted(home, "cells-bundle", "cell-data", tmp_path / "input")
    before = sha256(bundle)
    with chdir(tmp_path):
        execute(bundle / "inference.ipynb", {"inputs": str(tmp_path / "input")})
    assert (tmp_path / "submission.csv").read_bytes() == (home / "cells.csv").read_bytes() and sha256(bundle) == before

    (bundle / "model.pack").write_bytes(b"cut short")
    with pytest.raises(RuntimeError, match=r"model.pack is missing or damaged"):
        execute(bundle / "inference.ipynb", {"inputs": str(tmp_path / "input")})


def test_a_strangers_code_is_bundled_only_when_trusted(cli, home, tmp_path, monkeypatch):
    assert pd.read_csv(home / "cells.csv").query("row_type == 'node'")["t"].min() == 1
    monkeypatch.setenv("CELLMRI_CODE", str(tmp_path / "code"))
    command = (
        "kaggle",
        "bundle",
        "--model",
        home / "runs/cells",
        "--out",
        tmp_path / "b",
        "--wheels",
        home / "cells-bundle",
    )
    assert "--trust-code" in cli(*command, fails=True) and not (tmp_path / "b").exists()
    cli(*command, "--trust-code")


def unpacked(bundle, folder):
    with ZipFile(bundle / "model.pack") as archive:
        archive.extractall(folder)
    return folder / "model"


@pytest.mark.parametrize("kind", ["final", "ensemble", "blend", "cells ensemble"])
def test_a_bundled_model_predicts_as_its_run_does_and_names_no_case(kind, cli, home, tmp_path):
    run, options = home / "runs" / ("cells" if "cells" in kind else "knee"), ["--ensemble"] * ("ensemble" in kind)
    if kind == "blend":
        (tmp_path / "tree.yaml").write_text("{mean: logit, of: [knee]}")
        cli(
            "blend",
            run,
            "--truth",
            run,
            "--tree",
            tmp_path / "tree.yaml",
            "--no-report",
            "--out",
            run := tmp_path / "blend",
        )
    cli("kaggle", "bundle", "--model", run, "--out", tmp_path / "b", "--wheels", home / "cells-bundle", *options)
    model = unpacked(tmp_path / "b", tmp_path)
    command = (
        ("cells", "track", home / "cell-data/test") if "cells" in kind else ("knee", "predict", home / "knee-data")
    )
    for name, source in {"whole.csv": run, "bare.csv": model}.items():
        cli(*command, "--model", source, "--out", tmp_path / name, *options)
    assert (tmp_path / "whole.csv").read_bytes() == (tmp_path / "bare.csv").read_bytes()

    studies, patients = pd.read_csv(home / "knee-data/train.csv"), pd.read_csv(home / "runs/knee/folds.csv")["patient"]
    private = [*studies["StudyInstanceUID"], *studies["Report"].str[:30], *patients, home.name, "embryo0", "embryo1"]
    content = b"".join(file.read_bytes() for file in model.rglob("*") if file.is_file())
    assert not [word for word in private if word.encode() in content or json.dumps(word)[1:-1].encode() in content]


def test_the_browser_draws_attention_where_the_windows_were_cut(home):
    folder = next((home / "knee-data/test_series").iterdir())
    [study] = read_studies(folder).studies
    attention, places_mm, series = _attention(study, home / "runs/knee")
    assert attention["ACL"][1].sum() == pytest.approx(1, abs=0.02)
    for stack in (stack for stack in study.stacks if stack.header.series in series):
        middle = stack.to_index(places_mm[series == stack.header.series]).mean(axis=0)
        assert middle == pytest.approx((np.array(stack.shape) - 1) / 2, abs=1.5)
    controls, _, picture = browse_study(folder, home / "runs/knee").children
    before, controls.children[-1].value = picture.value, "Effusion"
    assert picture.value != before


def test_the_folder_is_flat_private_and_holds_only_what_kaggle_lacks(home):
    bundle = home / "knee-bundle"
    assert all(map(Path.is_file, bundle.iterdir())) and [wheel.name[:6] for wheel in bundle.glob("*.whl")] == ["absent"]
    dataset, kernel, manifest = (
        json.loads((bundle / f"{name}.json").read_text())
        for name in ("dataset-metadata", "kernel-metadata", "cellmri-bundle")
    )
    assert kernel["dataset_sources"] == [dataset["id"]] == ["your-name/cellmri-knee"]
    assert kernel["is_private"] and kernel["enable_gpu"] and not kernel["enable_internet"]
    assert manifest["options"] == ["--fallback"]
    assert "cellmri/knee/lexicons/en.yaml" in ZipFile(bundle / "package.pack").namelist()


def test_only_upload_calls_the_client(cli, home, tmp_path, monkeypatch):
    (client := tmp_path / "kaggle").write_text(f'#!/bin/sh\necho "$@" > "{tmp_path}/called"\necho "$ANSWER"\n')
    client.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    command = (
        "kaggle",
        "bundle",
        "--model",
        home / "runs/cells",
        "--wheels",
        home / "cells-bundle",
        "--owner",
        "me",
        "--out",
        tmp_path / "b",
    )
    assert "Nothing was uploaded" in cli(*command) and not (tmp_path / "called").exists()
    monkeypatch.setenv("ANSWER", 'Dataset creation error: The requested title "cellmri-cells" is already in use')
    refused = cli(*command, "--upload", fails=True)
    assert "already in use" in refused and "kaggle datasets version" in refused and "kernels push" not in refused
    monkeypatch.setenv("ANSWER", "Your private Dataset is being created.")
    assert "kernels push" in cli(*command, "--upload")
    assert (tmp_path / "called").read_text() == f"datasets create -p {tmp_path / 'b'}\n"
    client.unlink()
    assert "pip install" in cli(*command, "--upload", fails=True)
    assert "--ensembel" in cli(*command, "--", "--ensembel", fails=True)
    assert "on this machine" in cli(*command, "--", "--settings", home / "runs/cells/settings.ini", fails=True)


def test_bundling_again_spares_the_users_files(cli, home, tmp_path):
    command = "kaggle", "bundle", "--model", home / "runs/knee", "--out", (out := tmp_path / "b")
    command += "--wheels", home / "cells-bundle"
    cli(*command)
    cli(*command)
    assert home.name not in (out / "settings.ini").read_text(encoding="utf-8")
    (out / "notes.txt").write_text("mine")
    assert "--overwrite" in cli(*command, fails=True) and (out / "notes.txt").read_text() == "mine"
    cli(*command, "--overwrite")
    assert not (out / "notes.txt").exists() and any(out.glob("*.whl"))


def edited(row, column, value):
    return lambda table: table.assign(**{column: table[column].where(table.index != table.index[row], value)})


FAULTS = {
    "cells": {
        "exactly id,dataset": lambda table: table.rename(columns={"t": "T"}),
        "counted from 0": lambda table: table.iloc[1:],
        "'x' must be a whole number": edited(0, "x", "3.5"),
        "'x' must be inside the video": edited(0, "x", "64"),
        "'t' must be -1": edited(-1, "t", "0"),
        "node or edge": edited(0, "row_type", "Node"),
        "is repeated": lambda table: edited(1, "node_id", table["node_id"][0])(table),
        "absent node 99999": edited(-1, "target_id", "99999"),
        "no row for the test video": lambda table: table[table["dataset"] == table["dataset"][0]],
    },
    "knee": {
        "exactly StudyInstanceUID": lambda table: table.drop(columns="MCL"),
        "no row for the test study": lambda table: table.iloc[1:],
        "one row only": lambda table: pd.concat([table, table]),
        "no test study": lambda table: pd.concat([table, edited(0, "StudyInstanceUID", "7")(table[:1])]),
        "a finite number": edited(0, "ACL", ""),
        "a probability": edited(0, "ACL", "87"),
        "decimal point": edited(0, "ACL", "0,5"),
    },
}


@pytest.mark.parametrize(("task", "cause"), [(task, cause) for task in FAULTS for cause in FAULTS[task]])
def test_a_faulty_submission_is_refused_with_its_cause(task, cause, home, tmp_path):
    FAULTS[task][cause](pd.read_csv(home / f"{task}.csv", dtype=str)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=cause):
        check_submission(tmp_path / "a.csv", home / f"{task[:4]}-data")


def test_real_submissions_pass_and_unrewarded_edges_warn(shared, tmp_path):
    assert "is valid" in check_submission(shared / "data/biohub/classic-submission.csv")
    rows = (
        "id,dataset,row_type,node_id,t,z,y,x,source_id,target_id\n0,a,node,1,0,0,0,0,-1,-1\n1,a,node,2,2,0,0,0,-1,-1\n"
    )
    (tmp_path / "a.csv").write_text(rows + "2,a,edge,-1,-1,-1,-1,-1,1,2\n")
    with pytest.warns(InputWarning, match="next frame"):
        check_submission(tmp_path / "a.csv")


def test_papermill_by_hand(cli, guide_commands, home, no_kernels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").symlink_to(home / "cell-data")
    first, *rest = guide_commands("papermill_by_hand")
    cli(*shlex.split(first)[1:])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", "\n".join(rest)], check=True, env=os.environ | {"PATH": path})
    assert pd.read_csv("runs/by-hand/oof/scores.csv")["fold"].sort_values().tolist() == [0, 1]
