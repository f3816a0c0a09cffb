# %% [markdown]
# # Pictures for the report
#
# The [report](../evidence/29_report/00_figures.ipynb) says how well a model did. These pictures say how it got there: how its losses fell, what it was
# shown, and whether it looked at the right anatomy.

# %%
#| default_exp knee.plots

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellmri.base.figures import figure
from cellmri.evidence.reference import scores_for
from cellmri.knee.cohorts import Cohort
from cellmri.knee.fitting import Fit
from cellmri.knee.model.network import Predictor
from cellmri.knee.preprocess.auto import describe_views
from cellmri.knee.preprocess.cache import StoredViews
from cellmri.knee.preprocess.views import ViewSettings
from cellmri.knee.runs import KneeRun


# %%
#| exporti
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
# ## Where the model looked
#
# A window's share of a finding's attention is the sum over its tokens. We draw the windows with the largest shares, and outline the tokens
# that hold most of it. Attention shows what was *used*, which for a negative study is the healthy structure; it does not outline a lesion.


# %%
#| exporti
def _draw_attention(panels: Sequence[Any], predictor: Predictor, study: StoredViews, finding: str) -> None:
    plan, output = predictor.network.plan, predictor.network.read(study)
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
#| exporti
def plot_attention(run: KneeRun, examples: Sequence[tuple[str, str]] | None = None) -> Figure:
    """The most attended slices for pairs of study and finding, each by the model that did not train on it."""
    predictions, reference = run.out_of_fold(), run.cohort.references["truth"]
    examples = examples or list(_examples(scores_for(predictions, reference), reference.labels, 6))
    fold_of, columns = run.split.set_index("study")["fold"], max(len(examples), 1)
    digests = run.cohort.views.digests
    rows = min(2, max((len(run.cohort.views[study].role) for study, _ in examples), default=1))
    with figure(rows, columns, (1.85 * columns + 0.2, 2.1 * rows + 0.4), squeeze=False) as (drawn, panels):
        for panel in panels.flat:
            panel.set_visible(False)
        for column, (study, finding) in zip(panels.T, examples, strict=False):
            _draw_attention(column, run.predictor(fold_of[study]), StoredViews({study: digests[study]}), finding)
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
#| exporti
def coverage(cohort: Cohort, settings: ViewSettings) -> pd.DataFrame:
    """The resolution, the share of slices used, and how many studies have each side and role."""
    studies, used = cohort.studies, cohort.studies["share_used"]
    roles = studies["roles"].str.split(", ").explode().value_counts()
    rows: Mapping[str, str] = {
        "Resolution": describe_views(settings),
        "Slices used": f"{used.mean():.0%} on average, and at least {used.min():.0%}",
        "Sides": ", ".join(f"{count:,} {side}" for side, count in studies["side"].value_counts().items()),
        "Irregular stacks": f"in {(studies['notes'] != '').sum():,} studies (gaps, split series or both knees)",
        **{f"Role '{role}'": f"{roles.get(role, 0):,} of {len(studies):,} studies" for role in settings.roles},
    }
    return pd.Series(rows).to_frame("")


# %% [markdown]
# A small model, trained for a few seconds on twelve **simulated** knees. Its loss falls; the [benchmark](../benchmarks/knee_default.ipynb) shows the
# attention of a real one.

# %%
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

os.environ["CELLMRI_CACHE"] = (scratch := TemporaryDirectory()).name
recipe = knee_recipe("knee-quick", overrides=["knee-quick.train.epochs=8"])
cohort = gather_cohort(write_phantom(Path(scratch.name, "data"), 12, test_studies=0, experts=0, pixels=32), recipe)
fit = fit_model(cohort, recipe, split_cohort(cohort, 2))
assert fit.history["findings"].iloc[-1] < fit.history["findings"].iloc[0]
plot_losses(fit)

# %%
coverage(cohort, recipe.views)
