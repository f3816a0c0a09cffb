# %% [markdown]
# # Run folders
#
# An experiment lives in one folder, whose `run.json` says what made it. Three rules keep that true. A rerun resumes what is
# unfinished. A folder made with other settings or other data is refused, never mixed. And a finished run does not change.

# %%
#| default_exp base.runs

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import fingerprint, read_record, remove_drafts, write_record, write_text
from cellmri.base.plugins import admit_code, freeze_names, keep_code
from cellmri.base.settings import Settings, load_settings


# %%
#| export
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
# line by line, over the keys that the folder has: a setting that a later release adds does not lock users out of their old runs.


# %%
#| exporti
def _save(run: Run) -> None:
    content = {"task": run.task, "recipe": run.recipe, "data": run.data, "identity": run.identity}
    write_record(run.path / "run.json", "run", content | {"finished": run.finished})


def _differences(run: Run, task: str, settings: str, identity: Mapping[str, Any]) -> Sequence[str]:
    stored = (run.path / "settings.ini").read_text(encoding="utf-8").splitlines()[1:]
    changed = [line for line in stored if line not in settings.splitlines()] if run.task == task else [run.task]
    return changed + [
        f"other {key}" for key in run.identity if fingerprint(run.identity[key]) != fingerprint(identity.get(key))
    ]


def locked(folder: Path) -> AbstractContextManager[object]:
    """Keep other processes out of a folder, or fail at once if one is there."""
    try:
        return FileLock(folder / "run.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is working in {folder}. Wait for it, or choose another --out.") from None


@contextmanager
def claim_run(
    path: str | Path, task: str, recipe: str, settings: str, data: str | Path, identity: Mapping[str, Any]
) -> Iterator[Run]:
    """Start or resume a run, and keep other processes out of it. `settings` is the text of the resolved recipe."""
    path, settings = Path(path).absolute(), freeze_names(settings)
    if path.exists() and not (path / "run.lock").exists() and not (path / "run.json").exists():  # noqa: SIM102
        if path.is_file() or any(path.iterdir()):
            raise InputError(f"{path} already exists and is not a run folder. Choose another --out.")
    with locked(path):
        run = Run(path, task, recipe, str(Path(data).absolute()), identity)
        if (path / "run.json").exists():
            old = open_run(path)
            if differences := _differences(old, task, settings, identity):
                raise InputError(f"{path} was made with {first_few(differences)}. Choose another --out, or delete it.")
            run = old if old.finished else replace(old, data=run.data)  # The same data may have moved.
        else:
            keep_code(settings, path)
            write_text(path / "settings.ini", settings)
        if not run.finished:
            _save(run)
        yield run


def finish_run(run: Run) -> Run:
    remove_drafts(run.path)
    run = replace(run, finished=True)
    _save(run)
    return run


# %%
from tempfile import TemporaryDirectory

import pytest

scratch = TemporaryDirectory()
folder = Path(scratch.name) / "run"
with claim_run(folder, "toy", "short", "[short]\nepochs = 2\n", "data", {"data": "a1"}) as run:
    finish_run(run)
assert open_run(folder).finished

longer = claim_run(folder, "toy", "short", "[short]\nepochs = 3\n", "data", {"data": "b2"})
with pytest.raises(InputError, match="was made with epochs = 2, other data"), longer:
    pass
