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
# | `edits.csv` | The held-out edits of each policy, with their features and prices |
# | `oof/`, `fold_K/predicted/` | The out-of-fold lineages after the promoted policies |

# %%
#| default_exp cells.policy_runs

# %%
#| exporti
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from pathlib import Path

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from cellmri.base.errors import InputError, first_few
from cellmri.base.figures import figure
from cellmri.base.files import atomic, read_record, sha256, write_record
from cellmri.base.runs import Run
from cellmri.base.tables import write_table
from cellmri.base.workers import map_tasks
from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.errors.taxonomy import Anatomy, dissect
from cellmri.cells.formats import write_lineages
from cellmri.cells.metric import Score, score_difference
from cellmri.cells.policies import write_policies
from cellmri.cells.promotion import score_change
from cellmri.cells.recipes import Tracking
from cellmri.cells.runs import CellRun, centers_of, gather_folds
from cellmri.cells.trials import PolicyEvaluation, try_policies
from cellmri.evidence.provenance import from_json, to_json, write_origin

# %% [markdown]
# ## A run's held-out videos
#
# The data folder may have changed since the run was made. Prices against other truth would be wrong without any sign, so that is checked first.


# %%
#| exporti
def fold_of(cells: CellRun, video: str) -> int:
    return int(cells.split.set_index("video")["fold"][video])


def check_finished(cells: CellRun) -> None:
    if not cells.run.finished:
        raise InputError(f"{cells.run.path} is not finished. Run the command that made it again.")
    known, videos = cells.run.identity["truth"], cells._videos
    if changed := [name for name in known if name not in videos or sha256(videos[name].truth_path) != known[name]]:
        raise InputError(
            f"The truth for {first_few(changed)} in {cells.run.data} is not what {cells.run.path} was made with. "
            "Restore it, or run `cells oof` again."
        )


def retrack(cells: CellRun, video: str) -> Tracking:
    """Track a video afresh from its movie or detections, as `cells track` would, with the tracker that held it out."""
    return cells.tracker(fold_of(cells, video))._tracking(cells._videos[video].source())


# %%
#| export
def held_out_videos(cells: CellRun) -> list[HeldOutVideo]:
    """Each video of a finished run, with its out-of-fold lineage, candidates, truth and provenance."""
    check_finished(cells)
    made_by = {video: provenance for provenance, groups in cells.origin.parts for video in groups["video"]}
    centers = centers_of(cells)

    def load(case: dict[str, str]) -> HeldOutVideo:
        name = case["video"]
        video = HeldOutVideo(case, cells.lineage(name), cells._truths[name], cells._stored("candidates", name))
        return replace(video, provenance=made_by.get(name, video.provenance), center=centers.get(name))

    return map_tasks(load, cells.split.drop(columns="fold").to_dict("records"), "Reading the run")


def anatomy_of(cells: CellRun) -> Anatomy:
    """The errors in a run's out-of-fold lineages, scored as the run was."""
    embryos, scored = dict(zip(cells.split["video"], cells.split["embryo"], strict=True)), cells.recipe.score
    pred, dense = {name: cells.lineage(name) for name in embryos}, cells.run.identity["dense"]
    return dissect(pred, cells._truths, embryos=embryos, reach_um=scored.reach_um, rules=scored.rules, dense=dense)


# %% [markdown]
# ## The new run
#
# Only the last promoted policy's origin is needed, since it descends from all before it. The choice of what to promote has seen every video,
# and the final model's provenance says so.


# %%
#| exporti
def _replay(cells: CellRun, video: HeldOutVideo) -> HeldOutVideo:
    again = retrack(cells, video.name)
    return replace(video, lineage=again.lineage, candidates=again.candidates, center=again.center)


def _inherit(parent: Path, run: Run) -> None:
    """Copy the parent's models, captures and folds."""
    for folder in (path for path in parent.iterdir() if path.is_dir() and path.name != "oof" and path.name[0] != "."):
        with atomic(run.path / folder.name) as draft:
            shutil.copytree(folder, draft, ignore=shutil.ignore_patterns("*.ipynb", ".*.lock"))
    with atomic(run.path / "folds.csv") as draft:
        shutil.copyfile(parent / "folds.csv", draft)


def _transfer(promoted: Sequence[PolicyEvaluation], cells: CellRun) -> None:
    for video, lineage in promoted[-1].lineages.items() if promoted else ():
        write_lineages(lineage, cells._folder(fold_of(cells, video)) / "predicted" / f"{video}.geff")
    gather_folds(cells)
    if promoted:
        write_origin(promoted[-1].origin, cells.run.path / "oof")
    if (path := cells._folder(None) / "tracker.json").exists():
        record = read_record(path, "tracker")
        provenance = from_json(record["provenance"])
        for trial in promoted:
            provenance = replace(trial.provenance, parents=(provenance,))
        write_record(path, "tracker", record | {"provenance": to_json(provenance)}, record["version"])


def _by_policy(trials: Sequence[PolicyEvaluation], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    named = pd.concat(tables, keys=[trial.policy.kind for trial in trials], names=["policy", "row"])
    return named.reset_index().drop(columns="row")


def fill_policy_run(run: Run, parent: CellRun) -> list[PolicyEvaluation]:
    """Try the policies of a claimed run's recipe on its parent, and store the outcome."""
    if run.finished:
        raise InputError(f"{run.path} is finished, and a finished run never changes. Choose another --out.")
    _inherit(parent.run.path, run)
    cells = CellRun(run.path)
    trials = try_policies(
        held_out_videos(parent),
        cells.recipe.policy,
        group_by=run.identity["roles"],
        reach_um=cells.recipe.score.reach_um,
        rules=cells.recipe.score.rules,
        dense=run.identity["dense"],
        replay=partial(_replay, cells),
        dataset=Path(run.data).name,
        seed=cells.recipe.fold_seed,
    )
    _transfer([trial for trial in trials if trial.policy.enabled], cells)
    write_policies([trial.policy for trial in trials], run.path / "policies.json")
    write_table(_by_policy(trials, [trial.promotion.table() for trial in trials]), run.path / "gates.csv")
    write_table(_by_policy(trials, [trial.edits for trial in trials]), run.path / "edits.csv")
    write_record(run.path / "verdicts.json", "verdicts", {"policies": [repr(trial) for trial in trials]})
    return trials


# %% [markdown]
# A run that is not finished is refused. For a whole example, see the guide "Promote an edit policy".

# %%
from tempfile import TemporaryDirectory

import pytest

from cellmri.base.runs import claim_run

with TemporaryDirectory() as folder, claim_run(folder, "cells", "events", "[events]\n", "data", {}) as run:
    (run.path / "folds.csv").write_text("embryo,video,fold\n")
    with pytest.raises(InputError, match="is not finished"):
        held_out_videos(CellRun(folder))

# %% [markdown]
# ## Showing a trial
#
# A pooled gain can hide much, so the picture of a trial is each video's own gain, coloured by embryo, against the pooled interval.


# %%
#| export
def plot_gains(before: Score, after: Score) -> Figure:
    """Each video's change of score, and the pooled change with its paired 95% interval."""
    change, pooled = score_change(before, after), score_difference(before, after)
    gains = change.cases.assign(gain=change.cases["video"].map(change.gain_by("video"))).sort_values("gain")
    embryos = gains["embryo"].nunique()
    with figure(size=(8, 2.8)) as (drawn, axes):
        axes.axhspan(pooled.low, pooled.high, color="0.9", zorder=0, label="95% interval")
        axes.axhline(pooled.delta, color="0.4", linestyle="--", label="pooled")
        axes.axhline(0, color="black", linewidth=0.8)
        hue = "embryo" if embryos < min(len(gains), 9) else None
        sns.scatterplot(gains, x="video", y="gain", hue=hue, s=45, ax=axes, zorder=3)
        axes.set(
            ylabel="change of score",
            **({} if len(gains) <= 20 else {"xticks": [], "xlabel": "videos, in order of gain"}),
        )
        axes.tick_params(axis="x", labelrotation=90 * (len(gains) > 8))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return drawn


# %% [markdown]
# ## The parts of a report
#
# A report is a list of things that a notebook can display. Names of videos are the user's text, so all text is escaped.


# %%
#| exporti
class Html(str):
    def _repr_html_(self) -> str:
        return str(self)


def tagged(tag: str, text: object) -> Html:
    return Html(f"<{tag}>{escape(str(text))}</{tag}>")


def html_table(table: pd.DataFrame, index: bool = False) -> Html:
    def number(value: float) -> str:
        return f"{value:,.0f}" if value % 1 == 0 else f"{value:.4f}" if abs(value) >= 1e-3 else f"{value:.1e}"

    plain = table.rename(columns=lambda name: str(name).replace("_", " "))
    classes = "reasons" if table.columns[-1] in ("reason", "displaces") else None
    return Html(
        plain.to_html(index=index, index_names=False, border=0, na_rep="–", float_format=number, classes=classes)
    )


def trial_report(trial: PolicyEvaluation) -> Iterator[object]:
    name = {"replacement": "Edge replacement", "recovery": "Division recovery"}.get(
        trial.policy.kind, trial.policy.kind
    )
    yield tagged("h2", f"{name}: {'promoted' if trial.policy.enabled else 'saved as disabled'}")
    yield from (tagged("p", note) for note in trial.notes)
    yield trial.promotion
    if len(trial.edits):
        yield plot_gains(trial.before, trial.after)
        yield tagged("pre", f"Before\n{trial.before}\n\nAfter {len(trial.edits):,} edits\n{trial.after}")
        yield tagged("h3", "The edits together, and one by one")
        yield html_table(trial.interaction.rename(columns=lambda name: name.removeprefix("delta_")), index=True)
        yield tagged("h3", "How often it fires")
        yield html_table(trial.firing, index=True)
    yield tagged("h3", "Roles and thresholds in each round")
    yield html_table(trial.rounds, index=True)


# %%
counts = {"edge_fp": 40, "division_tp": 1, "division_fp": 1, "division_fn": 2, "nodes": 1000, "estimated_nodes": 1000}
videos = pd.DataFrame({"video": [f"{embryo}_{field}" for embryo in "ab" for field in range(4)], **counts})
mended = pd.Series([9, 14, 11, 20, 3, -2, 6, 5])
drawn = plot_gains(
    Score(videos.assign(edge_tp=900, edge_fn=60)), Score(videos.assign(edge_tp=900 + mended, edge_fn=60 - mended))
)
assert drawn.axes[0].get_xticklabels()[0].get_text() == "b_1" and "&lt;b&gt;" in tagged("p", "<b>")
drawn
