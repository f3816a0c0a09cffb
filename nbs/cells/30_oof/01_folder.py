# %% [markdown]
# # What a run's folder holds
#
# A run holds one tracker for each fold, fitted without that fold's embryos, and what each made of them. Beside every fitted lineage it
# keeps the untrained tracker's, so that the gain from the labels can be measured on the same videos. A run of `cells train` has no folds, only `final/`.
#
# | In the run folder | What it holds |
# |---|---|
# | `fold_K/tracker.json`, `final/tracker.json` | The fitted weights and their provenance |
# | `fold_K/ep_NNNN/`, `final/ep_NNNN/` | With movies: the networks and, in a fold, their outputs on the held-out videos, in `captures/` |
# | `fold_K/predicted/`, `fold_K/unfitted/` | Each held-out video's lineage, as GEFF |
# | `fold_K/candidates/` | Its detections, and every link on offer with its probability |
# | `fold_K/stages/` | Its lineage after each stage |
# | `detections/` | The blobs of each movie, which no label shaped and all folds share |
# | `oof/` | All held-out lineages, with `scores.csv`, `unfitted_scores.csv` and `stage_scores.csv` |
#
# This notebook only reads such a folder. The next ones fill it, and [`CellRun`](../31_runs.ipynb) puts the two together.

# %%
#| default_exp cells.oof.folder

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import read_record, sha256
from cellmri.base.runs import open_run
from cellmri.base.tables import integers, numbers, read_table
from cellmri.cells.dataset import Video, cut_videos, find_videos
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.dense import DENSE_COUNTS
from cellmri.cells.metric import COUNTS, Score, score_lineages
from cellmri.cells.nets.settings import epoch_folder, read_manifest
from cellmri.cells.policies import Policy, read_policies
from cellmri.cells.recipes import UNSTATED, CellRecipe, Tracker
from cellmri.evidence.provenance import Origin, Provenance, from_json, read_origin

READING = ("voxel", "channel", "tag", "position", "axes", "pixels")  # The options that say how to read the data.

# %% [markdown]
# ## Stored trackers
#
# A tracker's costs were fitted to one set of network weights, so it is refused if their hash has changed. The folds' trackers can also act as
# one: their networks' logits are averaged, and so are their costs. Networks and costs that a member lacks count as zero.


# %%
#| exporti
def read_tracker(folder: Path, recipe: CellRecipe) -> Tracker:
    record = read_record(path := folder / "tracker.json", "tracker")
    tracker = Tracker(recipe, record["weights"], from_json(record["provenance"]))
    if "epoch" not in record:
        return tracker
    checkpoint = epoch_folder(folder, record["epoch"])
    if read_manifest(checkpoint)["sha256"] != record["weights_sha256"]:
        raise InputError(f"{checkpoint} holds other weights than those that {path} was fitted with. Restore it.")
    return replace(tracker, checkpoints=(checkpoint,), network_weights=record["network_weights"])


def ensemble_of(members: Sequence[Tracker]) -> Tracker:
    return replace(
        members[0],
        weights=pd.DataFrame([member.weights for member in members]).fillna(0).mean().to_dict(),
        provenance=Provenance("fold ensemble", parents=tuple(member.provenance for member in members)),
        checkpoints=tuple(checkpoint for member in members for checkpoint in member.checkpoints),
        network_weights=pd.DataFrame([member.network_weights for member in members]).fillna(0).mean().to_dict(),
    )


# %%
mean = ensemble_of([Tracker(weights={"link: bias": 1.0}), Tracker(weights={"link: bias": 3.0, "false: bias": 1.0})])
assert mean.weights == {"link: bias": 2.0, "false: bias": 0.5}
mean.weights

# %% [markdown]
# ## The data behind a run
#
# A run does not copy its data. It records where that lay and how it was read, and finds the videos again when it needs them. Tracking with a
# run needs none of them, so a model still works after its training data has moved.
#
# A bundle of family trees is never complete truth, even when the movie's is: the other bundles' cells would count as false.


# %%
#| exporti
class RunData:
    """A cell run's recipe, split and videos."""

    def __init__(self, path: str | Path) -> None:
        self.run = open_run(path, "cells")
        self.recipe = self.run.settings(UNSTATED)
        self.split, self.folds = self.run.split, self.run.folds
        self.unit = str(self.run.identity.get("unit", "video"))

    @property
    def dense(self) -> bool:
        """Whether each case's truth holds every cell."""
        return bool(self.run.identity["dense"]) and self.unit != "lineage"

    @cached_property
    def videos(self) -> dict[str, Video]:
        identity = self.run.identity
        videos = find_videos(self.run.data, **{key: identity[key] for key in READING if key in identity})
        return {video.name: video for video in cut_videos(videos, self.unit, self.recipe.parts, identity["dense"])}

    @cached_property
    def truths(self) -> dict[str, Lineage]:
        return {name: self.videos[name].truth() for name in self.split["video"]}

    def held_out(self, fold: int) -> list[Video]:
        return [self.videos[name] for name in self.split["video"][self.split["fold"] == fold]]

    def training(self, fold: int | None) -> list[Video]:
        """The videos that a fold learns from; with None, all of them."""
        names = self.split["video"][self.split["fold"] != fold] if self.folds else self.run.identity["videos"]
        return [self.videos[name] for name in names]

    def fold_of(self, video: str) -> int:
        if (folds := self.split["fold"][self.split["video"] == video]).empty:
            raise InputError(f"{self.run.path} holds out no video '{video}'. It has {first_few(self.split['video'])}.")
        return int(folds.iloc[0])

    def score_of(self, lineages: Mapping[str, Lineage]) -> Score:
        """Any lineages of the run's cases, scored by its rules, with its units as columns."""
        score = score_lineages(lineages, self.truths, self.recipe.score.reach_um, self.recipe.score.rules, self.dense)
        return replace(score, counts=score.counts.merge(self.split, on="video"))


# %% [markdown]
# ## Its models and results
#
# There are three kinds of tracker to be had: a fold's, to look at held-out results; the final one, for new movies; and the folds' ensemble. Only a
# run of `cells policy` has policies, and they follow the last two.
#
# Scores are stored as counts, so a finished run gives its result without its data. Whatever goes back to the data first checks that the truth
# is still what it was, since figures against other truth would be wrong without any sign.


# %%
#| exporti
class RunFolder(RunData):
    """What a cell run has stored."""

    def tracker(self, fold: int | None = None) -> Tracker:
        """A fold's tracker, or by default the final one, which was fitted on all videos."""
        folder = self.run.step(fold).folder
        if fold is None and not (folder / "tracker.json").exists():
            remedy = "Use --ensemble" if self.run.finished else "Run the command that made it again, without --no-final"
            raise InputError(f"{self.run.path} has no final model. {remedy}.")
        return replace(read_tracker(folder, self.recipe), policies=self._policies if fold is None else ())

    def ensemble(self) -> Tracker:
        """The tracker whose logits and costs are the mean of the folds'."""
        if not self.folds:
            raise InputError(f"{self.run.path} has no folds to use together. Leave out --ensemble.")
        return replace(ensemble_of([self.tracker(fold) for fold in self.folds]), policies=self._policies)

    @property
    def _policies(self) -> tuple[Policy, ...]:
        return tuple(read_policies(self.run.path / "policies.json")) if "parent" in self.run.identity else ()

    def lineage(self, video: str, kind: str = "predicted") -> Lineage:
        """The out-of-fold lineage of a video, measured from its movie's first voxel. `oof/` has it in world coordinates."""
        return read_lineage(self.run.step(self.fold_of(video)).folder / kind / f"{video}.geff")

    def score(self, *, unfitted: bool = False) -> Score:
        """The out-of-fold score of a finished run, or the untrained tracker's on the same videos."""
        return self._score("unfitted_scores.csv" if unfitted else "scores.csv")

    def stage_scores(self) -> dict[str, Score]:
        """The out-of-fold score after each stage of the recipe."""
        score = self._score("stage_scores.csv")
        stages = score.counts.groupby("stage", sort=False)
        return {name: replace(score, counts=counts.reset_index(drop=True)) for name, counts in stages}

    def _score(self, name: str) -> Score:
        self.require_folds()
        if not (path := self.run.path / "oof" / name).exists():
            raise InputError(f"{self.run.path} is not finished. Run the same `cells oof` command again.")
        table = read_table(path, ["video", "embryo"])
        whole = [*COUNTS, "nodes", "fold", *(name for name in DENSE_COUNTS[:-1] if name in table)]
        table = table.assign(**{name: integers(table, name) for name in whole})
        fractional = [name for name in ("estimated_nodes", DENSE_COUNTS[-1]) if name in table]
        table = table.assign(**{name: numbers(table, name, blank=True) for name in fractional})
        return Score(table.reset_index(drop=True), self.recipe.score.rules, self.recipe.score.reach_um)

    @property
    def origin(self) -> Origin:
        """Which tracker predicted which videos. `origin.grade` says how far the score can be trusted."""
        return read_origin(self.run.path / "oof", self.unit)

    def require_folds(self) -> None:
        if not self.folds:
            raise InputError(
                f"{self.run.path} was trained on everything, so it has no held-out result. Use `cells oof`."
            )

    def require_finished(self) -> None:
        """Raise unless the run has held-out results, and its truth is still what they were scored against."""
        if not self.run.finished:
            raise InputError(f"{self.run.path} is not finished. Run the command that made it again.")
        self.require_folds()
        known, videos = self.run.identity["truth"], self.videos
        if changed := [name for name in known if name not in videos or sha256(videos[name].truth_path) != known[name]]:
            raise InputError(
                f"The truth for {first_few(changed)} in {self.run.data} is not what {self.run.path} was made with. "
                "Restore it, or run `cells oof` again."
            )
