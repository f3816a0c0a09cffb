# %% [markdown]
# # Comparing runs, and your own predictions
#
# Two scores can be compared only if they were taken against the same truth by the same rules. A run brings its truth and its rules with it.
# Out-of-fold lineages from your own code bring neither, so they are scored against a run's truth by that run's rules, and the two sides cannot differ in
# anything but the predictions. They have no record of what their models saw. You can vouch for them, which earns the grade `declared`.

# %%
#| default_exp cells.outside

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import sha256
from cellmri.cells.formats import read_videos
from cellmri.cells.metric import Score
from cellmri.cells.movies import in_image
from cellmri.cells.promotion import judge_change
from cellmri.cells.results.reports import panel_of, statistics
from cellmri.cells.runs import CellRun
from cellmri.evidence.comparison import Arm, Mismatch, compare_arms
from cellmri.evidence.gates import Promotion, separation_gate, verdict_gate
from cellmri.evidence.ledger import Panel
from cellmri.evidence.provenance import Grade, read_origin, worst
from cellmri.evidence.seeds import seed_runs

# %% [markdown]
# ## The same truth, by the same rules


# %%
#| exporti
def require_same_truth(a: CellRun, b: CellRun) -> None:
    first, second = a.run.identity, b.run.identity
    if unpaired := sorted(first["truth"].keys() ^ second["truth"].keys()):
        raise Mismatch(f"The runs were scored on different videos: only one has {first_few(unpaired)}.")
    if changed := [video for video, truth in first["truth"].items() if second["truth"][video] != truth]:
        raise Mismatch(f"The runs were scored against different truth for {first_few(changed)}.")
    if (a.recipe.score, first["dense"], first["voxel"]) != (b.recipe.score, second["dense"], second["voxel"]):
        raise Mismatch("The runs were scored differently: their reach, rules, --dense or --voxel are not the same.")
    if first.get("tag") != second.get("tag"):
        raise Mismatch("The runs were scored against different truth: their --tag is not the same.")


# %% [markdown]
# ## The sides
#
# A run without networks is fitted deterministically, and has no training noise to cover.
# A side is a run with all its seeds, or a file or folder of lineages. Vouching lifts only the lack of a record, and cannot overrule one. Imported lineages must
# cover every video, since leaving out a hard one should not pass unnoticed.


# %%
#| exporti
@dataclass(frozen=True)
class _Side:
    """A score and a hash for each seed."""

    name: str
    scores: list[Score]
    grade: Grade
    hashes: list[str]
    split: pd.DataFrame | None = None
    trained: bool = True


def _of_seeds(seeds: Sequence[CellRun]) -> _Side:
    scores, grade = [cells.score() for cells in seeds], worst(cells.origin.grade for cells in seeds)
    first, hashes = seeds[0], [cells.run.hash for cells in seeds]
    return _Side(first.run.path.name, scores, grade, hashes, first.split, first.recipe.train.epochs > 0)


def _imported(path: Path, cells: CellRun, held_out: bool) -> _Side:
    cells.require_finished()
    voxel = tuple(cells.run.identity["voxel"] or ()) or None
    pred, _ = read_videos(path, voxel, {name: lineage.voxel_um for name, lineage in cells.truths.items()})
    if missing := [name for name in cells.truths if name not in pred]:
        raise InputError(
            f"{path} has no lineage for {first_few(missing)}, which {cells.run.path} has. Predict every video."
        )
    for name, video in cells.videos.items():
        pred[name] = in_image(pred[name], video.movie()) if video.is_movie else pred[name]
    origin = read_origin(path, cells.unit)
    grade = Grade("declared", cells.unit) if held_out and not origin.parts else origin.grade
    return _Side(path.name, [cells.score_of(pred)], grade, [sha256(path)])


def _sides(paths: Sequence[str | Path], held_out: bool) -> tuple[list[CellRun], list[_Side]]:
    runs = {path: list(map(CellRun, seed_runs(path))) for path in paths if Path(path, "run.json").exists()}
    if not (every := [cells for seeds in runs.values() for cells in seeds]):
        raise InputError(f"None of {first_few(paths)} is a run of `cells oof`. One must be, since it brings the truth.")
    for other in every:
        other.require_folds()
        require_same_truth(every[0], other)
    return every, [
        _of_seeds(runs[path]) if path in runs else _imported(Path(path), every[0], held_out) for path in paths
    ]


# %% [markdown]
# ## The comparison
#
# The sides become the *arms* of [the one comparison](../evidence/11_comparison.ipynb) that also serves the knees. Where runs were split by different
# units, the coarsest is resampled, which gives the more cautious interval.


# %%
#| exporti
def _arms(runs: Sequence[CellRun], sides: Sequence[_Side]) -> tuple[list[Arm], pd.Series, Panel]:
    coarsest = min(runs, key=lambda cells: cells.split[cells.unit].nunique())
    videos, arms = coarsest.split["video"], []
    scores = iter(statistics([score for side in sides for score in side.scores], videos))
    for side in sides:
        folds = None if side.split is None else side.split.set_index("video")["fold"][videos].to_numpy()
        arms.append(Arm(side.name, side.grade, [next(scores) for _ in side.scores], side.hashes, folds, side.trained))
    return arms, coarsest.split[coarsest.unit], panel_of(runs[0])


def arms_of(paths: Sequence[str | Path], held_out: bool = False) -> tuple[list[Arm], pd.Series, Panel]:
    """The arguments of `compare_arms`, for runs and for files or folders of lineages."""
    return _arms(*_sides(paths, held_out))


# %% [markdown]
# ## The promotion table
#
# The limits are those in the baseline run's recipe, which was written before the challenger existed. The gates on edit counts, firing and
# replay belong to a fitted policy, and are left out. Between two runs, the gain must also outlast the noise of training.


# %%
#| export
def promotion_table(baseline: str | Path, challenger: str | Path, *, held_out: bool = False) -> Promotion:
    """The gates for a challenger against a baseline. One is a run; the other is a run, or a file or folder of lineages."""
    runs, (first, second) = _sides([baseline, challenger], held_out)
    also = {"separation": separation_gate(worst([first.grade, second.grade]), [])}
    if first.split is not None and second.split is not None:
        also["verdict"] = verdict_gate(compare_arms(*_arms(runs, [first, second]))[0])
    return judge_change(first.scores[0], second.scores[0], runs[0].recipe.policy.gates, also=also)


# %% [markdown]
# A run on two stretches of the [real worm](25_examples.ipynb), against the nearest-neighbour baseline as "your own" lineages. Nobody vouches for those,
# so whatever their score, the gate `separation` fails. For a whole example, see the guide [Try your own idea](../guides/your_own_idea.ipynb).

# %%
from tempfile import TemporaryDirectory

from cellmri.app.cells_oof import cells_oof
from cellmri.base.runs import finish_run
from cellmri.cells.dataset import clip_lineage
from cellmri.cells.examples import example
from cellmri.cells.formats import write_lineages

scratch, worm = TemporaryDirectory(), example()
changes = ["events.parts.count=2", "events.score.reach_um=2.5"]
cells = cells_oof((worm.centroids, worm.truth), Path(scratch.name, "run"), overrides=changes, dense=True, workers=0)
for fold in cells.folds:
    cells.fit(fold)
cells.gather()
finish_run(cells.run)
mine = {name: clip_lineage(worm.baseline, block.frames) for name, block in cells.videos.items()}
write_lineages(mine, Path(scratch.name, "mine"))
promotion = promotion_table(cells.run.path, Path(scratch.name, "mine"))
assert "separation" in promotion.failed
promotion
