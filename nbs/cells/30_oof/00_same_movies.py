# %% [markdown]
# # A movie given twice
#
# `fish_1.tif` and `converted_1.zarr` may be one recording. Their names put them in two embryos, and a tracker trained on the first would be scored on the
# second. So before the folds are dealt, movies are [compared by their pixels](../../evidence/00_cases/01_copies.ipynb).

# %%
#| default_exp cells.oof.same_movies

# %%
#| exporti
from collections.abc import Sequence

import pandas as pd

from cellmri.base.errors import first_few, warn
from cellmri.base.workers import map_tasks
from cellmri.cells.dataset import Video, cases_of
from cellmri.cells.movies import Movie
from cellmri.evidence.cases.copies import copy_groups, signature
from cellmri.evidence.folds import tied_groups

# %% [markdown]
# A movie's signature is that of its first, middle and last frames, each averaged over depth. It survives another format, bit depth or binning, but not a crop:
# crops of one embryo are tied by their names. Detections have no pixels, and are copies only if their files are equal.


# %%
#| exporti
def movie_signature(movie: Movie) -> str:
    return signature(movie.frame(t) for t in sorted({0, len(movie) // 2, len(movie) - 1}))


def cases_and_copies(videos: Sequence[Video]) -> tuple[pd.DataFrame, list[str]]:
    """The table of cases, with copies in one embryo; and a label that each case shares with its copies, for the folds."""
    wholes = {video.part[1] if video.part else video.name: video for video in videos}
    movies = {name: video for name, video in wholes.items() if video.is_movie}
    signatures = map_tasks(lambda video: movie_signature(video.movie()), list(movies.values()), "Looking for copies")
    keys = pd.Series({name: video.source_hash() for name, video in wholes.items() if name not in movies}, dtype=str)
    keys = pd.concat([keys[keys.duplicated(keep=False)], pd.Series(copy_groups(signatures), list(movies), dtype=str)])
    cases, keys = cases_of(videos), keys[keys != ""]
    if keys.empty:
        return cases, []
    sets = (" = ".join(names) for names in keys.groupby(keys).groups.values())
    warn(f"The same movie is given under several names: {first_few(sets)}. Each set shares a fold, as one embryo.")
    labels = cases["movie" if "movie" in cases else "video"].map(keys).fillna("")
    parts = [label and label + video.name.partition("@")[2] for label, video in zip(labels, videos, strict=True)]
    return cases.assign(embryo=tied_groups(cases["embryo"], cases["embryo"], labels)), parts


# %% [markdown]
# The fly embryo, the same movie binned and in 8 bits, and its left and right halves, which look alike and are not the same cells.

# %%
from dataclasses import replace

import numpy as np

from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.movies import open_movie
from cellmri.cells.simulate import Simulation, simulate_embryos

if folder := find_dataset("drosophila"):
    whole = open_movie(
        next(path for path in (folder, *folder.iterdir()) if any(path.glob("*.tif"))), (2.03, 0.406, 0.406)
    )
else:
    from tempfile import mkdtemp

    whole = open_movie(next(simulate_embryos(mkdtemp(), Simulation(), embryos=1, videos=1).rglob("*.zarr")))


def changed(change):
    return replace(whole, shape=(len(whole), *change(whole.frame(0)).shape), read=lambda t, _: change(whole.frame(t)))


width = whole.shape[-1] // 2
movies = {
    "The movie": whole,
    "Binned, in 8 bits": changed(lambda frame: (255.0 * frame / frame.max())[:, ::2, ::2].astype(np.uint8)),
    "Its left half": changed(lambda frame: frame[..., :width]),
    "Its right half": changed(lambda frame: frame[..., width:]),
}
found = [bool(label) for label in copy_groups(map(movie_signature, movies.values()))]
assert found == [True, True, False, False]

with figure(1, 4, (10, 2.6), width_ratios=[2, 2, 1, 1]) as (drawn, panels):
    for panel, (title, movie), copied in zip(panels, movies.items(), found, strict=True):
        panel.imshow(movie.frame(0).mean(axis=0), cmap="gray")
        panel.set(title=f"{title}\n{'one of two copies' if copied else 'no copy'}")
        panel.axis("off")
drawn
