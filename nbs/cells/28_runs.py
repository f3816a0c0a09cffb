# %% [markdown]
# # A cell-tracking run
#
# A run holds one tracker for each fold, fitted without that fold's embryos, and what each made of them. Beside every fitted lineage it
# keeps the untrained tracker's, so that the gain from the labels can be measured on the same videos.
#
# | In the run folder | What it holds |
# |---|---|
# | `fold_K/tracker.json`, `final/tracker.json` | The fitted weights and their provenance |
# | `fold_K/ep_NNNN/`, `final/ep_NNNN/` | With movies: the networks and, in a fold, their `captures/` of the held-out videos |
# | `fold_K/predicted/`, `fold_K/unfitted/` | Each held-out video's lineage, as GEFF |
# | `fold_K/candidates/` | Its detections, and every link on offer with its probability |
# | `fold_K/stages/` | Its lineage after each stage |
# | `detections/` | The blobs of each movie, which no label shaped and all folds share |
# | `oof/` | All held-out lineages, with `scores.csv`, `unfitted_scores.csv` and `stage_scores.csv` |

# %%
#| default_exp cells.runs

# %%
#| exporti
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import atomic, read_record, sha256, write_record
from cellmri.base.runs import open_run
from cellmri.base.tables import integers, numbers, read_table, write_table
from cellmri.base.workers import map_tasks
from cellmri.cells.blobs import detect_blobs
from cellmri.cells.dataset import Video, cases_of, cut_videos, find_videos, rejoined
from cellmri.cells.detections import Detections
from cellmri.cells.fold_training import choose_epoch, forget_training, train_checkpoint
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.learned_costs import TrainingExample, event_losses, fit_costs, make_lesson, match_detections
from cellmri.cells.linking.linker import event_costs
from cellmri.cells.metric import COUNTS, Score, score_lineages
from cellmri.cells.movies import Movie, in_world
from cellmri.cells.nets.outputs import PRIOR, NetworkOutput, network_features, read_captures, write_captures
from cellmri.cells.nets.settings import epoch_folder, read_manifest
from cellmri.cells.policies import Policy, read_policies
from cellmri.cells.recipes import CellRecipe, Tracker, Tracking
from cellmri.cells.repair.edits import Center
from cellmri.evidence.folds import check_coverage, read_folds
from cellmri.evidence.provenance import Exposure, Origin, Provenance, Use, from_json, read_origin, to_json, write_origin

# %% [markdown]
# ## What makes two runs the same
#
# Every file is opened here, before any folder is made, so a mistake in the last video does not wait for the last fold.


# %%
#| exporti
def data_identity(videos: Sequence[Video], dense: bool) -> dict[str, Any]:
    def hashes(video: Video) -> tuple[str, str]:
        video.truth()
        return video.source_hash(), sha256(video.truth_path)

    sources, truths = zip(*map_tasks(hashes, videos, "Checking videos"), strict=True)
    names = [video.name for video in videos]
    reading = {"voxel": videos[0].voxel_um, "channel": videos[0].channel, "tag": videos[0].tag, "dense": dense}
    return {"videos": dict(zip(names, sources, strict=True)), "truth": dict(zip(names, truths, strict=True))} | reading


# %% [markdown]
# Blobs depend on no label, so sharing them between folds leaks nothing. Folds may run at the same time: the first to need a movie takes a lock
# and detects, and the others wait and read its file.


# %%
#| exporti
def _shared_detections(video: Video, recipe: CellRecipe, folder: Path) -> Detections:
    if isinstance(source := video.source(), Detections):
        return source
    path = folder / f"{video.source_name}.parquet"
    with FileLock(folder / f".{video.source_name}.lock"):
        if not path.exists():
            found = detect_blobs(source, recipe.blobs)
            with atomic(path) as draft:
                pd.DataFrame(found.positions, columns=list("zyx")).assign(
                    t=found.frames, score=found.scores
                ).to_parquet(draft)
    table = pd.read_parquet(path)
    return replace(Detections.from_arrays(table["t"], table[list("zyx")], table["score"]), voxel_um=source.voxel_um)


# %% [markdown]
# ## Opening a run
#
# `CellRun` reads, and the functions after it write. It hands out three kinds of tracker: a fold's, to look at held-out results; the final one, for
# new movies; and the folds' ensemble. A tracker's costs were fitted to one set of network weights, so it is refused if their hash has changed.


# %%
#| export
class CellRun:
    """The folder of a `cells oof` run."""

    def __init__(self, path: str | Path) -> None:
        self.run = open_run(path, "cells")
        self.recipe = self.run.settings(CellRecipe())
        self.split = read_folds(self.run.path / "folds.csv")

    def __repr__(self) -> str:
        cases = f"parts of {self.split['movie'].nunique()} videos" if "movie" in self.split else "videos"
        sizes = f"{len(self.split)} {cases} of {self.split['embryo'].nunique()} embryos in {len(self.folds)} folds"
        return f"CellRun({self.run.path.name}: recipe {self.run.recipe}, {sizes} by {self.unit})"

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.split["fold"].tolist()))

    @property
    def unit(self) -> str:
        """What the folds keep whole."""
        return str(self.run.identity["unit"])

    def tracker(self, fold: int | None = None) -> Tracker:
        """A fold's tracker, or by default the final one, which was fitted on all videos."""
        path = self._folder(fold) / "tracker.json"
        if fold is None and not path.exists():
            raise InputError(f"{self.run.path} has no final model. Use --ensemble, or run it again without --no-final.")
        record = read_record(path, "tracker")
        policies = self._policies if fold is None else ()
        tracker = Tracker(self.recipe, record["weights"], from_json(record["provenance"]), policies)
        if "epoch" not in record:
            return tracker
        checkpoint = epoch_folder(path.parent, record["epoch"])
        if read_manifest(checkpoint)["sha256"] != record["weights_sha256"]:
            raise InputError(f"{checkpoint} holds other weights than those that {path} was fitted with. Restore it.")
        return replace(tracker, checkpoints=(checkpoint,), network_weights=record["network_weights"])

    def ensemble(self) -> Tracker:
        """The tracker whose logits and costs are the mean of the folds'."""
        members = [self.tracker(fold) for fold in self.folds]
        return Tracker(
            self.recipe,
            pd.DataFrame([member.weights for member in members]).fillna(0).mean().to_dict(),
            Provenance("fold ensemble", parents=tuple(member.provenance for member in members)),
            self._policies,
            tuple(checkpoint for member in members for checkpoint in member.checkpoints),
            pd.DataFrame([member.network_weights for member in members]).fillna(0).mean().to_dict(),
        )

    def lineage(self, video: str) -> Lineage:
        """The out-of-fold lineage of a video, measured from its movie's first voxel. `oof/` has it in world coordinates."""
        return self._stored("predicted", video)

    def score(self, *, unfitted: bool = False) -> Score:
        """The out-of-fold score of a finished run, or the untrained tracker's on the same videos."""
        return self._score("unfitted_scores.csv" if unfitted else "scores.csv")

    def stage_scores(self) -> dict[str, Score]:
        """The out-of-fold score after each stage of the recipe."""
        score = self._score("stage_scores.csv")
        stages = score.counts.groupby("stage", sort=False)
        return {name: replace(score, counts=counts.reset_index(drop=True)) for name, counts in stages}

    def _score(self, name: str) -> Score:
        path = self.run.path / "oof" / name
        if not path.exists():
            raise InputError(f"{self.run.path} is not finished. Run the same `cells oof` command again.")
        table = read_table(path, ["video", "embryo"])
        counts = {name: integers(table, name) for name in (*COUNTS, "nodes", "fold")}
        table = table.assign(**counts, estimated_nodes=numbers(table, "estimated_nodes", blank=True))
        return Score(table.reset_index(drop=True), self.recipe.score.rules, self.recipe.score.reach_um)

    @property
    def origin(self) -> Origin:
        """Which tracker predicted which videos. `origin.grade` says how far the score can be trusted."""
        return read_origin(self.run.path / "oof", self.unit)

    @property
    def _policies(self) -> tuple[Policy, ...]:
        """Only a run of `cells policy` has any."""
        return tuple(read_policies(self.run.path / "policies.json")) if "parent" in self.run.identity else ()

    @cached_property
    def _videos(self) -> dict[str, Video]:
        identity = self.run.identity
        videos = find_videos(self.run.data, identity["voxel"], identity["channel"], identity.get("tag"))
        return {video.name: video for video in cut_videos(videos, self.unit, self.recipe.parts, identity["dense"])}

    @cached_property
    def _truths(self) -> dict[str, Lineage]:
        return {name: self._videos[name].truth() for name in self.split["video"]}

    def _folder(self, fold: int | None) -> Path:
        return self.run.path / ("final" if fold is None else f"fold_{fold}")

    def _stored(self, kind: str, video: str) -> Lineage:
        folds = self.split["fold"][self.split["video"] == video]
        if folds.empty:
            raise InputError(
                f"{self.run.path} has no video '{video}'. Its videos are {first_few(self.split['video'])}."
            )
        return read_lineage(self._folder(folds.iloc[0]) / kind / f"{video}.geff")


# %% [markdown]
# ## One fold
#
# The fit is handed the training videos and nothing else. Held-out truth is not opened until the report.


# %%
#| exporti
def videos_of(cells: CellRun, fold: int | None, held_out: bool) -> list[Video]:
    return [cells._videos[name] for name in cells.split["video"][(cells.split["fold"] == fold) == held_out]]


def detections_of(cells: CellRun, video: Video) -> Detections:
    return _shared_detections(video, cells.recipe, cells.run.path / "detections")


def _lessons(cells: CellRun, tracker: Tracker, video: Video) -> list[TrainingExample]:
    """What a video teaches about the bare costs and then, with networks, about the costs that use them. Or nothing."""
    truth, recipe, capture = video.truth(), cells.recipe, None
    if not len(truth.edges):
        return []
    if tracker.checkpoints and isinstance(movie := video.source(), Movie):
        capture = tracker._capture(movie, around=truth).above(recipe.infer.threshold)
    detections = detections_of(cells, video) if capture is None else capture.detections
    if not len(detections):
        return []
    match = match_detections(detections, truth, recipe.score.reach_um)
    if np.count_nonzero(match >= 0) < 0.1 * len(truth) and len(truth) >= 100:
        raise InputError(
            f"{video.truth_path}: only {np.count_nonzero(match >= 0):,} of its {len(truth):,} cells lie within {recipe.score.reach_um:g} µm "
            f"of a detection in {video.source_path.name}. Check that both are in the same units (--voxel), axes and frame numbers."
        )
    events = event_costs(detections, recipe.link)
    losses = event_losses(events, truth, recipe.score.reach_um, cells.run.identity["dense"] and cells.unit != "lineage")
    lessons = [make_lesson(events, losses, recipe.link)]
    if capture is not None:
        lessons.append(make_lesson(events, losses, recipe.link, network_features(capture, events), PRIOR))
    return lessons


# %% [markdown]
# A tracker records the videos that shaped it, and how. Its networks come first, because the costs are fitted to what those networks find.


# %%
#| exporti
def _provenance(cells: CellRun, fold: int | None, videos: Sequence[Video]) -> Provenance:
    train, dataset = cells.recipe.train, Path(cells.run.data).name
    uses: list[Use] = ["training"] if train.epochs or cells.recipe.fit.rounds else []
    uses += ["epoch choice"] if train.epochs and train.choose_from else []
    exposures = tuple(Exposure.to(cases_of(videos), how, dataset, "lineage") for how in uses)
    return Provenance(f"{cells.run.path.name}/{cells._folder(fold).name}", exposures)


def fit_fold(cells: CellRun, fold: int | None) -> Tracker:
    """Fit and store the tracker of a fold, or with None the final one: its networks, if it has any, and then its costs."""
    recipe, folder, videos = cells.recipe, cells._folder(fold), videos_of(cells, fold, held_out=False)
    tracker = Tracker(recipe, provenance=_provenance(cells, fold, videos))
    record: dict[str, Any] = {"provenance": to_json(tracker.provenance)}
    if recipe.train.epochs:
        epoch = choose_epoch(videos, recipe, folder, cells.unit, tracker.provenance)
        checkpoint = train_checkpoint(videos, recipe, folder, epoch, tracker.provenance)
        forget_training(folder)
        tracker = replace(tracker, checkpoints=(checkpoint,))
        record |= {"epoch": epoch, "weights_sha256": read_manifest(checkpoint)["sha256"]}
    uses_costs = recipe.fit.rounds and not (tracker.checkpoints and recipe.linker == "anchor")
    taught = map_tasks(partial(_lessons, cells, tracker), rejoined(videos) if uses_costs else [], "Reading annotations")
    record["weights"] = fit_costs([lessons[0] for lessons in taught if lessons], recipe.link, recipe.fit)
    if tracker.checkpoints:
        record["network_weights"] = fit_costs(
            [lessons[1] for lessons in taught if lessons], recipe.link, recipe.fit, PRIOR
        )
    write_record(folder / "tracker.json", "tracker", record)
    return cells.tracker(fold)


# %% [markdown]
# ## The held-out videos
#
# The networks' output is stored first, and the lineages are made from what is read back and verified. So a replay starts from the very same numbers.


# %%
#| exporti
def _made_by(cells: CellRun, fold: int, checkpoint: Path) -> dict[str, Any]:
    """What the manifest of a fold's captures must say."""
    manifest = read_manifest(checkpoint)
    return {
        "fold": fold,
        "split": cells.run.identity["folds"],
        "weights_sha256": manifest["sha256"],
        "epoch": manifest["epoch"],
        "method": cells.run.recipe,
        "inference": asdict(cells.recipe.infer),
        "videos": sorted({video.source_name for video in videos_of(cells, fold, held_out=True)}),
    }


def evidence_of(cells: CellRun, fold: int) -> Mapping[str, NetworkOutput | Detections]:
    """What a fold's graph stages start from, by `source_name`: its verified captures or, with no networks, the detections."""
    if checkpoints := cells.tracker(fold).checkpoints:
        return read_captures(checkpoints[0] / "captures", _made_by(cells, fold, checkpoints[0]))
    return {video.source_name: detections_of(cells, video) for video in rejoined(videos_of(cells, fold, held_out=True))}


def centers_of(cells: CellRun) -> dict[str, Center]:
    """For each video, the held-out Center model's support; empty if the run has no such model."""
    centers: dict[str, Center] = {}
    for fold in cells.folds if cells.recipe.train.epochs and cells.recipe.network.center_widths else []:
        evidence = evidence_of(cells, fold)
        for video in videos_of(cells, fold, held_out=True):
            if isinstance(capture := evidence[video.source_name], NetworkOutput):
                centers[video.name] = capture.center_support
    return centers


def stage_names(tracking: Tracking) -> list[str]:
    return [f"{number} {name}" for number, (name, _) in enumerate(tracking.stages, start=1)]


def predict_fold(cells: CellRun, fold: int) -> dict[str, Lineage]:
    """Track and store the videos that a fold holds out."""
    fitted, folder, videos = cells.tracker(fold), cells._folder(fold), videos_of(cells, fold, held_out=True)
    for checkpoint in fitted.checkpoints:
        if not (checkpoint / "captures").exists():
            sources = {video.source_name: video.source() for video in rejoined(videos)}
            captures = {name: fitted._capture(movie) for name, movie in sources.items() if isinstance(movie, Movie)}
            write_captures(captures, checkpoint / "captures", _made_by(cells, fold, checkpoint))
    evidence = evidence_of(cells, fold)

    def predict(source: Video) -> list[str]:
        tracking = fitted._tracking(evidence[source.source_name])
        kept = {f"stages/{number}": lineage for number, (_, lineage) in enumerate(tracking.stages, start=1)}
        kept |= {
            "candidates": tracking.candidates,
            "unfitted": Tracker(cells.recipe).link(detections_of(cells, source)),
        }
        for video in (video for video in videos if video.source_name == source.source_name):
            for kind, lineage in (kept | {"predicted": tracking.lineage}).items():
                write_lineages(lineage, folder / kind / f"{video.name}.geff")
        return stage_names(tracking)

    write_record(folder / "stages.json", "stages", {"names": map_tasks(predict, rejoined(videos), "Tracking")[0]})
    return {video.name: cells.lineage(video.name) for video in videos}


# %% [markdown]
# ## All folds
#
# What the folds left on disk is checked against the split, gathered into `oof/`, and scored.


# %%
#| exporti
def score_cases(cells: CellRun, lineages: Mapping[str, Lineage]) -> Score:
    """By the run's own rules, with its units as columns."""
    truth, rules = {name: cells._truths[name] for name in cells.split["video"]}, cells.recipe.score
    score = score_lineages(lineages, truth, rules.reach_um, rules.rules, cells.run.identity["dense"])
    return replace(score, counts=score.counts.merge(cells.split, on="video"))


def for_viewers(cells: CellRun, video: str, lineage: Lineage) -> Lineage:
    """In world coordinates, if the video's movie has an origin of its own; and otherwise the lineage itself."""
    if (case := cells._videos[video]).is_movie and any((movie := case.movie()).origin_um):
        return in_world(lineage, movie)
    return lineage


def gather_folds(cells: CellRun) -> None:
    stores = {fold: sorted((cells._folder(fold) / "predicted").glob("*.geff")) for fold in cells.folds}
    check_coverage(cells.split, {fold: [store.stem for store in found] for fold, found in stores.items()})

    def counts(kind: str) -> pd.DataFrame:
        return score_cases(cells, {video: cells._stored(kind, video) for video in cells.split["video"]}).counts

    names, final = read_record(cells._folder(cells.folds[0]) / "stages.json", "stages")["names"], counts("predicted")
    stages = {name: counts(f"stages/{number}") for number, name in enumerate(names, start=1)}
    stages |= {"policies": final} if "parent" in cells.run.identity else {}
    with atomic(cells.run.path / "oof") as draft:
        for store in (store for found in stores.values() for store in found):
            lineage = read_lineage(store)
            if (moved := for_viewers(cells, store.stem, lineage)) is lineage:
                shutil.copytree(store, draft / store.name)
            else:
                write_lineages(moved, draft / store.name)
        write_table(final, draft / "scores.csv")
        write_table(counts("unfitted"), draft / "unfitted_scores.csv")
        write_table(pd.concat(table.assign(stage=name) for name, table in stages.items()), draft / "stage_scores.csv")
    parts = [(cells.tracker(fold).provenance, cells.split[cells.split["fold"] == fold]) for fold in cells.folds]
    write_origin(Origin.of(cells.unit, parts), cells.run.path / "oof")


# %% [markdown]
# A folder that is not a run says so. For a whole run, see `cellmri.app.cells_oof`.

# %%
import pytest

with pytest.raises(InputError, match="not a run folder"):
    CellRun(".")
