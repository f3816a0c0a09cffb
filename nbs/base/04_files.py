# %% [markdown]
# # Writing without losing anything
#
# Two accidents destroy work. A job is killed, or a disk fills, in the middle of a write. Or an output is given the name of something
# precious, such as the hand annotation that lies beside a movie. Everything that cellmri writes goes through one function, `atomic`, which prevents both.

# %%
#| default_exp base.files

# %%
#| exporti
import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from cellmri.base.errors import InputError
from cellmri.base.workers import variables

# %% [markdown]
# ## Identity
#
# A name does not identify a model or a split once many seeds and folds coexist, nor say whether a table was edited. Contents do. Links are
# followed, since data sets are often assembled from them. What a file manager leaves behind when a folder is merely opened is not content.


# %%
#| exporti
def files_in(path: Path) -> list[Path]:
    """A file itself, or all the files below a folder in a fixed order."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def data_files(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """The files that make up a folder's contents, in a fixed order."""
    if (real := folder.resolve()) in above:
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir():
            found += data_files(folder / entry.name, (*above, real))
        elif entry.is_file() and entry.name not in (".DS_Store", "Thumbs.db"):
            found.append(folder / entry.name)
    return found


def sha256(path: str | Path) -> str:
    """SHA-256 of a file; for a folder, of the names and hashes of its files."""
    path = Path(path)
    if path.is_dir():
        return fingerprint({file.relative_to(path).as_posix(): sha256(file) for file in data_files(path)})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def cache_folder() -> Path:
    """`CELLMRI_CACHE`, or else the user's own cache."""
    return Path(variables().get("CELLMRI_CACHE") or user_cache_path("cellmri", appauthor=False))


# %%
assert fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1}) != fingerprint({"a": 2, "b": 1})

# %% [markdown]
# ## Whose file is it?
#
# Each output leaves a receipt in the cache, under the hash of its path. The receipt holds the hash of the contents, and of any input folder in which the output
# was placed. A file that matches its receipt is ours, and can be made again. Without a receipt it is taken to be the user's, so a cache that was cleared
# errs on the safe side.


# %%
#| exporti
class _Job(NamedTuple):
    inputs: tuple[Path, ...] = ()
    outputs: tuple[Path, ...] = ()
    overwrite: bool = False


_job: ContextVar[_Job] = ContextVar("job", default=_Job())  # noqa: B039


def _place(path: str | Path) -> Path:
    """Where a name leads. A link is replaced, not written through, so only the folders above it are resolved."""
    path = Path(path).absolute()
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


def _receipt(place: Path) -> Path:
    return cache_folder() / "written" / fingerprint(str(place))


def _input_folders(place: Path) -> set[str]:
    return {fingerprint(str(path.resolve())) for path in _job.get().inputs if path.resolve() in place.parents}


def _leave_receipt(place: Path) -> None:
    with suppress(OSError):  # The output is there. Only replacing it will need --overwrite.
        _receipt(place).parent.mkdir(parents=True, exist_ok=True)
        _receipt(place).write_text(" ".join([sha256(place), *_input_folders(place)]))


def _read_receipt(place: Path) -> list[str]:
    with suppress(OSError):
        return _receipt(place).read_text().split()
    return []


def is_ours(path: str | Path) -> bool:
    """Whether cellmri wrote this, and nobody has changed it since."""
    place = _place(path)
    return bool(receipt := _read_receipt(place)) and place.exists() and receipt[0] == sha256(place)


# %% [markdown]
# ## A finished run never changes
#
# A run folder says in its `run.json` whether it is finished. This is the one guard for every kind of run: no write lands below such a folder.
# Repeats under other seeds are kept in its `seeds/N`. Those are runs of their own, each under the same guard.


# %%
#| exporti
def _finished(folder: Path) -> bool | None:
    """None if the folder is not a run."""
    with suppress(InputError, OSError):
        return bool(read_record(folder / "run.json", "run").get("finished"))
    return None


def run_above(path: str | Path) -> Path | None:
    """The run folder that holds this path, if any does."""
    return next((folder for folder in _place(path).parents if _finished(folder) is not None), None)


def refuse_finished(path: str | Path) -> None:
    """Raise if the path lies inside a finished run."""
    for folder in filter(_finished, (place := _place(path)).parents):
        if not re.match(r"seeds/\d+(/|$)", place.relative_to(folder).as_posix()):
            raise InputError(
                f"{path} is inside the run {folder}, and a finished run never changes. Write it elsewhere."
            )


# %% [markdown]
# ## The rule
#
# | At the output's path | By default | With `--overwrite` |
# |---|---|---|
# | Nothing, or an empty file or folder | written | written |
# | What cellmri wrote, unchanged since | replaced | replaced |
# | Anything else | refused | replaced |
# | An input under any of its names, a folder that holds one, or a file in an input folder | refused | refused |
# | A finished run, a folder that holds one, or any path inside one | refused | refused |
#
# A result may be put into the folder that it was computed from, and made there again: its receipt shows that it is no part of that input.


# %%
#| exporti
def refuse_input(path: str | Path) -> None:
    """Raise if replacing what is at this path would destroy an input of the work under way."""
    if not (place := _place(path)).exists():
        return
    for source in _job.get().inputs:
        if source.exists() and (
            place.samefile(source) or place in (*source.resolve().parents, *_place(source).parents)
        ):
            raise InputError(f"{path} would overwrite the input {source}. Choose another name.")
    if _input_folders(place) - set(_read_receipt(place)):
        raise InputError(f"{path} would overwrite a part of the input folder that holds it. Choose another name.")


def check_replace(path: str | Path) -> None:
    """Raise unless the rule allows writing to this path."""
    refuse_finished(path)
    refuse_input(path)
    if not (place := _place(path)).exists():
        return
    if place.is_dir():
        if place in (Path.cwd(), *Path.cwd().parents):
            raise InputError(f"{path} would replace the folder that you are working in. Choose another name.")
        empty = not any(place.iterdir())
    elif place.is_file():
        empty = not place.stat().st_size
    else:
        raise InputError(f"{path} is a device or a pipe. Name a file.")
    if _finished(place) or overwriting() or not (empty or is_ours(place)):
        _refuse_foreign(path, place)


def _refuse_foreign(path: str | Path, place: Path) -> None:
    for record in place.rglob("run.json") if overwriting() else [place / "run.json"]:
        if _finished(record.parent):
            raise InputError(
                f"{path} would replace {record.parent}, and a finished run never changes. Write elsewhere."
            )
    if not overwriting():
        cause = (
            "was changed after cellmri wrote it, and the changes would be lost"
            if _read_receipt(place)
            else "already exists, and may be your own work"
        )
        raise InputError(f"{path} {cause}. Choose another name, or replace it with --overwrite (overwrite=True).")


def overwriting() -> bool:
    return _job.get().overwrite


# %% [markdown]
# A slip in a name must not cost an hour of work either. So a function that computes and then writes does both inside `writing`, which
# applies the rule at once, and tells every write in the block what the inputs are. A command does this for the function that it calls.


# %%
#| exporti
def _paths(values: Iterable[object]) -> list[Path]:
    return [Path(value) for value in values if isinstance(value, str | Path) and value]


@contextmanager
def writing(*outputs: str | Path | None, inputs: Iterable[object] = (), overwrite: bool = False) -> Iterator[None]:
    """Check the outputs before the work starts. None, and inputs that are not paths, are passed over. Blocks nest."""
    outer, places = _job.get(), tuple(map(_place, _paths(outputs)))
    sources = tuple(map(Path.absolute, _paths(inputs)))
    token = _job.set(_Job(outer.inputs + sources, outer.outputs + places, outer.overwrite or overwrite))
    try:
        for one, other in combinations(places, 2):
            if one.is_relative_to(other) or other.is_relative_to(one):
                raise InputError(f"One output would overwrite another at {one}. Give each a name of its own.")
        for path in _paths(outputs):
            check_replace(path)
            folder = next(filter(Path.exists, _place(path).parents))
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(f"{path} cannot be written: {folder} is not a folder that you may write in.")
        yield
    finally:
        _job.reset(token)


# %% [markdown]
# ## Whole or absent
#
# We never write in place: the new file or folder is built under a hidden name beside its destination, and renamed when it is complete. Our own
# working state (the cache, an unfinished run, and whatever is marked `internal`) is replaced freely and leaves no receipt. Libraries report a full disk
# in errors of their own, which all become the one that names the file.


# %%
#| exporti
def _guard(path: str | Path, internal: bool = False) -> bool:
    """Apply the rule, and say whether what is written needs a receipt."""
    parents = _place(path).parents
    if any(folder.name.startswith(".partial-") for folder in parents):
        return False
    if _place(path) not in _job.get().outputs and (internal or cache_folder().resolve() in parents or run_above(path)):
        refuse_finished(path)
        return False
    check_replace(path)
    return True


@contextmanager
def _with_room(place: Path) -> Iterator[None]:
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        yield
    except Exception as error:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in str(error):
                raise OSError(code, f"{os.strerror(code)}. Make room, and run it again", str(place)) from None
        raise


@contextmanager
def atomic(path: str | Path, internal: bool = False) -> Iterator[Path]:
    """Yield a scratch path with the same name. What is written there, file or folder, replaces `path` on success."""
    place, guarded = _place(path), _guard(path, internal)
    with _with_room(place), TemporaryDirectory(dir=place.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / place.name
        yield draft
        if draft.exists() and os.path.lexists(place) and (place.is_dir() or draft.is_dir()):
            place.rename(Path(scratch) / f"{place.name}.old")  # A rename replaces only a file, and only by a file.
        draft.replace(place)
    if guarded:
        _leave_receipt(place)


@contextmanager
def in_place(path: str | Path) -> Iterator[None]:
    """The rule alone, for a file that is worth having even when the work fails, as an executed notebook is."""
    guarded = _guard(path)
    try:
        yield
    finally:
        if guarded:
            _leave_receipt(_place(path))


# %% [markdown]
# The cache gets files by the thousand. Each is named by what it holds and is no user's, so it needs neither the rule nor a scratch folder.


# %%
#| exporti
@contextmanager
def cache_entry(path: Path) -> Iterator[Path]:
    """As `atomic`, for one file of the cache."""
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with _with_room(path):
            yield draft
            draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left below a folder in which nobody is writing now."""
    for draft in list(folder.rglob(".partial-*")):
        shutil.rmtree(draft, ignore_errors=True)


def remove_output(path: str | Path) -> None:
    """Delete an earlier output that no longer applies, such as a list of failures, if it is ours and unchanged."""
    if is_ours(path):
        shutil.rmtree(path) if Path(path).is_dir() else Path(path).unlink()


def write_text(path: str | Path, text: str, internal: bool = False) -> None:
    with atomic(path, internal) as draft:
        draft.write_text(text, encoding="utf-8")


# %% [markdown]
# ## Records with a version
#
# What we store must open in every later release, so each JSON record says what it is and which version of that format it follows.
# A record from a newer release is refused rather than half understood. Records are our bookkeeping, and so are internal unless told otherwise.


# %%
#| exporti
def record_text(kind: str, content: Mapping[str, Any], version: int = 1) -> str:
    return json.dumps({"format": kind, "version": version, **content}, indent=1) + "\n"


def write_record(
    path: str | Path, kind: str, content: Mapping[str, Any], version: int = 1, internal: bool = True
) -> None:
    write_text(path, record_text(kind, content, version), internal)


def read_record(path: str | Path, kind: str, version: int = 1) -> dict[str, Any]:
    """A record of this kind, written in `version` or an earlier one."""
    try:
        record = json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Check the path, or run the step that writes it.") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or run the step that writes it.") from None
    if not isinstance(record, dict) or record.get("format") != kind or not isinstance(record.get("version"), int):
        raise InputError(f"{path} is not a cellmri {kind} file. Check the path.")
    if record["version"] > version:
        raise InputError(f"{path} was written by a newer cellmri (format {record['version']}). Upgrade cellmri.")
    return record


# %% [markdown]
# ## Trying it
#
# A write that fails half way leaves the last good state, and no litter. Our own result is replaced without a word, until somebody corrects it.

# %%
scratch = TemporaryDirectory()
tracks = Path(scratch.name) / "tracks.csv"
write_text(tracks, "first try")
with suppress(KeyboardInterrupt), atomic(tracks) as draft:
    draft.write_text("half of someth")
    raise KeyboardInterrupt
assert tracks.read_text() == "first try" and list(tracks.parent.iterdir()) == [tracks]

write_text(tracks, "second try")
tracks.write_text("second try, corrected by hand")
try:
    write_text(tracks, "third try")
except InputError as refusal:
    print(str(refusal).replace(f"{scratch.name}/", ""))
assert tracks.read_text().endswith("by hand")

with writing(tracks, overwrite=True):
    write_text(tracks, "third try")
