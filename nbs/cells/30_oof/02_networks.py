# %% [markdown]
# # The networks of one fold
#
# The easiest leak to commit is to keep the epoch that scored best on the held-out videos: no gradient touched them, yet they chose the
# model. Here that cannot happen, because nothing in this notebook is ever handed a held-out video. The epoch is either committed
# beforehand, as `train.epochs`, or chosen from `train.choose_from` on an *inner* split of the fold's own training videos.
#
# torch is imported only once there is something to train.

# %%
#| default_exp cells.oof.networks

# %%
#| exporti
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.figures import figure
from cellmri.base.files import read_record, write_record
from cellmri.base.workers import map_tasks
from cellmri.cells.dataset import Video, cases_of, rejoined
from cellmri.cells.lineage import Lineage
from cellmri.cells.metric import score_lineages
from cellmri.cells.movies import Movie, in_image
from cellmri.cells.nets.scale import Appearance, check_inside, check_on_cells, measure_step
from cellmri.cells.nets.settings import epoch_folder, read_manifest
from cellmri.cells.recipes import CellRecipe, Tracker
from cellmri.evidence.folds import assign_folds
from cellmri.evidence.provenance import Provenance, to_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## Before any training
#
# The truth is checked against the images, and the networks' grid is [measured from it](../16_nets/02_scale.ipynb), on up to five of the movies.


# %%
#| exporti
def _annotated_movies(videos: Sequence[Video]) -> list[tuple[Movie, Lineage]]:
    return [(video.frames_of(), video.truth()) for video in rejoined(videos)]


def resolve_learning(recipe: CellRecipe, videos: Sequence[Video]) -> CellRecipe:
    """The recipe as it will run on these videos: with its grid, or with no epochs unless all are movies."""
    tables = [video.name for video in videos if not video.is_movie]
    if recipe.train.epochs and 0 < len(tables) < len(videos):
        warn(f"{first_few(tables)} has detections in place of a movie, so no networks are trained.")
    if tables or not recipe.train.epochs:
        return replace(recipe, train=replace(recipe.train, epochs=0))
    annotated = _annotated_movies(videos)
    movies = [movie for movie, _ in annotated]
    if odd := [movie.name for movie in movies if movie.ndim != movies[0].ndim]:
        raise InputError(
            f"{movies[0].name} is {movies[0].ndim}D, but {first_few(odd)} is not. Make one run for each kind."
        )
    for movie, truth in annotated:
        check_inside(truth, movie)
    seen = [Appearance(movie, truth) for movie, truth in annotated if len(truth)]
    if not seen:
        raise InputError(f"{videos[0].truth_path} holds no cell to learn from. Annotate some tracks.")
    if recipe.train.check_truth:
        map_tasks(check_on_cells, seen, "Checking truth")
    step_um = recipe.network.step_um or measure_step(seen[:: len(seen) // 5 + 1])
    train = replace(recipe.train, steps=recipe.train.steps_for(movies[0].ndim))
    return replace(recipe, network=replace(recipe.network, step_um=step_um), train=train)


# %% [markdown]
# ## A committed epoch
#
# A checkpoint that is already there is checked and kept. Otherwise training starts, or goes on from where it was interrupted.


# %%
#| exporti
def train_checkpoint(
    videos: Sequence[Video], recipe: CellRecipe, folder: Path, epoch: int, provenance: Provenance
) -> Path:
    """The checkpoint of `epoch` below `folder`."""
    checkpoint = epoch_folder(folder, epoch)
    if not checkpoint.exists():
        from cellmri.cells.nets.training import Networks, save_networks, train_networks

        annotated, settings = _annotated_movies(videos), replace(recipe.train, epochs=epoch)
        networks = Networks(recipe.network, annotated[0][0].ndim, seed=recipe.seed)
        losses = train_networks(
            networks, annotated, settings, recipe.infer, seed=recipe.seed, resume=folder / "training"
        )
        record = {"epoch": epoch, "provenance": to_json(provenance), "losses": losses.to_dict("list")}
        save_networks(networks, checkpoint, record)
    read_manifest(checkpoint)
    return checkpoint


def forget_training(folder: Path) -> None:
    """Remove what only an interrupted training would need."""
    shutil.rmtree(folder / "training", ignore_errors=True)


# %% [markdown]
# ## A chosen epoch
#
# About a quarter of the training groups are set aside, by the run's own unit if there are two of those, and otherwise by video. One
# training on the rest passes through each candidate epoch, whose checkpoint tracks the groups set aside. The best wins, and the earliest
# of equals.


# %%
#| exporti
def inner_split(videos: Sequence[Video], unit: str, seed: int) -> tuple[list[Video], list[Video]]:
    """The videos to train on, and those to choose on."""
    cases = cases_of(videos)
    unit = unit if cases[unit].nunique() > 1 else "video"
    if len(videos) < 2:
        raise InputError(
            f"An epoch cannot be chosen with {videos[0].name} as the only training video. "
            "Leave train.choose_from empty, or use --group-by block or lineage."
        )
    aside = assign_folds(cases, unit, min(4, cases[unit].nunique()), np.random.default_rng(seed))["fold"] == 1
    return list(compress(videos, ~aside)), list(compress(videos, aside))


def choose_epoch(
    videos: Sequence[Video], recipe: CellRecipe, folder: Path, unit: str, dense: bool, provenance: Provenance
) -> int:
    """The committed epoch, or the best on an inner split. That choice is recorded in `inner/choice.json`."""
    if not recipe.train.choose_from:
        return recipe.train.epochs
    if not (record := folder / "inner" / "choice.json").exists():
        taught, aside = inner_split(videos, unit, recipe.fold_seed)
        annotated, epochs, scores = _annotated_movies(aside), sorted(set(recipe.train.choose_from)), []
        for epoch in epochs:
            checkpoint = train_checkpoint(taught, recipe, record.parent, epoch, provenance)
            tracker = Tracker(recipe, checkpoints=(checkpoint,))
            tracked = {movie.name: in_image(tracker.track(movie), movie) for movie, _ in annotated}
            truth = {movie.name: known for movie, known in annotated}
            score = score_lineages(tracked, truth, recipe.score.reach_um, recipe.score.rules, dense)
            scores.append(float(np.nan_to_num(score.objective)))
        chosen: dict[str, Any] = {"epoch": epochs[int(np.argmax(scores))], "epochs": epochs, "scores": scores}
        write_record(record, "epoch choice", chosen | {"chosen_on": [video.name for video in aside]})
        forget_training(record.parent)
    return int(read_record(record, "epoch choice")["epoch"])


def plot_losses(checkpoint: Path) -> "Figure":
    networks = pd.DataFrame(read_manifest(checkpoint)["losses"]).groupby("network", sort=False)
    with figure(1, len(networks), (2.6 * len(networks), 2.4), squeeze=False) as (drawn, panels):
        for axes, (name, losses) in zip(panels[0], networks, strict=True):
            axes.plot(losses["step"], losses["loss"], marker=".")
            axes.set(title=name, xlabel="step", ylabel="training loss", ylim=(0, None))
    return drawn


# %% [markdown]
# The inner split keeps embryos whole while it can.

# %%
videos = [Video(name, name[0], Path(), Path()) for name in ("a_1", "a_2", "b_1", "b_2", "c_1")]
taught, aside = inner_split(videos, "embryo", seed=0)
assert len(taught + aside) == 5 and not {video.embryo for video in taught} & {video.embryo for video in aside}
assert [len(side) for side in inner_split(videos[:2], "embryo", seed=0)] == [1, 1]
{"train on": [video.name for video in taught], "choose on": [video.name for video in aside]}
