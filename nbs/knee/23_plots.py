# %% [markdown]
# # Pictures for the report
#
# An AUC says how well studies are ordered. Three pictures say what it cannot: where on the curve the errors lie, whether the
# probabilities mean what they say, and whether the model looked at the right anatomy.

# %%
#| default_exp knee.plots

# %%
#| exporti
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import beta
from sklearn.metrics import roc_curve

from cellmri.base.figures import figure
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference, scores_for
from cellmri.knee.cohorts import Cohort
from cellmri.knee.fitting import Fit
from cellmri.knee.model.network import Predictor
from cellmri.knee.preprocess.views import Views, ViewSettings
from cellmri.knee.runs import KneeRun

# %% [markdown]
# ## Curves, one panel a finding
#
# Each reference is a line of its own. A soft label counts as that share of a positive. For calibration, studies are sorted into equal
# bins by their probability, and each bin's rate of positives has a 95% Jeffreys interval.


# %%
#| exporti
@contextmanager
def _panels(findings: Sequence[str], x: str, y: str) -> Iterator[tuple[Figure, dict[str, Any]]]:
    columns = min(len(findings), 6)
    rows = math.ceil(len(findings) / columns)
    size = (max(4, 1.75 * columns + 0.5), 1.85 * rows + 0.9 + (columns < 3))
    with figure(rows, columns, size, sharex=True, sharey=True, squeeze=False) as (drawn, grid):
        for panel in grid.flat[len(findings) :]:
            panel.set_visible(False)
        for panel, finding in zip(grid.flat, findings, strict=False):
            panel.plot([0, 1], [0, 1], color="0.85", linewidth=1)
            panel.set(title=finding, aspect="equal", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        yield drawn, dict(zip(findings, grid.flat, strict=False))
        drawn.supxlabel(x, fontsize="medium")
        drawn.supylabel(y, fontsize="medium")
        lines = {
            name: line for panel in grid.flat for line, name in zip(*panel.get_legend_handles_labels(), strict=True)
        }
        drawn.legend(lines.values(), lines, loc="outside upper center", ncols=2)


def _pairs(
    predictions: Predictions, references: Sequence[Reference]
) -> Iterator[tuple[str, pd.DataFrame, dict[str, str]]]:
    """For each reference and finding: the labelled studies in order of score, and the style of their line."""
    for number, reference in enumerate(references):
        scores = scores_for(predictions, reference)
        style = {"color": f"C{number}", "label": f"{reference.kind or reference.name} (n = {len(scores):,})"}
        for finding in reference.labels:
            pairs = pd.DataFrame({"score": scores[finding], "label": reference.labels[finding]})
            yield finding, pairs.dropna().sort_values("score"), style


# %%
#| export
def plot_roc(predictions: Predictions, references: Sequence[Reference]) -> Figure:
    """The ROC curve of each finding that has both classes."""
    with _panels(list(predictions.values), "false positive rate", "true positive rate") as (drawn, panels):
        for finding, pairs, style in _pairs(predictions, references):
            if 0 < pairs["label"].sum() < len(pairs):
                weights = np.concatenate([pairs["label"], 1 - pairs["label"]])
                curve = roc_curve(np.repeat([1, 0], len(pairs)), np.tile(pairs["score"], 2), sample_weight=weights)
                panels[finding].plot(*curve[:2], **style)
    return drawn


def plot_calibration(predictions: Predictions, references: Sequence[Reference]) -> Figure:
    """The rate of positives against the predicted probability, in up to eight bins of at least eight studies."""
    with _panels(list(predictions.values), "predicted probability", "share that is positive") as (drawn, panels):
        for finding, pairs, style in _pairs(predictions, references):
            bins = pairs.groupby(np.arange(len(pairs)) * np.clip(len(pairs) // 8, 1, 8) // max(len(pairs), 1))
            positives, counts, means = bins["label"].sum(), bins.size(), bins.mean()
            low, high = beta.interval(0.95, positives + 0.5, counts - positives + 0.5)
            panels[finding].vlines(means["score"], low, high, color=style["color"], alpha=0.35)
            panels[finding].plot(means["score"], means["label"], marker="o", markersize=3, **style)
    return drawn


def plot_losses(fit: Fit) -> Figure:
    """Each loss term by epoch, and the inner split's loss if there was one."""
    with figure(size=(5.5, 3)) as (drawn, axes):
        for term, losses in fit.history.set_index("epoch").items():
            axes.plot(losses, marker=".", label=f"{term} (training)")
        if fit.inner_history is not None:
            axes.plot(fit.inner_history.set_index("epoch")["inner loss"], marker=".", label="inner split")
        axes.set(xlabel="epoch", ylabel="loss")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend()
    return drawn


# %% [markdown]
# Two **simulated** scorers order the studies equally well. The second is overconfident, which only its calibration shows.

# %%
from scipy.special import expit

rng = np.random.default_rng(0)
logits = rng.normal(0, 1.5, 400)
scores = Predictions(pd.DataFrame({"honest": expit(logits), "overconfident": expit(3 * logits)}))
labels = scores.values.assign(overconfident=scores.values["honest"]).gt(rng.random(400), axis=0)
drawn = plot_calibration(scores, [Reference(labels, name="simulated")])
honest, overconfident = (np.abs(np.subtract(*panel.lines[1].get_data())).mean() for panel in drawn.axes)
assert honest < 0.06 < overconfident
drawn

# %% [markdown]
# ## Where the model looked
#
# A window's share of a finding's attention is the sum over its tokens. We draw the windows with the largest shares, and outline the tokens
# that hold most of it. Attention shows what was *used*, which for a negative study is the healthy structure; it does not outline a lesion.


# %%
#| exporti
def _draw_attention(panels: Sequence[Any], predictor: Predictor, views: Views, finding: str) -> None:
    plan, output = predictor.chain.plan, predictor.chain.read({"": views})
    attention = output.attention[0, plan.findings.index(finding)].float().cpu().numpy()
    window = output.tokens.window[0].cpu().numpy()
    position = output.tokens.position_mm[0].float().cpu().numpy()
    shown = output.tokens.batch  # what the encoder saw, after any lens
    shares, pixels = np.bincount(window, attention), shown.pixels.cpu().numpy()
    for panel, k in zip(panels, np.argsort(-shares), strict=False):
        centre, *edges = shown.frames_mm[0, k].cpu().numpy()
        down, across = ((position[window == k] - centre) @ np.linalg.pinv(edges)).T
        weights = attention[window == k] / attention.max()
        image = pixels[k, 1] if plan.views.channels == "slices" else pixels[k].mean(axis=0)
        panel.imshow(image, cmap="gray", extent=(-0.5, 0.5, 0.5, -0.5))
        panel.scatter(across, down, s=160 * weights * (weights > 0.1), facecolors="none", edgecolors="C1")
        panel.set_xlabel(f"{plan.views.tags[shown.role[0, k]]}, {shares[k]:.0%}", fontsize="small")
        panel.set(xticks=[], yticks=[], frame_on=False, visible=True)


def _examples(scores: pd.DataFrame, labels: pd.DataFrame, count: int) -> Iterator[tuple[str, str]]:
    """Different studies, each the most confident positive of a finding; findings are spread over the list."""
    findings, shown = list(labels.columns[labels.max() >= 0.5]), set[str]()
    for number in range(count if findings else 0):
        finding = findings[number * len(findings) // count]
        positives = scores[finding][(labels[finding] >= 0.5) & ~labels.index.isin(shown)]
        if len(positives):
            shown.add(positives.idxmax())
            yield positives.idxmax(), finding


# %%
#| export
def plot_attention(run: KneeRun, examples: Sequence[tuple[str, str]] | None = None) -> Figure:
    """The most attended slices for pairs of study and finding, each by the model that did not train on it."""
    predictions, reference = run.out_of_fold(), run.cohort.references["truth"]
    examples = examples or list(_examples(scores_for(predictions, reference), reference.labels, 6))
    fold_of, columns = run.split.set_index("study")["fold"], max(len(examples), 1)
    rows = min(2, max((len(run.cohort.views[study].role) for study, _ in examples), default=1))
    with figure(rows, columns, (1.85 * columns + 0.2, 2.1 * rows + 0.4), squeeze=False) as (drawn, panels):
        for panel in panels.flat:
            panel.set_visible(False)
        for column, (study, finding) in zip(panels.T, examples, strict=False):
            _draw_attention(column, run.predictor(fold_of[study]), run.cohort.views[study], finding)
            short = study if len(study) < 16 else f"…{study[-12:]}"
            column[0].set_title(
                f"{finding}, p = {predictions.values.loc[study, finding]:.2f}\n{short}", fontsize="small"
            )
    return drawn


# %% [markdown]
# ## What the model was shown
#
# A model cannot use a slice that sampling skipped, or a role that most studies lack, so the report says how much got through.


# %%
#| export
def coverage(cohort: Cohort, settings: ViewSettings) -> pd.DataFrame:
    """The resolution, the share of slices used, and how many studies have each side and role."""
    studies, used = cohort.studies, cohort.studies["share_used"]
    roles = studies["roles"].str.split(", ").explode().value_counts()
    rows: Mapping[str, str] = {
        "Resolution": f"{settings.mm_per_pixel:.2f} mm a pixel ({settings.crop_mm:g} mm on {settings.pixels} pixels)",
        "Slices used": f"{used.mean():.0%} on average, and at least {used.min():.0%}",
        "Sides": ", ".join(f"{count:,} {side}" for side, count in studies["side"].value_counts().items()),
        "Irregular stacks": f"in {(studies['notes'] != '').sum():,} studies (gaps, split series or both knees)",
        **{f"Role '{role}'": f"{roles.get(role, 0):,} of {len(studies):,} studies" for role in settings.roles},
    }
    return pd.Series(rows).to_frame("")
