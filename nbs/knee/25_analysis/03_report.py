# %% [markdown]
# # A knee run's report
#
# The [report](../../evidence/29_report/02_page.ipynb) is the same for any table. A run can add what a table does not know: which studies never reached
# the model, and how the model was trained. Both are read from the run's own folder, so they cannot drift from what was done.

# %%
#| default_exp knee.analysis.report

# %%
#| exporti
import re
from collections import Counter
from pathlib import Path

from cellmri.base.tables import read_table
from cellmri.evidence.report.figures import Stage
from cellmri.evidence.report.page import Report, auc_report
from cellmri.evidence.scores import score_predictions
from cellmri.knee.cohorts import Cohort
from cellmri.knee.recipes import KneeRecipe
from cellmri.knee.runs import KneeRun

# %% [markdown]
# ## The cohort's stages
#
# The reason for leaving out a study is a message to the user, with particulars and a remedy. The diagram keeps its first clause, without anything in
# brackets or quotes and without numbers, so that like reasons are counted together and none names a study.


# %%
#| exporti
def _reason(message: str) -> str:
    plain = re.sub(r"\s*(\([^)]*\)|(?<!\w)'[^']*'|\S*[/\\]\S*)", "", message)
    return re.sub(r"\S*[0-9][^\s,]*", "…", re.split(r"[.:;](?:\s|$)", plain)[0]).strip()


def cohort_stages(cohort: Cohort, folds: int, copies: int = 0) -> list[Stage]:
    reasons, studies = Counter(map(_reason, cohort.excluded.values())), len(cohort.studies)
    shown = dict(reasons.most_common(5))
    shown |= {"other reasons": rest} if (rest := reasons.total() - sum(shown.values())) else {}
    used = f"{studies:,} studies of {cohort.studies['patient'].nunique():,} patients, predicted out of fold in {folds} folds"
    used += f"; {copies:,} of them copy another's images, and share its fold" * (copies > 0)
    return [Stage(f"{studies + reasons.total():,} studies or rows listed"), Stage(used, shown)]


# %%
assert _reason("its folder holds 3 studies. Use their UIDs as ids.") == "its folder holds … studies"
assert (
    _reason("none of its stacks (axial T1) has a role in views.roles (coronal).")
    == "none of its stacks has a role in views.roles"
)

# %% [markdown]
# ## Training, in words
#
# The paragraph gives what a reader of the paper needs. The run's `settings.ini` has every setting, for a supplement.


# %%
#| exporti
def training_methods(recipe: KneeRecipe, cohort: Cohort, folds: int, unit: str) -> str:
    views, train, model = recipe.views, recipe.train, recipe.model
    left_out = f", after {len(cohort.excluded):,} had been left out" * (len(cohort.excluded) > 0)
    encoder = (
        "a small convolutional encoder"
        if model.encoder == "small"
        else f"the pretrained encoder {Path(model.encoder).name}"
    )
    frozen = (
        " (frozen)"
        if train.encoder_rate == 0
        else f" (the lowest {model.frozen:.0%} of its blocks frozen)" * (model.frozen > 0)
    )
    epochs = (
        f"up to {train.epochs} epochs, chosen on an inner split," if train.inner_share else f"{train.epochs} epochs"
    )
    cropped = f"cropped to {views.crop_mm:g} mm and " * views.geometry
    from_reports = cohort.weak_kind == "report-derived"
    calibrated = from_reports and len(cohort.expert) > 0 and recipe.targets.calibration != "none"
    return (
        f"{len(cohort.studies):,} studies were used{left_out}. Images ({', '.join(views.roles)}) were "
        f"{cropped}resampled to {views.pixels} pixels. A network of {encoder}{frozen} and attention pooling was "
        f"trained for {epochs} with AdamW (learning rate {train.rate:g}, and {train.encoder_rate:g} in the encoder), once for "
        f"each of {folds} folds split by {unit}. Its targets were {'read from the radiology reports' if from_reports else 'the given labels'}"
        f"{', and calibrated on the expert labels of the training folds only' * calibrated}."
    )


# %%
#| exporti
def knee_report(run: KneeRun) -> Report:
    """The report of a run whose folds are done, against the experts' labels if it has any."""
    predictions, cohort, folds = run.out_of_fold(), run.cohort, len(run.folds)
    training = training_methods(run.recipe, cohort, folds, run.run.identity["unit"])
    copies = len(read_table(listed)) if (listed := run.path / "cohort" / "copies.csv").exists() else 0
    score = score_predictions(predictions, cohort.references["truth"])
    return auc_report(score, predictions, earlier=cohort_stages(cohort, folds, copies), training=training)


# %% [markdown]
# Both, for a **simulated** cohort of five studies and one row with no images.

# %%
import os
import warnings
from tempfile import TemporaryDirectory

import pandas as pd

from cellmri.evidence.report.figures import plot_flow
from cellmri.knee.cohorts import gather_cohort
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
data = write_phantom(Path(scratch.name) / "phantom", studies=5, test_studies=0, experts=2, pixels=32)
table = pd.read_csv(data / "train.csv")
table.loc[5, ["StudyInstanceUID", "Report"]] = ["1.2.3", "No effusion."]
table.to_csv(data / "train.csv", index=False)
with warnings.catch_warnings(action="ignore"):
    cohort = gather_cohort(data, knee_recipe("knee-quick"))
assert sum(cohort_stages(cohort, 2)[1].left_out.values()) == 1
print(training_methods(knee_recipe("knee-quick"), cohort, 2, "patient"))
plot_flow(cohort_stages(cohort, 2))
