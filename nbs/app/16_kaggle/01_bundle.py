# %% [markdown]
# # A bundle for Kaggle
#
# A code competition runs a notebook with no network, so everything must arrive as a data set: this package, the model, and the libraries that
# Kaggle lacks. That data set leaves your machine, so it must hold nothing of your data or of your disk.
#
# ## A run without its data
#
# A run folder holds reports, held-out predictions, pictures and the id of every case. Prediction needs none of that. A *bare* run is what is left:
# a folder that `--model` accepts, made only of the files listed here, so whatever a later release adds to a run stays behind.

# %%
#| default_exp app.kaggle.bundle

# %%
#| exporti
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import requires, version
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pandas as pd
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cellmri.base.errors import InputError, missing_extra, warn
from cellmri.base.files import atomic, files_in, sha256, write_record, write_text, writing
from cellmri.base.plugins import frozen_name
from cellmri.base.runs import Run, _save, open_run
from cellmri.base.tables import write_table
from cellmri.evidence.provenance import Provenance, to_json
from cellmri.evidence.selection import read_composition, write_composition
from cellmri.knee.prediction import member_runs

_OF_THE_RUN = ("settings.ini", "policies.json", "code/*/*.py")
_OF_A_MODEL = ("tracker.json", "ep_*/manifest.json", "ep_*/weights.safetensors")
_IDENTITY = ("unit", "parent")

# %% [markdown]
# A model's provenance lists every case that it has seen. An empty list would claim that it has seen none, so the whole record is replaced, and a
# score of the bare model is graded `unknown`. The settings name the tables, teachers and encoder that training read. Prediction reads none of them, and
# a path can name a user, a hospital or a patient, so every value that holds one is withheld. Names on the model hub and the run's own code stay.

# %%
#| exporti
_FORGOTTEN = to_json(Provenance("bundled model", basis="unknown"))


_PATH = re.compile(
    r"^\s*([/\\~]|\.\.|[A-Za-z]:[/\\])"  # From the root, the home folder or above.
    r"|[/\\].*\.(csv|tsv|xlsx|gz|json|yaml|npy)$"  # A table in some folder.
)


def _without_paths(value: Any) -> Any:
    """A setting's text, or anything that JSON can hold."""
    if isinstance(value, dict):
        return {name: _without_paths(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    return "withheld" if isinstance(value, str) and any(map(_PATH.search, value.split(", "))) else value


def _copy(source: Path, target: Path) -> None:
    if source.name in ("tracker.json", "manifest.json"):
        record = json.loads(source.read_bytes()) | {"provenance": _FORGOTTEN}
        write_text(target, json.dumps(_without_paths(record), indent=1))
    elif source.name == "settings.ini":
        lines = (line.partition(" = ") for line in source.read_text(encoding="utf-8").splitlines())
        write_text(target, "".join(f"{key}{equals}{_without_paths(value)}\n" for key, equals, value in lines))
    else:
        with atomic(target) as draft:
            shutil.copyfile(source, draft)


def _models(run: Run, ensemble: bool) -> list[Path]:
    """The final model, or the folds' in its place."""
    if any(any((run.path / "final").glob(pattern)) for pattern in _OF_A_MODEL) and not ensemble:
        return [run.path / "final"]
    if run.task == "cells" and not ensemble:
        raise InputError(f"{run.path} has no final model. Use --ensemble, or run it again without --no-final.")
    if not (folds := sorted(run.path.glob("fold_*"))):
        raise InputError(f"{run.path} has no fold models. Leave out --ensemble.")
    return folds


def _bare_blend(blend: Path, out: Path, ensemble: bool) -> None:
    """Members move into the blend's own folder, and it is told their new places and hashes."""
    composition, sources = read_composition(blend), {}
    for number, (name, member) in enumerate(member_runs(blend).items()):
        if open_run(member).task == "cells":
            raise InputError(f"{blend}: its member '{name}' is not a knee run.")
        bare = write_bare_run(member, out / f"member_{number}", ensemble)
        sources[name] = replace(composition.sources[name], run=bare.path.name, hash=bare.hash)
    write_composition(replace(composition, sources=sources), out / "final")
    write_record(out / "final" / "provenance.json", "blend provenance", _FORGOTTEN)


def write_bare_run(path: Path, out: Path, ensemble: bool) -> Run:
    """Copy what a finished run of either task, or a blend, needs in order to predict."""
    if not (run := open_run(path)).finished:
        raise InputError(f"{path} is not finished. Run the command that made it again.")
    files = [file for pattern in _OF_THE_RUN for file in path.glob(pattern)]
    for code in path.glob("code/*/*.py"):  # The notebook will execute it, so it must be trusted here first.
        frozen_name(f"{code.relative_to(path).as_posix()}:any")
    if run.task == "blend":
        _bare_blend(path, out, ensemble)
    else:
        models = _models(run, ensemble)
        files += [file for model in models for pattern in _OF_A_MODEL for file in model.glob(pattern)]
        folds = [model.name.removeprefix("fold_") for model in models if model.name != "final"]
        write_table(pd.DataFrame({"fold": folds}), out / "folds.csv")
    for file in files:
        _copy(file, out / file.relative_to(path))
    identity = {key: run.identity[key] for key in _IDENTITY if key in run.identity}
    _save(bare := replace(run, path=out, data="", identity=identity | {"bare copy of": run.hash}))
    return bare


# %%
from cellmri.base.runs import claim_run, finish_run
from cellmri.cells.runs import CellRun
from cellmri.evidence.provenance import Exposure

scratch = TemporaryDirectory()
whole, bare = Path(scratch.name, "whole"), Path(scratch.name, "bare")
seen = Provenance("final", (Exposure.to(pd.DataFrame({"video": ["mutant_7"]}), "training", "fish", "lineage"),))
with claim_run(whole, "cells", "events", "[events]\n", "data", {"videos": ["mutant_7"]}) as run:
    write_record(whole / "final/tracker.json", "tracker", {"weights": {"link": 0.5}, "provenance": to_json(seen)})
    write_text(whole / "report.html", "mutant_7")
    finish_run(run)

write_bare_run(whole, bare, ensemble=False)
assert CellRun(bare).tracker().weights == {"link": 0.5}
assert not any("mutant_7" in file.read_text() for file in files_in(bare))
[file.relative_to(bare).as_posix() for file in files_in(bare)]

# %% [markdown]
# ## What Kaggle gets
#
# The [notebook](../../runs/kaggle_inference.ipynb) runs the very command that you would run at home.
#
# The bundle is one flat folder, because Kaggle's client skips subfolders unless it is told otherwise. Its two archives are zip files named `.pack`,
# because Kaggle unpacks whatever is named `.zip`, and the checksums would then have nothing to check.

# %%
#| exporti
_PACKAGE = Path(str(files("cellmri")))
_ON_KAGGLE = _PACKAGE / "app" / "kaggle_libraries.txt"
_COMPETITIONS = {"cells": "biohub-cell-tracking-during-development", "knee": "rsna-knee-abnormality-detection"}
_MANIFEST = "cellmri-bundle.json"

# %% [markdown]
# ## The wheels
#
# pip chooses them for Kaggle's Python and platform, whatever machine this is, and against Kaggle's own versions of NumPy and the rest. Those it also
# downloads, and we leave them out.


# %%
#| exporti
def _on_kaggle() -> set[str]:
    lines = [line for line in _ON_KAGGLE.read_text().splitlines() if not line.startswith("#")]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def _lacking() -> list[str]:
    """The requirements of cellmri, extras aside, that Kaggle's image does not have."""
    needed = [Requirement(line) for line in requires("cellmri") or []]
    return [str(one) for one in needed if not one.marker and canonicalize_name(one.name) not in _on_kaggle()]


def _download_wheels(folder: Path) -> None:
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 36)]  # Ubuntu 22.04 has glibc 2.35.
    target = ["--python-version=3.12", "--only-binary=:all:", "--platform=manylinux2014_x86_64", *platforms]
    command = [sys.executable, "-m", "pip", "download", *target, "-c", str(_ON_KAGGLE), "-d", str(folder), *_lacking()]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise InputError(
            f"pip could not download the libraries that Kaggle lacks:\n{done.stderr.strip()[-600:]}\n"
            "Check the network, or take them from an earlier bundle with --wheels DIR."
        )


def _add_wheels(source: Path, out: Path) -> None:
    if not (wheels := sorted(source.glob("*.whl"))):
        raise InputError(f"{source} holds no wheel (.whl). Give an earlier bundle, or leave out --wheels.")
    for wheel in wheels:
        if canonicalize_name(wheel.name.partition("-")[0]) not in {"cellmri", *_on_kaggle()}:
            shutil.copyfile(wheel, out / wheel.name)


# %%
assert "zarr" in " ".join(_lacking()) and "torch" not in " ".join(_lacking())
_lacking()

# %% [markdown]
# ## The folder
#
# Archives carry no dates, so the same model and package give the same checksums. Kaggle derives a notebook's address from its title, and
# refuses names outside 6 to 50 characters.


# %%
#| exporti
def _pack(folder: Path, archive: Path) -> None:
    kept = [
        file
        for file in files_in(folder)
        if not any(re.match(r"\.|__pycache__", part) for part in file.relative_to(folder).parts)
    ]
    with ZipFile(archive, "w") as packed:
        for file in kept:
            packed.writestr(ZipInfo(file.relative_to(folder.parent).as_posix()), file.read_bytes(), ZIP_DEFLATED)


def _write_metadata(out: Path, dataset: str, competition: str, gpu: bool) -> None:
    name = dataset.partition("/")[2]
    about = {
        "dataset-metadata.json": {
            "id": dataset,
            "title": name,
            "subtitle": "A cellmri model, with what it needs to run offline",
            "licenses": [{"name": "other"}],
        },
        "kernel-metadata.json": {
            "id": f"{dataset}-run",
            "title": f"{name}-run",
            "code_file": "inference.ipynb",
            "language": "python",
            "kernel_type": "notebook",
            "is_private": True,
            "enable_internet": False,
            "enable_gpu": gpu,
            **({"machine_shape": "NvidiaTeslaT4"} if gpu else {}),
            "dataset_sources": [dataset],
            "competition_sources": [competition],
        },
    }
    for file, content in about.items():
        (out / file).write_text(json.dumps(content, indent=1) + "\n")


def _check_names(owner: str | None, name: str | None) -> None:
    if name is not None and not (re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", name) and 6 <= len(name) <= 46):
        raise InputError(f"--name {name} must be 6 to 46 small letters, digits and single hyphens.")
    if owner is None:
        warn("The metadata names the owner 'your-name'. Before you upload, bundle with --owner or set KAGGLE_USERNAME.")
    elif not re.fullmatch(r"[\w.-]+", owner, re.ASCII):
        raise InputError(f"--owner {owner} is not a Kaggle user name. Give the last part of your profile's address.")


# %%
#| exporti
def write_bundle(
    model: str | Path,
    out: str | Path,
    *,
    owner: str | None = None,
    name: str | None = None,
    competition: str | None = None,
    ensemble: bool = False,
    wheels: str | Path | None = None,
    options: Sequence[str] = (),
    overwrite: bool = False,
) -> Path:
    """Write a Kaggle data set and notebook for a finished run. Nothing is uploaded.

    `options` are passed on to `cells track` or `knee predict`. `wheels` is a folder to take them from, in place of a download.
    """
    out = Path(out)
    _check_names(owner, name)
    with writing(out, inputs=[model], overwrite=overwrite), TemporaryDirectory() as scratch, atomic(out) as draft:
        draft.mkdir()
        run = write_bare_run(Path(model), Path(scratch, "model"), ensemble)
        task = "cells" if run.task == "cells" else "knee"
        _pack(run.path, draft / "model.pack")
        _pack(_PACKAGE, draft / "package.pack")
        if wheels is None:
            _download_wheels(Path(scratch))
        _add_wheels(Path(wheels or scratch), draft)
        shutil.copyfile(run.path / "settings.ini", draft / "settings.ini")
        content = {
            "cellmri": version("cellmri"),
            "task": task,
            "options": [*["--ensemble"] * ensemble, *options],
            "sha256": {file.name: sha256(file) for file in files_in(draft)},
        }
        write_record(draft / _MANIFEST, "kaggle bundle", content)
        shutil.copyfile(_PACKAGE / "runs" / "kaggle_inference.ipynb", draft / "inference.ipynb")
        dataset, gpu = f"{owner or 'your-name'}/{name or f'cellmri-{task}'}", any(run.path.rglob("*.safetensors"))
        _write_metadata(draft, dataset, competition or _COMPETITIONS[task], gpu)
    return out


# %% [markdown]
# ## Uploading
#
# Kaggle's own client does it, and keeps your key. When Kaggle refuses, as it does if the name is taken, the client prints an error and still exits with
# status 0. The notebook would then run the old model. So only the client's own words of success count. The [guide](../../guides/kaggle.ipynb) goes
# through every step.


# %%
#| exporti
def upload_commands(bundle: str | Path) -> dict[str, str]:
    """What creates the data set, gives it a new version, and sends the notebook."""
    steps = {"create": "datasets create", "version": "datasets version -m 'a new model'", "push": "kernels push"}
    return {step: f"kaggle {words} -p {shlex.quote(str(bundle))}" for step, words in steps.items()}


def require_client() -> None:
    if not shutil.which("kaggle"):
        raise missing_extra("--upload", "kaggle")


def upload_bundle(bundle: str | Path) -> str:
    """Create the private data set, and return what the client said."""
    commands = upload_commands(bundle)
    done = subprocess.run(shlex.split(commands["create"]), stdout=subprocess.PIPE, text=True)
    if done.returncode or "is being created" not in done.stdout:
        raise InputError(
            f"Kaggle did not create the data set from {bundle}. Its client said:\n{done.stdout.strip()}\n"
            f"If the name is taken, choose another --name, or send a new version:\n  {commands['version']}"
        )
    return done.stdout.strip()


# %%
print(*upload_commands("knee-bundle").values(), sep="\n")
