# %% [markdown]
# # From one run to the next
#
# The fold models of a run are there to choose policies; the all-data model is there to predict. `cells policy` connects the two. It tries the
# policies on the run's out-of-fold lineages, and writes a new run: the same trackers, followed by whatever was promoted. The old run is not
# touched.
#
# | New in the run folder | What it holds |
# |---|---|
# | `policies.json` | Every policy, enabled or not |
# | `gates.csv`, `verdicts.json` | Each gate's figure and reason, for each policy |
# | `edits.csv` | The held-out edits of each policy, with their features and score deltas |
# | `oof/`, `fold_K/predicted/` | The out-of-fold lineages after the promoted policies |

# %%
#| default_exp cells.results.policy_runs

# %%
#| exporti
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from cellmri.base.files import atomic, read_record, write_record
from cellmri.base.runs import Run
from cellmri.base.tables import write_table
from cellmri.base.workers import map_tasks
from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.errors.taxonomy import TrackingErrors, classify_errors
from cellmri.cells.formats import write_lineages
from cellmri.cells.movies import Movie
from cellmri.cells.nets.outputs import NetworkOutput
from cellmri.cells.oof.predicting import evidence_of
from cellmri.cells.policies import write_policies
from cellmri.cells.recipes import Tracking
from cellmri.cells.repair.edits import Center
from cellmri.cells.runs import CellRun
from cellmri.cells.trials import PolicyEvaluation, try_policies
from cellmri.evidence.provenance import Provenance, from_json, to_json, write_origin

# %% [markdown]
# ## A run's held-out videos
#
# A policy sees each video as its fold's tracker left it: the lineage, the links that were on offer, and the Center model's opinion if there is one. Each
# video carries the provenance of that tracker, so the policy's grade can take it into account.


# %%
#| exporti
def centers_of(cells: CellRun) -> dict[str, Center]:
    """For each video, the held-out Center model's support; empty if the run has no such model."""
    centers: dict[str, Center] = {}
    for fold in cells.folds if cells.recipe.train.epochs and cells.recipe.network.center_widths else []:
        evidence = evidence_of(cells, fold)
        for video in cells.held_out(fold):
            if isinstance(output := evidence[video.source_name], NetworkOutput):
                centers[video.name] = output.center_support
    return centers


def retrack(cells: CellRun, video: str) -> Tracking:
    """Track a video afresh from its movie or detections, as `cells track` would, with the tracker that held it out."""
    tracker, source = cells.tracker(cells.fold_of(video)), cells.videos[video].source()
    return tracker.solve(tracker.evidence(source) if isinstance(source, Movie) else source)


# %%
#| exporti
def held_out_videos(cells: CellRun) -> list[HeldOutVideo]:
    """Each video of a finished run, with its out-of-fold lineage, candidates, truth and provenance."""
    cells.require_finished()
    made_by: dict[str, list[Provenance]] = {}
    for provenance, groups in cells.origin.parts:
        for name in groups["video"]:
            made_by.setdefault(name, []).append(provenance)
    centers = centers_of(cells)

    def load(case: dict[str, str]) -> HeldOutVideo:
        name = case["video"]
        video = HeldOutVideo(case, cells.lineage(name), cells.truths[name], cells.lineage(name, "candidates"))
        last, *earlier = made_by.get(name, [video.provenance])
        return replace(video, provenance=replace(last, parents=(*last.parents, *earlier)), center=centers.get(name))

    return map_tasks(load, cells.split.drop(columns="fold").to_dict("records"), "Reading the run")


def errors_of(cells: CellRun) -> TrackingErrors:
    """The errors in a run's out-of-fold lineages, scored as the run was."""
    embryos, scored = dict(zip(cells.split["video"], cells.split["embryo"], strict=True)), cells.recipe.score
    pred, dense = {name: cells.lineage(name) for name in embryos}, cells.dense
    return classify_errors(
        pred, cells.truths, embryos=embryos, reach_um=scored.reach_um, rules=scored.rules, dense=dense
    )


# %% [markdown]
# ## The new run
#
# Only the last promoted policy's origin is needed, since it includes all before it. The choice of what to promote has seen every video,
# and the final model's provenance says so.


# %%
#| exporti
def _replay(cells: CellRun, video: HeldOutVideo) -> HeldOutVideo:
    again = retrack(cells, video.name)
    return replace(video, lineage=again.lineage, candidates=again.candidates, center=again.center)


def _inherit(parent: Path, run: Run) -> None:
    """Copy the parent's models, their outputs and its folds."""
    for folder in (
        path for path in parent.iterdir() if path.is_dir() and path.name not in ("oof", "seeds") and path.name[0] != "."
    ):
        with atomic(run.path / folder.name) as draft:
            shutil.copytree(folder, draft, ignore=shutil.ignore_patterns("*.ipynb", ".*.lock"))
    with atomic(run.path / "folds.csv") as draft:
        shutil.copyfile(parent / "folds.csv", draft)


def _transfer(promoted: Sequence[PolicyEvaluation], cells: CellRun) -> None:
    for video, lineage in promoted[-1].lineages.items() if promoted else ():
        write_lineages(lineage, cells.run.step(cells.fold_of(video)).folder / "predicted" / f"{video}.geff")
    cells.gather()
    if promoted:
        write_origin(promoted[-1].origin, cells.run.path / "oof")
    if (path := cells.run.step(None).folder / "tracker.json").exists():
        record = read_record(path, "tracker")
        provenance = from_json(record["provenance"])
        for evaluation in promoted:
            provenance = replace(evaluation.provenance, parents=(provenance,))
        write_record(path, "tracker", record | {"provenance": to_json(provenance)}, record["version"])


def _by_policy(evaluations: Sequence[PolicyEvaluation], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    named = pd.concat(tables, keys=[evaluation.policy.kind for evaluation in evaluations], names=["policy", "row"])
    return named.reset_index().drop(columns="row")


def fill_policy_run(run: Run, parent: CellRun) -> list[PolicyEvaluation]:
    """Try the policies of a claimed run's recipe on its parent, and store the outcome."""
    run.require_open()
    _inherit(parent.run.path, run)
    cells = CellRun(run.path)
    evaluations = try_policies(
        held_out_videos(parent),
        cells.recipe.policy,
        group_by=run.identity["roles"],
        reach_um=cells.recipe.score.reach_um,
        rules=cells.recipe.score.rules,
        dense=cells.dense,
        replay=partial(_replay, cells),
        dataset=Path(run.data).name,
        seed=cells.recipe.fold_seed,
    )
    _transfer([evaluation for evaluation in evaluations if evaluation.policy.enabled], cells)
    write_policies([evaluation.policy for evaluation in evaluations], run.path / "policies.json")
    write_table(
        _by_policy(evaluations, [evaluation.promotion.table() for evaluation in evaluations]), run.path / "gates.csv"
    )
    write_table(_by_policy(evaluations, [evaluation.edits for evaluation in evaluations]), run.path / "edits.csv")
    write_record(run.path / "verdicts.json", "verdicts", {"policies": [repr(evaluation) for evaluation in evaluations]})
    return evaluations


# %% [markdown]
# A policy works on the errors that a run has left. These are those of a small run on the [real worm](../25_examples.ipynb); for policies at work, see the
# guide [Promote an edit policy](../../guides/promote_a_policy.ipynb).

# %%
from tempfile import TemporaryDirectory

from cellmri.app.cells_oof import cells_oof
from cellmri.cells.errors.views import plot_errors
from cellmri.cells.examples import example

scratch, worm = TemporaryDirectory(), example()
changes = ["events.parts.count=2", "events.score.reach_um=2.5"]
cells = cells_oof((worm.centroids, worm.truth), Path(scratch.name, "run"), overrides=changes, dense=True, workers=0)
for fold in cells.folds:
    cells.fit(fold)
errors = errors_of(cells)
assert len(errors.missed_edges) == errors.score.counts["edge_fn"].sum() > 0
plot_errors(errors)
