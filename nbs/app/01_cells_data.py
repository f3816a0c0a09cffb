# %% [markdown]
# # Annotated videos that are not in a folder
#
# Folds run in processes of their own, perhaps on other machines, so they need their data on disk. But a notebook user holds an array and a DataFrame,
# or two files that follow no naming scheme. Such pairs are laid out as [a folder of videos](../cells/24_dataset.ipynb) in the cache. Files are linked and
# never copied. The folder is named after its contents, so the same call finds it again and resumes, and other data gets another.

# %%
#| default_exp app.cells_data

# %%
#| exporti
import hashlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cellmri.base.errors import InputError
from cellmri.base.files import cache_folder, fingerprint, sha256
from cellmri.cells.detections import read_detections
from cellmri.cells.formats import read_lineage, video_name
from cellmri.cells.io.geff import write_geff
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.io.labels import pieces_of
from cellmri.cells.masks import write_label_tiff
from cellmri.cells.movies import Movie, is_movie, open_movie

Pair = tuple[Any, Any]  # A movie, masks or detections, and its truth.
Annotated = str | Path | Pair | Mapping[str, Pair]

# %% [markdown]
# One pair is one video. Several are a dictionary by name, and as in a folder, the embryo is the name up to its first underscore.


# %%
#| exporti
def _named(data: Pair | Mapping[str, Pair]) -> dict[str, Pair]:
    pairs = dict(data) if isinstance(data, Mapping) else {"": data}
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs.values()):
        raise InputError(
            f"The data is a folder, a pair (movie or detections, truth), or a dict of such pairs by name, not this {type(data).__name__}."
        )
    if "" in pairs:
        source = pairs[""][0]
        return {video_name(Path(source)) if isinstance(source, str | PathLike) else "movie": pairs[""]}
    if odd := [name for name in pairs if Path(str(name)).name != name or name.startswith(".")]:
        raise InputError(f"The video name {odd[0]!r} cannot be a file name. Choose another.")
    return pairs


# %% [markdown]
# Truth and detections are written in micrometres, and say so. An array is written with its axes named, its channel picked and its voxel stated, so
# the options that described it have then done their work.
#
# In a folder, the name says which images are masks. Here their pixels must. A grey level of a real image turns up all over it, whereas a label is one large
# patch, or a few.


# %%
#| exporti
def _are_masks(movie: Movie) -> bool:
    sample = movie.stored(len(movie) // 2, (slice(64), slice(1024), slice(1024)))
    if sample.min() < 0 or (sample % 1).any():
        return False
    labels, pieces = np.count_nonzero(np.unique(sample)), pieces_of(sample.astype(np.int64)).max()
    return bool(labels > 1 and pieces <= min(5 * labels, np.count_nonzero(sample) / 10))


def _lay_out(source: Any, stem: Path, linked: bool, reading: Mapping[str, Any]) -> str:
    """Put one video's input beside `stem`, and return what identifies it."""
    if not is_movie(source):
        found, path = read_detections(source, reading["voxel"]), Path(f"{stem}.detections.csv")
        found.to_frame().assign(unit=found.unit).to_csv(path, index=False)
    elif linked:
        source = Path(source).resolve()
        masks = ".detections" * (".detections." in source.name or _are_masks(open_movie(source, **reading)))
        Path(f"{stem}{masks}{source.suffix if source.is_file() else ''}").symlink_to(source)
        return f"{source}{masks}"
    elif _are_masks(movie := open_movie(source, **reading)):
        write_label_tiff(movie, Path(f"{stem}.detections.tif"))  # Its bytes hold a random id, so the pixels are hashed.
        return fingerprint(
            [movie.voxel_um, *(hashlib.sha256(movie.stored(t).tobytes()).hexdigest() for t in range(len(movie)))]
        )
    else:
        path = Path(f"{stem}.zarr")
        voxel = None if reading["pixels"] else movie.voxel_um
        write_ome_zarr(path, movie.stored, movie.shape, voxel, movie.stored(0).dtype, movie.origin_um, movie.interval_s)
    return sha256(path)


def _can_be_linked(source: Any, reading: Mapping[str, Any]) -> bool:
    """Masks in a folder are copied, since a data folder takes them only as one file."""
    if not isinstance(source, str | PathLike):
        return False
    return not (Path(source).is_dir() and is_movie(source) and _are_masks(open_movie(source, **reading)))


def on_disk(data: Annotated, reading: Mapping[str, Any]) -> tuple[Path, dict[str, Any]]:
    """A folder of annotated videos, and the options that are still needed to read it."""
    if isinstance(data, str | PathLike):
        return Path(data), dict(reading)
    pairs, of_movies = _named(data), {key: value for key, value in reading.items() if key != "tag"}
    linked = all(_can_be_linked(source, of_movies) for source, _ in pairs.values())
    (root := cache_folder() / "videos").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=root) as scratch:
        (draft := Path(scratch, "videos")).mkdir()
        contents = {}
        for name, (source, truth) in pairs.items():
            write_geff(read_lineage(truth, reading["voxel"], tag=reading["tag"]), draft / f"{name}.geff")
            contents[name] = _lay_out(source, draft / name, linked, of_movies), sha256(draft / f"{name}.geff")
        if not (folder := root / fingerprint(contents)[:16]).exists():
            draft.rename(folder)
    return folder, {**reading, **dict.fromkeys(["tag"] if linked else ["tag", "channel", "position", "axes"])}


# %%
import os

from cellmri.cells.dataset import find_videos
from cellmri.cells.lineage import sketch

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
pair = np.zeros((2, 30, 30), dtype=np.uint8), sketch("0:5 1:6")
given = {"voxel": (0.5, 0.5), "channel": None, "tag": None, "position": None, "axes": None, "pixels": False}
folder, reading = on_disk(pair, given)
assert on_disk(pair, given)[0] == folder and find_videos(folder, **reading)[0].movie().voxel_um == (1, 0.5, 0.5)
sorted(path.name for path in folder.iterdir())
