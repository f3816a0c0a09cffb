# %% [markdown]
# # Run folders
#
# An experiment lives in one folder, whose `run.json` says what made it. Three rules keep that true. A rerun resumes what is
# unfinished. A folder made with other settings or other data is refused, never mixed. And a finished run does not change, which
# [the function that writes](04_files.ipynb) sees to. The work is divided into *steps*, each with a folder: one for each fold, and one for the final model.

# %%
#| default_exp base.runs

# %%
#| exporti
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from cellmri.base.columns import choices
from cellmri.base.errors import InputError, first_few
from cellmri.base.files import (
    fingerprint,
    overwriting,
    read_record,
    refuse_finished,
    remove_drafts,
    write_record,
    write_text,
    writing,
)
from cellmri.base.plugins import admit_code, freeze_names, keep_code
from cellmri.base.settings import Settings, load_settings
from cellmri.base.tables import integers, read_table


# %%
#| exporti
@dataclass(frozen=True)
class Run:
    """A run folder. `identity` holds whatever a rerun must share with it: hashes of the data and folds, options, parents."""

    path: Path
    task: str
    recipe: str
    data: str
    identity: Mapping[str, Any] = field(repr=False)
    finished: bool = False

    @property
    def hash(self) -> str:
        """What a later run records to name this one as its parent."""
        return fingerprint([self.task, self.identity, (self.path / "settings.ini").read_text(encoding="utf-8")])

    def settings(self, defaults: Settings) -> Settings:
        """The run's fully resolved recipe, in the type of `defaults`."""
        return load_settings(defaults, self.task, self.recipe, self.path / "settings.ini")

    @property
    def split(self) -> pd.DataFrame:
        """Each case with its groups and its fold."""
        table = read_table(self.path / "folds.csv", ["fold"])
        return table.assign(fold=integers(table, "fold")).reset_index(drop=True)

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.split["fold"].tolist()))

    def step(self, fold: int | None) -> "Step":
        """One fold's part of the work or, with None, the final model's."""
        return Step(self, fold)

    def require_open(self) -> None:
        """Raise if the run is finished by now. Any write into it would, so this only spares the work before the write."""
        if read_record(self.path / "run.json", "run")["finished"]:
            raise InputError(f"{self.path} is finished, and a finished run never changes. Start another with --out.")


@dataclass(frozen=True)
class Step:
    run: Run
    fold: int | None

    @property
    def name(self) -> str:
        return "final" if self.fold is None else f"fold_{self.fold}"

    @property
    def folder(self) -> Path:
        return self.run.path / self.name

    @property
    def done(self) -> bool:
        return (self.folder / "done.json").exists()


def open_run(path: str | Path, task: str | None = None) -> Run:
    """The run in a folder, which must be of `task` if that is given."""
    path = Path(path)
    if not (path / "run.json").is_file():
        raise InputError(f"{path} is not a run folder: it has no run.json. Give the --out folder of an `oof` command.")
    record = read_record(path / "run.json", "run")
    if task not in (None, record["task"]):
        raise InputError(f"{path} is a {record['task']} run, but a {task} run is needed here.")
    admit_code(path)
    return Run(path, *(record[key] for key in ("task", "recipe", "data", "identity", "finished")))


# %% [markdown]
# ## Claiming a folder
#
# The lock is the operating system's, so it disappears with a killed process and never needs clearing by hand. Settings are compared
# line by line, over the keys that the folder has: a setting that a later release adds does not lock users out of their old runs. With `--overwrite`,
# an unfinished run that differs is started afresh.


# %%
#| exporti
def _save(run: Run) -> None:
    content = {"task": run.task, "recipe": run.recipe, "data": run.data, "identity": run.identity}
    write_record(run.path / "run.json", "run", content | {"finished": run.finished})


def _differences(run: Run, task: str, settings: str, identity: Mapping[str, Any]) -> Sequence[str]:
    stored = (run.path / "settings.ini").read_text(encoding="utf-8").splitlines()[1:]
    changed = [line for line in stored if line not in settings.splitlines()] if run.task == task else [run.task]
    return changed + [
        f"other {key}"
        for key in {"columns or sheets": None, **run.identity}
        if fingerprint(run.identity.get(key)) != fingerprint(identity.get(key))
    ]


def locked(folder: Path) -> AbstractContextManager[object]:
    """Keep other processes out of a folder, or fail at once if one is there."""
    try:
        return FileLock(folder / "run.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is working in {folder}. Wait for it, or choose another --out.") from None


def _clear(path: Path, data: str | Path) -> None:
    """Make way for a new run, as far as the rule on replacing files allows."""
    with writing(path, inputs=[data]):
        for entry in [entry for entry in path.iterdir() if entry.name != "run.lock"] if path.is_dir() else [path]:
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()


@contextmanager
def claim_run(
    path: str | Path, task: str, recipe: str, settings: str, data: str | Path, identity: Mapping[str, Any]
) -> Iterator[Run]:
    """Start or resume a run, and keep other processes out of it. `settings` is the text of the resolved recipe."""
    path, settings = Path(path).absolute(), freeze_names(settings)
    if any(told := [choices()["columns"], choices()["sheet"]]):
        identity = {**identity, "columns or sheets": fingerprint(told)}
    refuse_finished(path)
    ours = (path / "run.lock").exists() or (path / "run.json").exists()
    if path.exists() and not ours and (path.is_file() or any(path.iterdir())):
        if not overwriting():
            raise InputError(f"{path} already exists and is not a run folder. Choose another --out.")
        _clear(path, data)
    with locked(path):
        run = Run(path, task, recipe, str(Path(data).absolute()), identity)
        old = open_run(path) if (path / "run.json").exists() else None
        if old and (differences := _differences(old, task, settings, identity)):
            if old.finished or not overwriting():
                raise InputError(f"{path} was made with {first_few(differences)}. Choose another --out, or delete it.")
            _clear(path, data)
            old = None
        if old:
            run = old if old.finished else replace(old, data=run.data)  # The same data may have moved.
        else:
            keep_code(settings, path)
            write_text(path / "settings.ini", settings, internal=True)
        if not run.finished:
            _save(run)
        yield run


def finish_run(run: Run) -> Run:
    run.require_open()
    remove_drafts(run.path)
    run = replace(run, finished=True)
    _save(run)
    return run


# %% [markdown]
# A toy run of two folds is claimed, and finished. Asking for it again with three epochs and other data says what differs.

# %%
from tempfile import TemporaryDirectory

from cellmri.base.tables import write_table

scratch = TemporaryDirectory()
folder = Path(scratch.name) / "run"
with claim_run(folder, "toy", "short", "[short]\nepochs = 2\n", "data", {"data": "a1"}) as run:
    write_table(pd.DataFrame({"embryo": ["a", "b"], "fold": [0, 1]}), folder / "folds.csv")
    print([run.step(fold).name for fold in [*run.folds, None]])
    finish_run(run)
assert open_run(folder).finished

try:
    with claim_run(folder, "toy", "short", "[short]\nepochs = 3\n", "data", {"data": "b2"}):
        pass
except InputError as refusal:
    print(str(refusal).replace(f"{scratch.name}/", ""))
