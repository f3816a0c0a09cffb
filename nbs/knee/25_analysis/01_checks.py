# %% [markdown]
# # Two checks of a run
#
# A good score can have a bad cause. One check asks whether the model has learnt the hospital, and the other whether its views show the lesions at all.
#
# ## Is the model learning the site?
#
# Four checks go in the report of every run that has more than one site. The first two ask whether there is a shortcut to take. The third asks
# whether the score leans on it, and the fourth whether the [site offsets](../17_train/02_site_effects.ipynb) did what they were meant to.

# %%
#| default_exp knee.analysis.checks

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.special import expit, logit
from seaborn import heatmap

from cellmri.base.errors import InputError
from cellmri.base.figures import figure
from cellmri.base.files import writing
from cellmri.base.tables import write_table
from cellmri.evidence.auc import MACRO, auc_difference
from cellmri.evidence.corrections import fit_effects, prior_of
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Exposure, Origin, Provenance
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.scores import (
    AucScore,
    Summary,
    cautions,
    context,
    metric_of,
    score_predictions,
    tags,
)
from cellmri.evidence.sites import within_site_auc
from cellmri.knee.cohorts import Cohort, fitted_recipe, gather_cohort
from cellmri.knee.data.boxes import EVERY_ROLE, corners_of
from cellmri.knee.preprocess.views import Views, ViewSettings
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.runs import KneeRun
from cellmri.knee.train.site_effects import acquisition_tags

# %% [markdown]
# ## Is there a shortcut?
#
# Rates that differ by site may be habit or case mix; the table cannot say which. But if the site and the headers alone predict the labels
# well above 0.5, an image model can score that much without finding anything.


# %%
#| export
def site_rates(cohort: Cohort) -> pd.DataFrame:
    """For each site, largest first, its number of `studies` and each finding's rate of positives in the weak labels."""
    sites = tags(cohort.studies["site"])
    rates = cohort.weak.reference.reindex(sites.index).groupby(sites).mean()
    return sites.value_counts().rename("studies").to_frame().join(rates)


def metadata_auc(cohort: Cohort, split: pd.DataFrame) -> AucScore:
    """How well the site and the acquisition alone predict the weak labels, out of fold."""
    reference = list(cohort.references.values())[-1]
    columns = acquisition_tags(cohort.studies).assign(site=cohort.studies["site"]).apply(tags)
    values, parts = [], []
    for _, cases in split.groupby("fold"):
        ids, others = pd.Index(cases["study"]), split.drop(cases.index)
        labels = reference.labels.reindex(others["study"])
        values.append(
            pd.DataFrame({name: prior_of(fit_effects(labels[name], columns), columns, ids) for name in labels})
        )
        parts.append((Provenance("metadata", (Exposure.to(others, "training", cohort.data.name, "weak"),)), cases))
    model = Predictions(pd.concat(values), "the site and headers alone", Origin.of(split.columns[0], parts))
    return score_predictions(model, reference, resamples=1000)


# %%
#| exporti
def _plot_rates(rates: pd.DataFrame) -> Figure:
    shown = rates.head(30).rename(index=lambda site: f"{site} ({rates.loc[site, 'studies']:,})").drop(columns="studies")
    with figure(size=(3.5 + 0.5 * shown.shape[1], 1.8 + 0.3 * len(shown))) as (drawn, axes):
        heatmap(100 * shown, vmin=0, cmap="Blues", annot=True, fmt=".0f", cbar=False, linewidths=1, ax=axes)
        axes.set(ylabel="", title=f"Positives in the weak labels (%), at the {len(shown)} largest sites (studies)")
        axes.tick_params(axis="y", rotation=0)
    return drawn


# %% [markdown]
# ## The reversal check
#
# Add the training offsets back to the held-out logits. The model is the same, so seed noise plays no part. If the offsets hold habit, this
# raises the AUC against the reports and lowers it against the experts. If it raises both, they hold real differences between the sites'
# patients, and the site term is costing you.


# %%
#| exporti
def restore_offsets(predictions: Predictions, offsets: pd.DataFrame) -> Predictions:
    """Probabilities with each study's training offsets added back to its logits."""
    values = expit(logit(predictions.values) + offsets.reindex_like(predictions.values))
    return replace(predictions, values=values, name=f"{predictions.name} with its offsets restored")


def reversal_check(predictions: Predictions, offsets: pd.DataFrame, reference: Reference) -> Summary:
    """The AUC of the `image` logit alone, that with the offsets `restored`, and the paired change `delta`."""
    both = predictions, restore_offsets(predictions, offsets)
    scores = [scores_for(table, reference) for table in both]
    table = auc_difference(scores[0], scores[1], reference.labels, reference.grouping, resamples=2000)
    macro = table.loc[MACRO]
    change = "raises" if macro["low"] > 0 else "lowers" if macro["high"] < 0 else "does not clearly change"
    notes = [f"Adding the offsets back {change} the macro {metric_of(reference)} against this reference."]
    notes += cautions(table["a"], table["lost"], reference, 2000)
    shown = table.drop(columns="lost").rename(columns={"a": "image", "b": "restored"})
    return Summary(shown, context(f"Reversal check of {predictions.name}", reference, *both), tuple(notes))


def site_checks(run: KneeRun) -> list[Figure | AucScore | Summary]:
    """Every check that applies to a run, ready to display. With one site there are none."""
    cohort, predictions, offsets = run.cohort, run.out_of_fold(), run.offsets()
    if cohort.studies["site"].nunique() < 2:
        return []
    references = cohort.references.values()
    checks: list[Figure | AucScore | Summary] = [_plot_rates(site_rates(cohort)), metadata_auc(cohort, run.split)]
    checks += [within_site_auc(predictions, reference) for reference in references]
    return checks + [reversal_check(predictions, offsets, reference) for reference in references if offsets is not None]


# %% [markdown]
# A **simulated** model that sees only the disease, and offsets that hold one site's eagerness to report.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
disease, habit = (
    pd.DataFrame({"Effusion": rng.normal(size=600)}),
    pd.DataFrame({"Effusion": rng.choice([-0.6, 0.6], 600)}),
)
model = Predictions(expit(disease + rng.normal(0, 0.6, disease.shape)), "model").declared()
experts, reports = (
    Reference(disease > 0.5, "expert", "reads"),
    Reference(disease + habit > 0.5, "report-derived", "reports"),
)
assert (
    "raises" in reversal_check(model, habit, reports).notes[0]
    and "lowers" in reversal_check(model, habit, experts).notes[0]
)
reversal_check(model, habit, experts)

# %% [markdown]
# ## What a crop retains
#
# A tighter crop is sharper, and may have cut off the finding. Scores will not say so; they are merely a little worse. Boxes can, before anything is
# trained: of the places where a reader saw each finding, how many does each kind of view still show?

# %% [markdown]
# We take 27 points in each box, and count those that lie in a window: inside its crop, and within its three slices. A row that names a series counts
# only in that series' windows. A citation of a whole slice gives no place within it, and is retained if a window holds that slice.

# %%
#| exporti
_POINTS = np.array(list(product([1 / 6, 1 / 2, 5 / 6], repeat=3)))


def _shown(views: Views, boxes: pd.DataFrame, settings: ViewSettings) -> NDArray[np.bool_]:
    """(box, point, window): whether a window shows a point."""
    centre, height, width = np.moveaxis(views.knee_frames_mm, 1, 0)
    normal, slices = np.cross(height, width), np.array([len(set(window)) for window in views.windows])
    touching = settings.channels == "slices" and settings.neighbours == "adjacent"
    depth_mm = views.acquisition[:, 0] * np.where(touching & (slices > 1), 3, 1)
    edges = np.stack([normal * (depth_mm / np.linalg.norm(normal, axis=1))[:, None], height, width], axis=1)

    low, high = np.moveaxis(corners_of(boxes), 1, 0)
    points = low[:, None] + _POINTS * (high - low)[:, None]
    shares = np.einsum("bpwa,wae->bpwe", points[:, :, None] - centre, np.linalg.inv(edges))
    cited, whole_slice, role = (
        np.c_[column][..., None] for column in (boxes["cited"], boxes["kind"] == "slice", boxes["role"])
    )
    depth = np.where(cited, shares[..., 0].mean(axis=1, keepdims=True), shares[..., 0])  # a citation is flat
    in_crop = (np.abs(shares[..., 1:]) <= 0.5).all(axis=-1) | whole_slice
    in_series = (role == EVERY_ROLE) | (role == views.role % len(settings.roles))
    return np.asarray((np.abs(depth) <= 0.5) & in_crop & in_series)


def lesion_boxes(cohort: Cohort) -> pd.DataFrame:
    return cohort.boxes[(cohort.boxes["kind"] != "anatomy") & (cohort.boxes["state"] == "present")]


# %%
#| export
def evidence_retained(cohort: Cohort, settings: ViewSettings) -> pd.DataFrame:
    """For each finding, its count of lesion `boxes`, and the mean share of one that each kind of view shows, and `any`."""
    if (lesions := lesion_boxes(cohort)).empty:
        raise InputError("There are no lesion boxes or citations to look for. Name their table in boxes.tables.")
    parts, stored = [], cohort.views
    for study, boxes in lesions.groupby("study"):
        views = stored[str(study)]
        shown, kind = _shown(views, boxes, settings), views.role // len(settings.roles)
        windows = {name: kind == number for number, name in enumerate(settings.kinds)} | {"any": kind >= 0}
        shares = {name: (shown & own).any(axis=2).mean(axis=1) for name, own in windows.items()}
        parts.append(pd.DataFrame(shares, pd.Index(boxes["finding"])))
    by_finding = pd.concat(parts).groupby("finding")
    table = pd.concat([by_finding.size().rename("boxes"), by_finding.mean()], axis=1)
    return table.loc[[name for name in cohort.weak.targets.value.columns if name in table.index]]


# %% [markdown]
# `cellmri knee boxes` gathers the cohort as training would, so bad rows are named now, and then gives that table.


# %%
#| exporti
def check_boxes(
    data: Path,
    tables: Sequence[Path],
    *,
    findings: Path | None = None,
    table: Path | None = None,
    recipe: str | None = None,
    settings: Path | None = None,
    overrides: Sequence[str] = (),
) -> str:
    chosen = knee_recipe(recipe, settings, overrides)
    if not (names := tuple(str(path.absolute()) for path in tables) or chosen.boxes.tables):
        raise InputError("There is no table of boxes to check. Name one after DATA, or set boxes.tables.")
    with writing(table, inputs=[data / name for name in names]):
        cohort = gather_cohort(data, replace(chosen, boxes=replace(chosen.boxes, tables=names)), findings=findings)
        counts = ", ".join(f"{count:,} {kind}" for kind, count in cohort.boxes["kind"].value_counts().items())
        said = f"Usable rows: {counts}, in {cohort.boxes['study'].nunique():,} of {len(cohort.studies):,} studies."
        if not (table or len(lesion_boxes(cohort))):
            return said
        retained = evidence_retained(cohort, fitted_recipe(chosen, data).views)
        if table:
            write_table(retained.reset_index(), table)
    return f"{said}\n\nShare of the lesion boxes that each view shows:\n{retained.round(2).to_string()}"


# %% [markdown]
# Three **simulated** knees. Each compartment's close-up keeps its own meniscus, and only that of the kneecap keeps the effusion above it.

# %%
import os
from tempfile import TemporaryDirectory

import seaborn as sns

from cellmri.knee.phantom import write_phantom

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
keys = (
    "boxes.tables=boxes.csv",
    "views.roles=sagittal",
    "views.kinds=whole,medial,lateral,patella",
    "data.table=truth.csv",
)
recipe = knee_recipe("knee-phantom", overrides=[f"knee-phantom.{key}" for key in keys])
data = write_phantom(Path(scratch.name, "data"), 3, test_studies=0, pixels=48, seed=5)
retained = evidence_retained(gather_cohort(data, recipe), recipe.views)
assert retained.loc["Effusion", "patella"] > 0.6 > retained.loc["Effusion", "medial"]
assert retained.loc["Medial Meniscus", "medial"] > 0.9 > 0.1 > retained.loc["Medial Meniscus", "lateral"]

with figure(size=(5.5, 3.8)) as (drawn, axes):
    sns.heatmap(retained.drop(columns="boxes"), annot=True, fmt=".0%", cmap="Blues", cbar=False, ax=axes)
    axes.set(title="Share of the lesion boxes in each view (simulated)", ylabel="")
drawn
