# %% [markdown]
# # Files that are whole or absent
#
# A job can be killed, and a disk can fill, in the middle of any write. So we never write in place: the new file or folder is
# built under a hidden name beside its destination, and renamed when it is complete.

# %%
#| default_exp base.files

# %%
#| exporti
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cellmri.base.errors import InputError


# %%
#| exporti
@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path with the same name. What is written there, file or folder, replaces `path` on success."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / path.name
        yield draft
        if path.is_dir() and draft.is_dir():  # A rename cannot replace a folder that has contents.
            path.rename(Path(scratch) / f"{path.name}.old")
        draft.replace(path)


def remove_drafts(folder: Path) -> None:
    """Delete what killed writers left below a folder in which nobody is writing now."""
    for draft in list(folder.rglob(".partial-*")):
        shutil.rmtree(draft, ignore_errors=True)


def write_text(path: str | Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


# %% [markdown]
# A failure half way leaves the last good state, and no litter.

# %%
from contextlib import suppress

scratch = TemporaryDirectory()
note = Path(scratch.name) / "note.txt"
write_text(note, "good")
with suppress(OSError), atomic(note) as draft:
    draft.write_text("half of someth")
    raise OSError("No space left on device")
assert note.read_text() == "good" and list(note.parent.iterdir()) == [note]

# %% [markdown]
# ## Records with a version
#
# What we store must open in every later release, so each JSON record says what it is and which version of that format it follows.
# A record from a newer release is refused rather than half understood.


# %%
#| exporti
def write_record(path: str | Path, kind: str, content: Mapping[str, Any], version: int = 1) -> None:
    write_text(path, json.dumps({"format": kind, "version": version, **content}, indent=1) + "\n")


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


# %%
write_record(note, "note", {"cells": 3})
assert read_record(note, "note") == {"format": "note", "version": 1, "cells": 3}

# %% [markdown]
# ## Identity
#
# A name does not identify a model or a split once many seeds and folds coexist. Contents do.


# %%
#| exporti
def files_in(path: Path) -> list[Path]:
    """A file itself, or all the files below a folder in a fixed order."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def sha256(path: str | Path) -> str:
    """SHA-256 of a file; for a folder, of the names and hashes of its files."""
    path = Path(path)
    if path.is_dir():
        return fingerprint({file.relative_to(path).as_posix(): sha256(file) for file in files_in(path)})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


# %%
assert fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1}) != fingerprint({"a": 2, "b": 1})
before = sha256(note.parent)
write_text(note, "changed")
assert sha256(note.parent) != before
