# %% [markdown]
# # Training a tracker, with and without folds
#
# `cells_oof` and `train` are the commands `cellmri cells oof` and `cellmri cells train` as functions. Both find the videos, settle the recipe, claim the
# run folder, and have papermill execute the notebook `cells_fold`. `train` does that once, for a model of everything. `cells_oof` also does it for each
# fold, and ends with `cells_report`. Settings and data are checked before the folder is claimed, so a mistake leaves nothing behind.

# %%
#| default_exp app.cells_oof

# %%
#| exporti
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellmri.app.batch import render_html, run_folds, run_steps
from cellmri.app.cells_data import Annotated, on_disk
from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.files import atomic, fingerprint, writing
from cellmri.base.runs import Run, claim_run, finish_run, open_run
from cellmri.base.settings import load_settings, settings_text
from cellmri.base.tables import write_table
from cellmri.base.workers import cluster
from cellmri.cells.dataset import UNITS, Video, cases_of, cut_videos, default_unit, find_videos
from cellmri.cells.lineage import checked_voxel
from cellmri.cells.oof.networks import resolve_learning
from cellmri.cells.oof.same_movies import cases_and_copies
from cellmri.cells.plots import plot_alignment
from cellmri.cells.recipes import DEFAULT_RECIPE, UNSTATED, CellRecipe
from cellmri.cells.runs import BYTES, CellRun, data_identity
from cellmri.evidence.folds import assign_folds
from cellmri.evidence.seeds import further_seeds

# %% [markdown]
# ## The plan
#
# A recipe leaves some things to the data, such as the networks' grid. They are measured once, and written into the run's `settings.ini`.
# A run that was begun by the first release, which hashed only a sample of each movie, goes on with that release's defaults and the grid that it measured.


# %%
#| exporti
@dataclass(frozen=True)
class _Plan:
    name: str
    recipe: CellRecipe
    folder: Path
    videos: list[Video]
    reading: Mapping[str, Any]


def _defaults(out: Path) -> CellRecipe:
    if not (out / "run.json").exists() or BYTES in (begun := open_run(out, "cells")).identity:
        return CellRecipe()
    return replace(UNSTATED, network=replace(UNSTATED.network, step_um=begun.settings(UNSTATED).network.step_um))


def _plan(
    data: Annotated,
    out: Path,
    recipe: str | None,
    settings: str | Path | None,
    overrides: Sequence[str],
    **reading: Any,
) -> _Plan:
    name = recipe or DEFAULT_RECIPE
    chosen = load_settings(_defaults(out), "cells", name, settings, overrides)
    voxel = None if reading["voxel"] is None else checked_voxel(reading["voxel"])
    folder, reading = on_disk(data, reading | {"voxel": voxel})
    videos = find_videos(folder, **reading)
    return _Plan(name, resolve_learning(chosen, videos), folder, videos, reading)


# %% [markdown]
# A wrong voxel or origin is plain in a picture and hard to tell from a poor score, so the first thing that a run writes is its annotations over the image.


# %%
#| exporti
@contextmanager
def _claimed(plan: _Plan, out: Path, identity: Mapping[str, Any], say: Callable[[str], object]) -> Iterator[Run]:
    text = settings_text(plan.recipe, "cells", plan.name)
    with claim_run(out, "cells", plan.name, text, plan.folder, {**identity, **plan.reading}) as run:
        shown = next((video for video in plan.videos if video.is_movie), None)
        if shown and not (picture := run.path / "truth.png").exists():
            with atomic(picture) as draft:
                plot_alignment(shown.truth(), shown.movie()).savefig(draft, dpi=120)
            say(f"The annotations are drawn over the image in {out / picture.name}. Check that they sit on cells.")
            if plan.recipe.train.epochs and (step := plan.recipe.network.step_um):
                sizes = " x ".join(f"{size:g}" for size in step[-shown.movie().ndim :])
                say(f"The networks work on voxels of {sizes} {'pixels' if shown.pixels else 'µm'} (network.step_um).")
        yield run


# %% [markdown]
# ## One model of everything
#
# Nothing is held out, so one movie is enough, and there is no score: any that came from these annotations would be graded `seen`.


# %%
#| export
def train(
    data: Annotated,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    dense: bool = False,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    tag: str | None = None,
    position: int | str | None = None,
    axes: str | None = None,
    pixels: bool = False,
    devices: Sequence[str] = (),
    overwrite: bool = False,
    say: Callable[[str], object] = print,
) -> CellRun:
    """Fit one tracker on all annotations, for `track(movie, model=out)`. A second call resumes what is unfinished.

    `data` is a folder of annotated videos, a pair (movie or detections, truth), or a dict of pairs by name.
    """
    reading = {"voxel": voxel, "channel": channel, "tag": tag, "position": position, "axes": axes, "pixels": pixels}
    plan = _plan(data, Path(out), recipe, settings, overrides, **reading)
    if not any(len(video.truth().edges) for video in plan.videos):
        raise InputError(f"{plan.videos[0].truth_path.name} has no link to learn from. Follow some cells over time.")
    identity = data_identity(plan.videos) | {"dense": dense, "folds": None, "unit": "video"}
    with writing(overwrite=overwrite), _claimed(plan, Path(out), identity, say) as run:
        if not run.finished:
            write_table(cases_of(plan.videos).assign(fold=0)[:0], run.path / "folds.csv")
            run_steps([run.step(None)], 1, devices)
            render_html(run.step(None).folder / "fold.ipynb", f"cellmri: {run.path.name}")
            finish_run(run)
    return CellRun(out)


# %% [markdown]
# ## Out of fold
#
# Videos are cut into cases if the unit is finer than a video, and the cases are dealt into folds that keep each unit whole. Further
# [seeds](../evidence/15_seeds.ipynb) are runs of their own inside this one, on the same folds.


# %%
#| exporti
def _split(plan: _Plan, unit: str, folds: int | str | Path | None, dense: bool) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The cases with their folds, and what a rerun must share with them."""
    videos = cut_videos(plan.videos, unit, plan.recipe.parts, dense)
    cases, copies = cases_and_copies(videos)
    if unit not in cases:
        raise InputError(f"Videos cannot be grouped by '{unit}'. {did_you_mean(unit, UNITS)}")
    folds = int(np.clip(cases[unit].nunique(), 2, 5)) if folds is None else folds
    split = assign_folds(cases, unit, folds, np.random.default_rng(plan.recipe.fold_seed), copies)
    return split, data_identity(videos) | {"dense": dense, "folds": fingerprint(split.to_csv()), "unit": unit}


# %%
#| export
def cells_oof(
    data: Annotated,
    out: str | Path,
    *,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    dense: bool = False,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    tag: str | None = None,
    position: int | str | None = None,
    axes: str | None = None,
    pixels: bool = False,
    folds: int | str | Path | None = None,
    fold: int | None = None,
    group_by: str | None = None,
    final: bool = True,
    seeds: int = 1,
    workers: int | None = None,
    devices: Sequence[str] = (),
    scheduler: str | None = None,
    overwrite: bool = False,
    say: Callable[[str], object] = print,
) -> CellRun:
    """Fit and score out of fold, in up to five folds: by embryo, or within a single movie. `data` is as for `train`."""
    reading = {"voxel": voxel, "channel": channel, "tag": tag, "position": position, "axes": axes, "pixels": pixels}
    plan = _plan(data, Path(out), recipe, settings, overrides, **reading)
    if seeds > 1 and not plan.recipe.train.epochs:
        raise InputError("This run trains no networks, so every seed would give the same result. Leave out --seeds.")
    if group_by is None:
        group_by, parts = default_unit(plan.videos, plan.recipe.parts, dense)
        plan = replace(plan, recipe=replace(plan.recipe, parts=parts))
    split, identity = _split(plan, group_by, folds, dense)
    further = [folder for folder, _ in further_seeds(out, plan.name, plan.recipe.seed, seeds)]
    with cluster(scheduler), writing(overwrite=overwrite):
        for more, folder in enumerate([Path(out), *further]):
            seeded = replace(plan, recipe=replace(plan.recipe, seed=plan.recipe.seed + more))
            with _claimed(seeded, folder, identity, (lambda _: None) if more else say) as run:
                run_folds(run, split, fold, final and not more, workers, devices)
    return CellRun(out)


# %% [markdown]
# With no workers, the folder is only made ready, for [running the notebooks by hand](../guides/papermill_by_hand.ipynb). Here the data is a single movie
# with complete truth, a segmentation of the [real worm](../cells/25_examples.ipynb), so it is cut into blocks of time.

# %%
from tempfile import TemporaryDirectory

from cellmri.cells.examples import example

scratch, worm = TemporaryDirectory(), example()
cells = cells_oof((worm.centroids, worm.truth), Path(scratch.name, "run"), dense=True, workers=0)
assert cells.unit == "block" and len(cells.folds) == 3
cells.split
