"""Makes the archives in this folder, from simulated data. Run it in an empty folder, with commit 02c0945 installed.

Each archive holds data, what that release stored, and under `expected` what it then predicted. The archives are never
made again with later code: they stand for what users have on their disks.
"""

import json
import os
import shlex
import tarfile
import threading
from contextlib import chdir, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path
from unittest import mock

import nbformat
import numpy as np
import pandas as pd
import torch
from transformers import Dinov2Config, Dinov2Model

from cellmri.app import batch
from cellmri.app.cli import main
from cellmri.cells.calibrating import forgetful
from cellmri.cells.formats import write_lineages
from cellmri.cells.simulate import Simulation, simulate_embryos
from cellmri.knee.phantom import write_phantom

CELLS = """
[blobs]
fit.rounds = 1
link.rounds = 1

[events]
network.widths = 8, 16
network.features = 8
network.link_width = 16
network.link_blocks = 1
network.division_width = 8
train.epochs = 2
train.steps = 25
train.batch = 4
train.crop = 8, 12, 12
train.learning_rate = 0.01
train.link_steps = 16
train.division_steps = 16
link.rounds = 1
fit.rounds = 1

[anchor]
score.reach_um = 3
fit.rounds = 1
link.rounds = 0
repair.steps = relink
"""
KNEE = """
[small]
extends = knee-quick
views.pixels = 16
views.windows = 2
model.width = 8
train.epochs = 3
train.average_last = 1

[pretrained]
extends = small
model.encoder = encoder
"""


def cellmri(command):
    main(shlex.split(command), standalone_mode=False)


def without_kernel(name, out, parameters, *_, **__):
    """The notebook's cells in this process. Nothing reads an executed notebook again, so none is kept."""
    out.parent.mkdir(parents=True, exist_ok=True)
    scope = {"display": print}
    for cell in nbformat.read(files("cellmri") / "runs" / f"{name}.ipynb", as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, scope)
            scope |= parameters if cell.metadata.get("tags") else {}


def stopped(command):
    """Run a command until fold 1 has saved its optimiser for the first time."""
    rename = Path.replace

    def stop(draft, target):
        rename(draft, target)
        if "fold_1" in target.parts and target.suffix == ".safetensors":
            raise SystemExit

    with mock.patch.object(Path, "replace", stop), suppress(SystemExit):
        cellmri(command)


def cells():
    Path("tiny.ini").write_text(CELLS)
    simulate_embryos("dish", Simulation(shape=(6, 1, 64, 64), annotated=0.5), embryos=2, videos=1, test_embryos=1)
    oof = "cells oof dish/train --settings tiny.ini --workers 1"
    for recipe in ("blobs", "events"):
        cellmri(f"{oof} --recipe {recipe} --out {recipe}")
        cellmri(f"cells track dish/test/embryo2_0.zarr --model {recipe} --out expected/{recipe}.csv")
    stopped(f"{oof} --recipe events --no-final --out unfinished")


def policy():
    Path("tiny.ini").write_text(CELLS)
    for seed, name in enumerate(["data/a_1", "data/a_2", "data/a_3", "data/b_1", "data/b_2", "data/b_3", "new"]):
        truth = forgetful(name, seed).truth
        write_lineages(truth, Path(f"{name}.truth.csv"))
        points = pd.DataFrame(truth.positions, columns=list("zyx")).assign(t=truth.frames)
        points.to_csv(f"{name}.detections.csv", index=False)
    cellmri("cells oof data --settings tiny.ini --recipe anchor --dense --workers 1 --out anchor")
    cellmri("cells policy anchor --out policy --set anchor.policy.folds=3")
    for run in ("anchor", "policy"):
        cellmri(f"cells link new.detections.csv --model {run} --out expected/{run}.csv")


def knee():
    Path("tiny.ini").write_text(KNEE)
    write_phantom("data", 10, test_studies=2, experts=5, pixels=16)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained("encoder")
    oof = "knee oof data --settings tiny.ini --folds 2 --workers 1"
    for recipe in ("small", "pretrained"):
        cellmri(f"{oof} --recipe {recipe} --out {recipe}")
    stopped(f"{oof} --recipe small --no-final --out unfinished")
    cellmri("blend small pretrained --truth small/oof/reported.csv --out blend --no-report")
    cellmri("knee export small --out export")
    for run in ("small", "pretrained", "blend", "export"):
        cellmri(f"knee predict data/test_series --model {run} --out expected/{run}.csv")
    cellmri("knee predict data/train_series --model small --out expected/in-sample.csv")


def evidence():
    rng, ids = np.random.default_rng(0), pd.Index([f"s{number:03}" for number in range(90)], name="study")
    truth = pd.DataFrame(rng.integers(0, 2, (90, 2)), ids, ["ACL", "Effusion"])
    truth[:60].assign(patient=[f"p{number // 2}" for number in range(60)]).to_csv("truth.csv")
    for folder in ("oof", "test"):
        Path(folder).mkdir()
    for name, skill in {"weak": 0.5, "fair": 1.5, "good": 2}.items():
        scores = (1 / (1 + np.exp(-skill * (truth - 0.5) - rng.normal(size=truth.shape)))).round(4)
        scores[:60].assign(fold=np.arange(60) // 2 % 3).to_csv(f"oof/{name}.csv")
        scores[60:].to_csv(f"test/{name}.csv")
        cellmri(f"bank add bank oof/{name}.csv --held-out --seconds 1")
    cellmri("blend bank --truth truth.csv --reference expert --out blend --no-report")
    cellmri("apply blend test --out expected/blend.csv")
    plan = ("bottleneck", "change", "control", "evaluation", "price", "if-better", "if-worse", "if-unresolved")
    cellmri("ledger open wider-crop " + " ".join(f"--{part} 'The {part}'" for part in plan))
    cellmri("compare oof/weak.csv oof/good.csv --truth truth.csv --held-out --experiment wider-crop")


class Model(BaseHTTPRequestHandler):
    """Answers with a probability that follows from the length of the question."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        findings = json.loads(body)["response_format"]["json_schema"]["schema"]["properties"]
        answers = {name: {"state": "negative", "probability": (len(body) + len(name)) % 40 / 100} for name in findings}
        reply = {"choices": [{"message": {"content": json.dumps(answers)}}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"usage": {"prompt_tokens": 2000, "completion_tokens": 200}}).encode())


def reader():
    Path("reports.csv").write_text("study,Report\na,The ACL is intact.\nb,No joint effusion is seen.\n")
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cellmri(f"knee read reports.csv --out read.csv --endpoint http://127.0.0.1:{server.server_port}/v1 --model m")
    Path("expected").mkdir()
    Path("read.csv").rename("expected/read.csv")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    os.environ["CELLMRI_CACHE"] = str(Path("cache").absolute())
    for make in (cells, policy, knee, evidence, reader):
        (home := Path(make.__name__).absolute()).mkdir()
        os.environ["CELLMRI_LEDGER"] = str(home / "ledger")
        with chdir(home), mock.patch.multiple(batch, _execute=without_kernel, render_html=mock.DEFAULT):
            make()
        for record in home.rglob("run.json"):  # The tests put the folder that they unpack into in its place.
            record.write_text(record.read_text().replace(str(home), "{home}"))
        assert not [file for file in home.rglob("*") if file.is_file() and bytes(home.parent) in file.read_bytes()]
        with tarfile.open(Path(__file__).with_name(f"{home.name}.tar.xz"), "w:xz") as archive:
            archive.add(home, ".", filter=anonymous)
