# %% [markdown]
# # Tracking the held-out videos
#
# Each fold's tracker now meets the videos that it never saw. Running its networks takes minutes and everything after them seconds, so their
# output is stored first, and the lineages are made from what is read back and verified. A [replay](../33_results/01_replay.ipynb) then starts from the
# very same numbers.

# %%
#| default_exp cells.oof.predicting

# %%
#| exporti
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from cellmri.base.files import atomic, read_record, write_record
from cellmri.base.tables import write_table
from cellmri.base.workers import map_tasks, progress
from cellmri.cells.blobs import NotNuclei
from cellmri.cells.dataset import Video, rejoined
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.movies import in_world
from cellmri.cells.nets.outputs import NetworkOutput, read_outputs, write_outputs
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.oof.fitting import shared_detections
from cellmri.cells.oof.folder import RunFolder
from cellmri.cells.recipes import Evidence, Tracker, Tracking
from cellmri.evidence.folds import check_coverage
from cellmri.evidence.provenance import Origin, write_origin

# %% [markdown]
# ## The evidence
#
# A fold's graph stages start from its networks' stored output or, without networks, from detections. The output's manifest must name this very fold,
# split, epoch and set of weights: a file copied in from another fold would be a leak that nothing else could see.


# %%
#| exporti
def _made_by(cells: RunFolder, fold: int, checkpoint: Path) -> dict[str, Any]:
    manifest = read_manifest(checkpoint)
    return {
        "fold": fold,
        "split": cells.run.identity["folds"],
        "weights_sha256": manifest["sha256"],
        "epoch": manifest["epoch"],
        "method": cells.run.recipe,
        "inference": asdict(cells.recipe.infer),
        "videos": sorted({video.source_name for video in cells.held_out(fold)}),
    }


def evidence_of(cells: RunFolder, fold: int) -> Mapping[str, Evidence]:
    """By `source_name`."""
    if checkpoints := cells.tracker(fold).checkpoints:
        return read_outputs(checkpoints[0] / "captures", _made_by(cells, fold, checkpoints[0]))
    return {video.source_name: shared_detections(cells, video) for video in rejoined(cells.held_out(fold))}


# %% [markdown]
# ## One fold
#
# Every stage's lineage is kept, so that the report can say what each stage was worth, and so is the untrained tracker's. Bundles of one movie's
# families share their pixels, and are tracked once.


# %%
#| exporti
def stage_names(tracking: Tracking) -> list[str]:
    return [f"{number} {name}" for number, (name, _) in enumerate(tracking.stages, start=1)]


def _unfitted(cells: RunFolder, video: Video) -> Lineage:
    """Empty where the untrained tracker refuses the image."""
    try:
        return Tracker(cells.recipe).link(shared_detections(cells, video))
    except NotNuclei:
        return Lineage.from_ids([], [], [], [])


def predict_fold(cells: RunFolder, fold: int) -> None:
    """Track and store the videos that a fold holds out."""
    fitted, folder, videos = cells.tracker(fold), cells.run.step(fold).folder, cells.held_out(fold)
    for checkpoint in (one for one in fitted.checkpoints if not (one / "captures").exists()):
        found = {
            video.source_name: fitted.evidence(video.frames_of()) for video in progress(rejoined(videos), "Videos")
        }
        outputs = {name: output for name, output in found.items() if isinstance(output, NetworkOutput)}
        write_outputs(outputs, checkpoint / "captures", _made_by(cells, fold, checkpoint))
    evidence = evidence_of(cells, fold)

    def predict(source: Video) -> list[str]:
        tracking = fitted.solve(evidence[source.source_name])
        kept = {f"stages/{number}": lineage for number, (_, lineage) in enumerate(tracking.stages, start=1)}
        kept |= {"candidates": tracking.candidates, "unfitted": _unfitted(cells, source), "predicted": tracking.lineage}
        for video in (video for video in videos if video.source_name == source.source_name):
            for kind, lineage in kept.items():
                write_lineages(lineage, folder / kind / f"{video.name}.geff")
        return stage_names(tracking)

    write_record(folder / "stages.json", "stages", {"names": map_tasks(predict, rejoined(videos), "Tracking")[0]})


# %% [markdown]
# ## All folds
#
# What the folds left on disk is checked against the split, gathered into `oof/`, and scored. Inside a run, positions are measured from the movie's
# first voxel. `oof/` is for people and their viewers, so there they are in world coordinates. Its origin records which tracker predicted which videos,
# and the grade follows from that.


# %%
#| exporti
def for_viewers(video: Video, lineage: Lineage) -> Lineage:
    """In world coordinates, if the video's movie has an origin or a unit of its own; and otherwise the lineage itself."""
    if video.is_movie and (any((movie := video.movie()).origin_um) or movie.unit != lineage.unit):
        return in_world(lineage, movie)
    return lineage


def gather_folds(cells: RunFolder) -> None:
    stores = {fold: sorted((cells.run.step(fold).folder / "predicted").glob("*.geff")) for fold in cells.folds}
    check_coverage(cells.split, {fold: [store.stem for store in found] for fold, found in stores.items()})

    def counts(kind: str) -> pd.DataFrame:
        return cells.score_of({video: cells.lineage(video, kind) for video in cells.split["video"]}).counts

    names, final = (
        read_record(cells.run.step(cells.folds[0]).folder / "stages.json", "stages")["names"],
        counts("predicted"),
    )
    stages = {name: counts(f"stages/{number}") for number, name in enumerate(names, start=1)}
    stages |= {"policies": final} if "parent" in cells.run.identity else {}
    with atomic(cells.run.path / "oof") as draft:
        for store in (store for found in stores.values() for store in found):
            lineage = read_lineage(store)
            if (moved := for_viewers(cells.videos[store.stem], lineage)) is lineage:
                shutil.copytree(store, draft / store.name)
            else:
                write_lineages(moved, draft / store.name)
        write_table(final, draft / "scores.csv")
        write_table(counts("unfitted"), draft / "unfitted_scores.csv")
        write_table(pd.concat(table.assign(stage=name) for name, table in stages.items()), draft / "stage_scores.csv")
    parts = [(cells.tracker(fold).provenance, cells.split[cells.split["fold"] == fold]) for fold in cells.folds]
    write_origin(Origin.of(cells.unit, parts), cells.run.path / "oof")


# %% [markdown]
# These are the stages that a fold keeps under the `anchor` recipe, on the [real worm](../25_examples.ipynb). Its one-to-one relinking loses every
# division, which only a score for each stage would show.

# %%
from cellmri.cells.examples import example
from cellmri.cells.metric import score_lineages
from cellmri.cells.recipes import cell_recipe

worm = example()
tracking = Tracker(cell_recipe("anchor-scaled")).solve(worm.centroids)
scores = [score_lineages(lineage, worm.truth, worm.reach_um, dense=True).dense for _, lineage in tracking.stages]
stages = pd.DataFrame(scores, stage_names(tracking))
assert stages.loc["2 relink", "division_f1"] == 0
stages.round(3)
