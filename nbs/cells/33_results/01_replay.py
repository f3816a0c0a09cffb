# %% [markdown]
# # Replaying the graph stages
#
# Would a higher threshold have helped, or pruning last? Nothing about such a question needs the networks again. A replay takes each
# fold's verified network outputs and fitted costs, runs the graph stages with other settings, and scores the lineage after every stage. The run
# itself is not changed.
#
# Each replay is one more look at the held-out truth. Whoever keeps the best of many has selected on it, so the looks are counted.

# %%
#| default_exp cells.results.replay

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import fingerprint, writing
from cellmri.base.settings import flatten, load_settings
from cellmri.base.workers import map_tasks
from cellmri.cells.formats import output_format, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.metric import Score
from cellmri.cells.oof.predicting import evidence_of, for_viewers, stage_names
from cellmri.cells.recipes import UNSTATED, CellRecipe, Tracking
from cellmri.cells.results.reports import judge_scores, looks_at, stage_table
from cellmri.cells.runs import CellRun
from cellmri.evidence.verdict import Verdict

_REPLAYABLE = ("linker", "refine", "link.", "ilp.", "repair.", "infer.threshold")


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Replay:
    """The out-of-fold score after each of the `stages`, the final `lineages`, and the `verdict` against the run itself."""

    stages: dict[str, Score]
    lineages: dict[str, Lineage]
    verdict: Verdict

    @property
    def score(self) -> Score:
        return list(self.stages.values())[-1]

    def to_frame(self) -> pd.DataFrame:
        return stage_table(self.stages)

    def __repr__(self) -> str:
        return f"{self.to_frame().to_string(index=False, float_format='%.4f', na_rep='-')}\n\n{self.verdict}"


# %% [markdown]
# Settings that came before the networks' output was stored are refused, since changing them would change nothing.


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


def _tracked(cells: CellRun, recipe: CellRecipe) -> dict[str, Tracking]:
    trackings: dict[str, Tracking] = {}
    for fold in cells.folds:
        tracker, evidence = replace(cells.tracker(fold), recipe=recipe), evidence_of(cells, fold)
        tracked = dict(zip(evidence, map_tasks(tracker.solve, evidence.values(), "Replaying"), strict=True))
        trackings |= {video.name: tracked[video.source_name] for video in cells.held_out(fold)}
    return trackings


# %%
#| exporti
def replay(
    run: CellRun | str | Path, overrides: Sequence[str] = (), out: str | Path | None = None, *, overwrite: bool = False
) -> Replay:
    """Run the graph stages of a run again, with overrides such as `anchor.infer.threshold=0.9`. `out` gets the lineages."""
    cells = run if isinstance(run, CellRun) else CellRun(run)
    own, recipe = (
        cells.score(),
        load_settings(UNSTATED, "cells", cells.run.recipe, cells.run.path / "settings.ini", overrides),
    )
    check_replayable(cells.recipe, recipe)
    with writing(out, inputs=[cells.run.path, cells.run.data], overwrite=overwrite):
        if out:
            output_format(Path(out), len(cells.split), None)
        trackings = _tracked(cells, recipe)
        lineages = {name: for_viewers(cells.videos[name], tracking.lineage) for name, tracking in trackings.items()}
        if out:
            write_lineages(lineages, out)
    stages = {
        name: cells.score_of({video: tracking.stages[number][1] for video, tracking in trackings.items()})
        for number, name in enumerate(stage_names(next(iter(trackings.values()))))
    }
    tried = cells.run.hash if recipe == cells.recipe else fingerprint([cells.run.hash, flatten(recipe)])
    scores = {f"{cells.run.path.name} as stored": own, "replay": list(stages.values())[-1]}
    return Replay(stages, lineages, judge_scores(cells, scores, notes=[looks_at(cells, tried)]))


# %% [markdown]
# Would smoothing the tracks have helped on the [real worm](../25_examples.ipynb)? Two stretches of one movie cannot settle that, and the verdict says so.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.app.cells_oof import cells_oof
from cellmri.cells.examples import example

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
worm, changes = example(), ["events.parts.count=2", "events.score.reach_um=2.5"]
cells = cells_oof((worm.centroids, worm.truth), Path(scratch.name, "run"), overrides=changes, dense=True, workers=0)
for fold in cells.folds:
    cells.fit(fold)
cells.gather()
replayed = replay(cells, ["events.repair.steps=smooth"])
assert replayed.stages["1 events"].objective == cells.score().objective and replayed.verdict.outcome == "unresolved"
replayed
