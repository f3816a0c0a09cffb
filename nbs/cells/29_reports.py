# %% [markdown]
# # Judging runs
#
# Two scores can be compared only if they were taken against the same truth by the same rules. Given that, we resample the coarser of the
# two runs' units, which gives the more cautious interval, and the grades decide whether the answer counts at all.

# %%
#| default_exp cells.reports

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from matplotlib.figure import Figure
from pandas.io.formats.style import Styler

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import fingerprint
from cellmri.base.settings import flatten
from cellmri.base.workers import map_tasks
from cellmri.cells.lineage import Lineage
from cellmri.cells.metric import COUNTS, Score, score_difference
from cellmri.cells.movies import Movie, in_world
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.plots import plot_tracks, plot_trees
from cellmri.cells.recipes import CellRecipe, Tracking, cell_recipe
from cellmri.cells.runs import CellRun, evidence_of, for_viewers, score_cases, stage_names, videos_of
from cellmri.cells.simulate import is_simulated
from cellmri.evidence.ledger import count_looks, looks_note
from cellmri.evidence.provenance import Grade
from cellmri.evidence.verdict import FEWEST_GROUPS, Verdict, judge


# %%
#| exporti
def mismatch_of(a: CellRun, b: CellRun) -> str | None:
    first, second = a.run.identity, b.run.identity
    if unpaired := sorted(first["truth"].keys() ^ second["truth"].keys()):
        return f"The runs were scored on different videos: only one has {first_few(unpaired)}."
    if changed := [video for video, truth in first["truth"].items() if second["truth"][video] != truth]:
        return f"The runs were scored against different truth for {first_few(changed)}."
    if (a.recipe.score, first["dense"], first["voxel"]) != (b.recipe.score, second["dense"], second["voxel"]):
        return "The runs were scored differently: their reach, rules, --dense or --voxel are not the same."
    if first.get("tag") != second.get("tag"):
        return "The runs were scored against different truth: their --tag is not the same."
    return None


# %% [markdown]
# Every score that is shown is one more look at the same truth, and a best of many looks flatters itself. So the ledger counts them, and the
# verdict quotes the count.


# %%
#| exporti
def looks_at(cells: CellRun, *others: str) -> str:
    """Count this run, and some other predictions by their hashes, as looks at its truth."""
    panel, truths = f"lineages of {first_few(cells.split['embryo'].unique(), 3)}", cells.run.identity["truth"].values()
    return looks_note(count_looks(panel, list(dict.fromkeys(truths)), [cells.run.hash, *others]))


def paired_verdict(
    a: Score, b: Score, unit: str, grades: tuple[Grade, Grade], names: tuple[str, str], *notes: str
) -> Verdict:
    b = replace(b, counts=b.counts.drop(columns="embryo").merge(a.counts[["video", "embryo"]], on="video"))
    difference = score_difference(a, b, unit)
    if difference.groups < FEWEST_GROUPS and len(a.counts) > difference.groups:
        notes = (f"Within these embryos only: {score_difference(a, b, 'video')}", *notes)
    return judge(difference, grades, names, notes=notes)


def compare_runs(a: CellRun, b: CellRun) -> Verdict:
    """Is run `b` better than run `a`?"""
    scores, grades, names = (a.score(), b.score()), (a.origin.grade, b.origin.grade), (a.run.path.name, b.run.path.name)
    if mismatch := mismatch_of(a, b):
        return judge(None, grades, names, mismatch=mismatch)
    unit = min(a.unit, b.unit, key=lambda unit: scores[0].counts[unit].nunique())
    return paired_verdict(*scores, unit, grades, names, looks_at(a, b.run.hash))


def against_unfitted(cells: CellRun) -> Verdict:
    grades = Grade("sealed", cells.unit), cells.origin.grade
    return paired_verdict(cells.score(unfitted=True), cells.score(), cells.unit, grades, ("unfitted", "fitted"))


# %% [markdown]
# ## The parts of the report
#
# Each score stands beside the untrained tracker's, and beside its counts, since a Jaccard of three divisions is not one of three hundred. The videos that are
# drawn are the worst and the best, so that the pictures cannot flatter.


# %%
#| exporti
def headline(cells: CellRun) -> str:
    return f"{cells}\n{cells.score()}\nGrade: {cells.origin.grade}\n{looks_at(cells)}"


def has_simulated(cells: CellRun) -> bool:
    return any(is_simulated(video.source_path) for video in cells._videos.values())


def score_table(cells: CellRun, by: str) -> Styler:
    table, unfitted = cells.score().table(by), cells.score(unfitted=True).table(by)
    shown = {
        by: table[by],
        "score": table["score"],
        "unfitted": unfitted["score"],
        "edge Jaccard": table["edge_jaccard"],
        "edge TP/FP/FN": table[COUNTS[:3]].astype(str).agg("/".join, axis=1),
        "division Jaccard": table["division_jaccard"],
        "division TP/FP/FN": table[COUNTS[3:]].astype(str).agg("/".join, axis=1),
        "nodes": table["nodes"],
    }
    return shown_table(pd.DataFrame(shown))


def stage_table(stages: Mapping[str, Score]) -> pd.DataFrame:
    rows = [
        (name, score.total, score.edge_jaccard, score.division_jaccard, score.counts["nodes"].sum())
        for name, score in stages.items()
    ]
    table = pd.DataFrame(rows, columns=["stage", "score", "edge Jaccard", "division Jaccard", "nodes"])
    table.insert(2, "change", table["score"].diff())
    return table


def shown_table(table: pd.DataFrame) -> Styler:
    return table.style.format(precision=4, na_rep="–", thousands=",", escape="html").hide()


def model_table(cells: CellRun) -> pd.DataFrame:
    """Which networks predicted each fold; no rows if there are none."""
    manifests = {
        fold: read_manifest(checkpoint) for fold in cells.folds for checkpoint in cells.tracker(fold).checkpoints
    }
    how = "on an inner split" if cells.recipe.train.choose_from else "beforehand"
    rows = [(fold, manifest["epoch"], how, manifest["sha256"][:16]) for fold, manifest in manifests.items()]
    return pd.DataFrame(rows, columns=["fold", "epoch", "chosen", "SHA-256 of the weights"])


def show_videos(cells: CellRun) -> Iterator[Figure]:
    ranked = cells.score().table().sort_values("score", na_position="first")["video"]
    for name in dict.fromkeys(ranked.iloc[[0, -1]]):
        video, lineage = cells._videos[name], cells.lineage(name)
        movie = source if isinstance(source := video.source(), Movie) else None
        yield plot_tracks(
            lineage if movie is None else in_world(lineage, movie), movie, truth=video.truth(), title=name
        )
        yield plot_trees(lineage, title=f"{name}: the largest trees")


# %% [markdown]
# With the competition's two embryos nothing can be resolved by embryo, however many videos they fill. The verdict says so, and gives the
# narrower interval by video for what it is.

# %%
from cellmri.cells.lineage import sketch
from cellmri.cells.metric import score_lineages

whole, lost = sketch("0:20 1:20 2:10", "1:20 2:30"), sketch("0:20 1:20 2:10", "2:30")
truth = dict.fromkeys("abcdefgh", whole)
old, new = score_lineages(dict.fromkeys(truth, lost), truth), score_lineages(truth, truth)
old, new = (replace(score, counts=score.counts.assign(embryo=list("xxxxyyyy"))) for score in (old, new))
sealed = Grade("sealed", "embryo")
verdict = paired_verdict(old, new, "embryo", (sealed, sealed), ("old", "new"))
assert verdict.outcome == "unresolved" and "by video" in verdict.notes[0]
verdict

# %% [markdown]
# ## Replaying the graph stages
#
# Would a higher threshold have helped, or pruning last? Nothing about such a question needs the networks again. A replay takes each
# fold's verified captures and fitted costs, runs the graph stages with other settings, and scores the lineage after every stage. The run
# itself is not changed.
#
# Each replay is one more look at the held-out truth. Whoever keeps the best of many has selected on it, so the looks are counted.

# %%
#| exporti


_REPLAYABLE = ("linker", "refine", "link.", "ilp.", "repair.", "infer.threshold")


# %%
#| export
@dataclass(frozen=True, repr=False)
class Replay:
    """The out-of-fold score after each of the `stages`, the final `lineages`, and the `verdict` against the run itself."""

    stages: dict[str, Score]
    lineages: dict[str, Lineage]
    verdict: Verdict

    @property
    def score(self) -> Score:
        return list(self.stages.values())[-1]

    def __repr__(self) -> str:
        return f"{stage_table(self.stages).to_string(index=False, float_format='%.4f', na_rep='-')}\n\n{self.verdict}"


# %%
#| exporti
def check_replayable(stored: CellRecipe, wanted: CellRecipe) -> None:
    before = flatten(stored)
    if fixed := [
        key for key, value in flatten(wanted).items() if value != before[key] and not key.startswith(_REPLAYABLE)
    ]:
        raise InputError(
            f"A replay cannot change {first_few(fixed)}, which shaped what the run stored. Make a new run for that. "
            "A replay can change linker, refine, link.*, ilp.*, repair.* and infer.threshold."
        )


# %%
#| export
def replay(cells: CellRun, overrides: Sequence[str] = ()) -> Replay:
    """Run the graph stages of a finished run again, with overrides such as `anchor.infer.threshold=0.9`."""
    own, recipe = cells.score(), cell_recipe(cells.run.recipe, cells.run.path / "settings.ini", overrides)
    check_replayable(cells.recipe, recipe)
    trackings: dict[str, Tracking] = {}
    for fold in cells.folds:
        tracker, evidence = replace(cells.tracker(fold), recipe=recipe), evidence_of(cells, fold)
        tracked = dict(zip(evidence, map_tasks(tracker._tracking, evidence.values(), "Replaying"), strict=True))
        trackings |= {video.name: tracked[video.source_name] for video in videos_of(cells, fold, held_out=True)}
    stages = {
        name: score_cases(cells, {video: tracking.stages[number][1] for video, tracking in trackings.items()})
        for number, name in enumerate(stage_names(next(iter(trackings.values()))))
    }
    tried = cells.run.hash if recipe == cells.recipe else fingerprint([cells.run.hash, flatten(recipe)])
    last, grade = list(stages.values())[-1], cells.origin.grade
    verdict = paired_verdict(
        own, last, cells.unit, (grade, grade), (cells.run.path.name, "replay"), looks_at(cells, tried)
    )
    lineages = {video: for_viewers(cells, video, tracking.lineage) for video, tracking in trackings.items()}
    return Replay(stages, lineages, verdict)


# %% [markdown]
# Settings that came before the capture are refused, since changing them would change nothing.

# %%
import pytest

check_replayable(cell_recipe(), cell_recipe(overrides=["events.link.max_gap=1", "events.infer.threshold=0.8"]))
with pytest.raises(InputError, match=r"cannot change infer\.detection_views"):
    check_replayable(cell_recipe(), cell_recipe(overrides=["events.infer.detection_views=4"]))
