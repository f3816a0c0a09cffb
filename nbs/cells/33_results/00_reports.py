# %% [markdown]
# # Reporting on a run
#
# A report opens on its answer: did the labels help? Then come the counts behind it, and pictures of the worst and the best video, so that the
# pictures cannot flatter. The run notebooks only arrange the parts that are made here.

# %%
#| default_exp cells.results.reports

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from html import escape

import pandas as pd
from matplotlib.figure import Figure
from pandas.io.formats.style import Styler

from cellmri.base.errors import first_few
from cellmri.base.figures import figure
from cellmri.cells.lineage import Floats
from cellmri.cells.metric import COUNTS, Score, objective_sums, pooled_score, score_difference, summary_table
from cellmri.cells.movies import in_world
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.plots import plot_tracks, plot_trees
from cellmri.cells.promotion import score_change
from cellmri.cells.runs import CellRun
from cellmri.cells.simulate import is_simulated
from cellmri.cells.trials import PolicyEvaluation
from cellmri.evidence.comparison import Arm, judge_arms
from cellmri.evidence.ledger import Panel, count_looks, looks_note
from cellmri.evidence.provenance import Grade
from cellmri.evidence.verdict import FEWEST_GROUPS, Statistic, Verdict

# %% [markdown]
# ## Verdicts within a run
#
# A [verdict](../../evidence/11_comparison.ipynb) needs each side's score as a function of how often each video counts. It resamples the run's own unit, and its
# interval also covers the luck of the folds' networks. With the competition's two embryos nothing can be resolved by embryo, however many videos they fill.
# The verdict then says so, and gives the narrower interval by video for what it is.


# %%
#| exporti
def statistics(scores: Sequence[Score], videos: Sequence[str]) -> list[Statistic]:
    """Each pooled score, from weights on the videos in this order."""

    def statistic(score: Score, sums: Floats) -> Statistic:
        ordered = sums[pd.Index(score.counts["video"]).get_indexer(videos)]
        return lambda weights: pooled_score(weights @ ordered)

    return list(map(statistic, scores, objective_sums(*scores)))


def judge_scores(
    cells: CellRun, scores: Mapping[str, Score], untrained: bool = False, notes: Sequence[str] = ()
) -> Verdict:
    """The second of two named scores of a run's videos against the first, which may be of the `untrained` tracker."""
    split, (first, second) = cells.split, scores.values()
    a, b = (
        Arm(name, cells.origin.grade, [statistic], folds=split["fold"], trained=cells.recipe.train.epochs > 0)
        for name, statistic in zip(scores, statistics([first, second], split["video"]), strict=True)
    )
    a = Arm(a.name, Grade("sealed", cells.unit), a.scores, trained=False) if untrained else a
    if split[cells.unit].nunique() < min(FEWEST_GROUPS, len(split)):
        notes = [f"Within these embryos only: {score_difference(first, second, 'video')}", *notes]
    metric = "dense score" if first.is_dense and second.is_dense else "score"
    return judge_arms(a, b, split[cells.unit], metric=metric, notes=notes)


def against_unfitted(cells: CellRun) -> Verdict:
    return judge_scores(cells, {"unfitted": cells.score(unfitted=True), "fitted": cells.score()}, untrained=True)


# %% [markdown]
# Every score that is shown is one more look at the same truth, and a best of many looks flatters itself. So the ledger counts them, and the
# headline quotes the count.


# %%
#| exporti
def panel_of(cells: CellRun) -> Panel:
    truths = list(dict.fromkeys(cells.run.identity["truth"].values()))
    return Panel(f"lineages of {first_few(cells.split['embryo'].unique(), 3)}", truths)


def looks_at(cells: CellRun, *others: str) -> str:
    """Count this run, and some other predictions by their hashes, as looks at its truth."""
    panel = panel_of(cells)
    return looks_note(count_looks(panel.name, panel.keys, [cells.run.hash, *others]))


def headline(cells: CellRun) -> str:
    return f"{cells}\n{cells.score()}\nGrade: {cells.origin.grade}\n{looks_at(cells)}"


# %% [markdown]
# ## Tables and pictures
#
# Each score stands beside the untrained tracker's, and beside its counts, since a Jaccard of three divisions is not one of three hundred. The number of
# nodes is always there, because sparse truth cannot see false ones.


# %%
#| exporti
def has_simulated(cells: CellRun) -> bool:
    return any(is_simulated(video.source_path) for video in cells.videos.values())


def score_table(cells: CellRun, by: str) -> Styler:
    score, unfitted = cells.score(), cells.score(unfitted=True).table(by)
    table, lead = score.table(by), "dense_score" if score.is_dense else "score"
    shown = table[[by, lead]].assign(unfitted=unfitted[lead])
    shown = shown.join(summary_table(score, by).drop(columns=[by, "score", *COUNTS], errors="ignore"))
    for what, columns in (("edge", COUNTS[:3]), ("division", COUNTS[3:])):
        shown[f"{what} TP/FP/FN"] = table[columns].astype(str).agg("/".join, axis=1)
    return shown_table(shown)


def stage_table(stages: Mapping[str, Score]) -> pd.DataFrame:
    def row(score: Score) -> dict[str, float]:
        if score.is_dense:
            return {"dense score": score.objective, **score.dense.iloc[:3]}
        return {"score": score.total, "edge Jaccard": score.edge_jaccard, "division Jaccard": score.division_jaccard}

    table = pd.DataFrame(
        {"stage": name, **row(one), "nodes": one.counts["nodes"].sum()} for name, one in stages.items()
    )
    table.insert(2, "change", table.iloc[:, 1].diff())
    return table


def shown_table(table: pd.DataFrame) -> Styler:
    return (
        table.rename(columns=lambda name: name.replace("_", " "))
        .style.format(precision=4, na_rep="–", thousands=",", escape="html")
        .hide()
    )


def model_table(cells: CellRun) -> pd.DataFrame:
    """Which networks predicted each fold; no rows if there are none."""
    manifests = {
        fold: read_manifest(checkpoint) for fold in cells.folds for checkpoint in cells.tracker(fold).checkpoints
    }
    how = "on an inner split" if cells.recipe.train.choose_from else "beforehand"
    rows = [(fold, manifest["epoch"], how, manifest["sha256"][:16]) for fold, manifest in manifests.items()]
    return pd.DataFrame(rows, columns=["fold", "epoch", "chosen", "SHA-256 of the weights"])


def show_videos(cells: CellRun) -> Iterator[Figure]:
    ranked = (
        (score := cells.score())
        .table()
        .sort_values("dense_score" if score.is_dense else "score", na_position="first")["video"]
    )
    for name in dict.fromkeys(ranked.iloc[[0, -1]]):
        video, lineage = cells.videos[name], cells.lineage(name)
        movie = video.frames_of() if video.is_movie else None
        yield plot_tracks(
            lineage if movie is None else in_world(lineage, movie), movie, truth=video.truth(), title=name
        )
        yield plot_trees(lineage, title=f"{name}: the largest trees")


# %% [markdown]
# ## A policy's gains
#
# A pooled gain can hide much, so the picture of a policy is each video's own gain, coloured by embryo, against the pooled interval.


# %%
#| exporti
def plot_gains(before: Score, after: Score) -> Figure:
    """Each video's change of score, and the pooled change with its paired 95% interval."""
    import seaborn as sns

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
# ## A policy's report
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


def policy_report(evaluation: PolicyEvaluation) -> Iterator[object]:
    name = {"replacement": "Edge replacement", "recovery": "Division recovery"}.get(
        evaluation.policy.kind, evaluation.policy.kind
    )
    yield tagged("h2", f"{name}: {'promoted' if evaluation.policy.enabled else 'saved as disabled'}")
    yield from (tagged("p", note) for note in evaluation.notes)
    yield evaluation.promotion
    if len(evaluation.edits):
        yield plot_gains(evaluation.before, evaluation.after)
        yield tagged("pre", f"Before\n{evaluation.before}\n\nAfter {len(evaluation.edits):,} edits\n{evaluation.after}")
        yield tagged("h3", "The edits together, and one by one")
        yield html_table(evaluation.interaction.rename(columns=lambda name: name.removeprefix("delta_")), index=True)
        yield tagged("h3", "How often it fires")
        yield html_table(evaluation.firing, index=True)
    yield tagged("h3", "Roles and thresholds in each round")
    yield html_table(evaluation.rounds, index=True)


# %%
counts = {"edge_fp": 40, "division_tp": 1, "division_fp": 1, "division_fn": 2, "nodes": 1000, "estimated_nodes": 1000}
videos = pd.DataFrame({"video": [f"{embryo}_{field}" for embryo in "ab" for field in range(4)], **counts})
mended = pd.Series([9, 14, 11, 20, 3, -2, 6, 5])
drawn = plot_gains(
    Score(videos.assign(edge_tp=900, edge_fn=60)), Score(videos.assign(edge_tp=900 + mended, edge_fn=60 - mended))
)
assert drawn.axes[0].get_xticklabels()[0].get_text() == "b_1" and "&lt;b&gt;" in tagged("p", "<b>")
drawn
