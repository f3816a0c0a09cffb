# %% [markdown]
# # Has the data changed?
#
# A resumed run or a cached result is only right for the data that it was made from. Hashing a few frames misses an edit to the others.
# Trusting names, sizes and modification times misses a copy that kept them. Hashing everything is right, but a study archive of 570 GB cannot be read
# again at every start.
#
# So everything is hashed once, and each file's hash is remembered in the cache beside its size, modification time, *change time* and inode.
# A program can set a file's modification time back, but not its change time, and a file that was swapped for another has another inode. Only
# a file whose four numbers differ is read again. The digest itself is of the contents alone, so data that was moved or copied is still the same data.

# %%
#| default_exp base.digests

# %%
#| exporti
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cellmri.base.errors import InputError
from cellmri.base.files import cache_folder, data_files, fingerprint, read_record, sha256, write_record
from cellmri.base.workers import map_tasks

# %% [markdown]
# File systems keep time coarsely, some to two seconds. A file that was changed just now could change again within the same tick, so its hash is not
# remembered yet. Git's index has the same rule. What was hashed before an interruption is kept.

# %%
#| exporti
_TICK_NS = 2 * 10**9


def file_digests(files: Sequence[Path], group: str | Path) -> list[str]:
    """The SHA-256 of each file. `group`, such as their folder, names the entry of the cache that remembers them."""
    memory = cache_folder() / "digests" / f"{fingerprint(str(Path(group).absolute()))}.json"
    known: dict[str, Any] = {}
    with suppress(InputError, OSError):
        known = read_record(memory, "digests")["files"]
    keys, settled = [], time.time_ns() - _TICK_NS
    fresh: dict[str, Path] = {}
    for file in files:
        status = file.stat()
        keys.append(key := f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {file.name}")
        if status.st_ctime_ns > settled:
            keys[-1] = key = f"new {file}"
        if key not in known:
            fresh[key] = file
    try:
        map_tasks(lambda key: known.update({key: sha256(fresh[key])}), fresh, "Hashing the data")
    finally:
        if any(not key.startswith("new") for key in fresh):
            kept = {key: known[key] for key in keys if key in known and not key.startswith("new")}
            with suppress(OSError):  # Without a cache, the data is read again.
                write_record(memory, "digests", {"files": kept})
    return [known[key] for key in keys]


def digest(source: str | Path | Iterable[Path]) -> str:
    """What `sha256` gives for a file or folder, without reading again what is unchanged. Of several files, in their order."""
    if not isinstance(source, str | Path):
        files = list(source)
        return fingerprint(file_digests(files, f"{files[0]} and others") if files else [])
    if not (path := Path(source)).is_dir():
        return file_digests([path], path)[0]
    files = data_files(path)
    names = [file.relative_to(path).as_posix() for file in files]
    return fingerprint(dict(zip(names, file_digests(files, path), strict=True)))


# %% [markdown]
# One pixel of one frame changes, and the file keeps its size and its modification time.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
movie = Path(scratch.name)
for t in range(8):
    (movie / f"t{t}.raw").write_bytes(bytes(1000))
before, frame = digest(movie), movie / "t5.raw"
assert before == sha256(movie)

times = frame.stat()
frame.write_bytes(bytes(999) + b"\1")
os.utime(frame, ns=(times.st_atime_ns, times.st_mtime_ns))
assert digest(movie) != before
before[:16], digest(movie)[:16]
