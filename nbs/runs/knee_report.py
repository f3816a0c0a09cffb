# %% [markdown]
# # Knee MRI: out-of-fold report
#
# For research, not for patient care.

# %% tags=["parameters"]
run = "run"

# %%
import pandas as pd
from IPython.display import Markdown, display

from cellmri.evidence.scores import score_predictions
from cellmri.knee.analysis.checks import evidence_retained, lesion_boxes, site_checks
from cellmri.knee.analysis.report import knee_report
from cellmri.knee.diagnostics import compare_targets, gradient_changes, plot_reliability
from cellmri.knee.plots import coverage, plot_attention
from cellmri.knee.reports.readings import state_counts
from cellmri.knee.runs import KneeRun

knee = KneeRun(run)
predictions = knee.out_of_fold()
if knee.cohort._simulated:
    display(Markdown("**SIMULATED data:** every figure below is of the phantom, and says nothing about patients."))

# %%
knee_report(knee)

# %% [markdown]
# # Checks for the author
#
# What follows is for improving the model, not for the paper. It may name studies.

# %%
if reported := knee.cohort.references.get("reported"):
    display(Markdown("## Against the reports"))
    display(Markdown("Labels read from reports are many, but agreeing with them also rewards copying their habits."))
    display(score_predictions(predictions, reported))

# %% [markdown]
# ## Sites
#
# Where reporting differs by site, and the headers alone predict the labels, a model can gain on reports by recognising the scanner. A pooled AUC above
# the within-site one is the sign of it. If the recipe has site offsets, adding them back should help against reports and hurt against experts.

# %%
for check in site_checks(knee) or [Markdown("All studies are from one site.")]:
    display(check)

# %% [markdown]
# ## Where the model looked
#
# The two most attended slices of a few confident positives, with each slice's share of the attention. Rings mark the places that drew
# most of it. Left knees are mirrored, so medial is always on the right.

# %%
plot_attention(knee)

# %% [markdown]
# ## What the model was taught
#
# The states that were read from the reports, if there were any. Then, if there are experts, the targets against them: as read, and as
# calibrated on the other folds' experts, with the cells whose gradient the calibration changes most.

# %%
cohort, readings = knee.cohort, knee.cohort.weak.readings
if readings is not None:
    readings = readings[readings["study"].isin(cohort.studies.index)]
    language, site = (
        readings.groupby("study")["language"].first(),
        cohort.studies.get("site", cohort.studies["scanner"]),
    )
    display(*(state_counts(readings, by) for by in (None, language, site)))
if len(cohort.expert):
    tables = {"as read": cohort.weak.targets.select(knee.split["study"]), "as taught": knee.held_out_targets()}
    display(compare_targets(tables, cohort.expert).round(3), plot_reliability(tables, cohort.expert))
    display(gradient_changes(*tables.values(), predictions.values, top=5).round(3))

# %% [markdown]
# ## What the model was shown

# %%
display(coverage(knee.cohort, knee.recipe.views))
if len(lesion_boxes(cohort)):
    display(Markdown("The share of the lesion boxes and citations that each kind of view shows:"))
    display(evidence_retained(cohort, knee.recipe.views).round(2))
if knee.cohort.excluded:
    with pd.option_context("display.max_rows", None, "display.max_colwidth", None):
        display(pd.Series(knee.cohort.excluded).to_frame("Left out, because"))
