# %% [markdown]
# # Site offsets, with and without planted habits
#
# Everything here is **simulated**, and shows that the mechanism works, not that it helps on real reports. The phantom's three sites look
# different. With habits *planted*, the southern one reports mild soft-tissue findings as positive, and the western one leaves out moderate
# wear. Without, the labels are the truth. The images, the split and the seeds are the same throughout.
#
# | Arm | Model |
# |---|---|
# | `plain` | The `knee-quick` recipe without contrast augmentation, which would hide a site's look. |
# | `site` | The same with `sites.table` and `sites.acquisition`. Sites are derived from the headers. |
# | `restored` | The `site` model, with its training offsets added back to its logits. |
#
# A habit here moves the threshold by a whole grade, which is several logits, so `sites.spread` is 3. That value was chosen on this phantom.
#
# From random weights, a small model finds a finding in one seed and misses it in the next, which swamps any other effect. So, as in real work,
# every arm fine-tunes one pretrained start. It is trained on the true findings of other patients.

# %% tags=["parameters"]
out = "."
seeds = 3
phantom = ""  # The folder of this same phantom, if it has been written already.

# %%
import os
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from scipy.special import expit

from cellmri.base.figures import PALETTE, figure
from cellmri.base.tables import write_table
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Origin
from cellmri.evidence.reference import Reference, read_reference
from cellmri.evidence.repeats import seed_difference
from cellmri.knee.analysis.checks import restore_offsets, site_rates
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.train.initialisation import StartSettings
from cellmri.knee.train.site_effects import SiteSettings

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
os.environ.setdefault("CELLMRI_CACHE", scratch.name)
always = 2.5  # At this strength a site always follows its habit.
data = Path(
    phantom
    or write_phantom(Path(scratch.name, "data"), 600, test_studies=0, experts=0, habits=always, pixels=48, seed=11)
)
recipes = {
    planted: knee_recipe(
        "knee-quick", overrides=[f"knee-quick.{key}" for key in ("train.augment.contrast=0", f"data.table={table}.csv")]
    )
    for planted, table in ((True, "reported"), (False, "truth"))
}
cohorts = {planted: gather_cohort(data, recipe) for planted, recipe in recipes.items()}
site_rates(cohorts[True]).round(2)

# %% [markdown]
# A third of the patients make the start, a third fine-tune it for ten epochs, and a third are scored.

# %%
split = split_cohort(cohorts[True], 3)
earlier, training, held_out = (split[split["fold"] == fold] for fold in range(3))
fit_model(cohorts[False], recipes[False], earlier).predictor.save(Path(scratch.name, "start"))
pretrained = StartSettings(run=str(Path(scratch.name, "start")), parts="all")
cohorts = {planted: replace(each, studies=each.studies.drop(earlier["study"])) for planted, each in cohorts.items()}
views = {study: cohorts[True].views[study] for study in held_out["study"]}
truth, reports = (
    Reference(
        read_reference(data / f"{name}.csv").labels.loc[list(views)], kind, name, cohorts[True].studies["patient"]
    )
    for name, kind in (("truth", "expert"), ("reported", "report-derived"))
)


def trained(planted, seed, sites):
    recipe = replace(recipes[planted], seed=seed, sites=sites, start=pretrained)
    fit = fit_model(cohorts[planted], replace(recipe, train=replace(recipe.train, epochs=10)), training)
    origin = Origin.of("patient", [(fit.predictor.provenance, held_out)])
    return Predictions(expit(fit.predictor.network.logits(views)), origin=origin), fit.offsets


start, arms = time.process_time(), {}
for planted in (True, False):
    with_offsets = [
        trained(planted, seed, SiteSettings(table=True, acquisition=True, spread=3)) for seed in range(seeds)
    ]
    arms[planted, "plain"] = [trained(planted, seed, SiteSettings())[0] for seed in range(seeds)]
    arms[planted, "site"] = [predictions for predictions, _ in with_offsets]
    arms[planted, "restored"] = [restore_offsets(*both) for both in with_offsets]
assert all(predictions.grade.level == "sealed" for arm in arms.values() for predictions in arm)
print(
    f"{len(training)} studies train and {len(held_out)} are scored, sealed by patient; {time.process_time() - start:.0f} CPU seconds"
)

# %% [markdown]
# ## Macro AUC against the true findings

# %%
rows = [
    (planted, arm, seed, macro_auc(predictions.values, truth.labels))
    for (planted, arm), repeats in arms.items()
    for seed, predictions in enumerate(repeats)
]
results = pd.DataFrame(rows, columns=["planted", "arm", "seed", "auc"])
write_table(results, Path(out, "site_effects.csv"))
results.pivot_table("auc", ["planted", "arm"], "seed", sort=False).assign(mean=lambda table: table.mean(axis=1)).round(
    4
)

# %% [markdown]
# ## Paired differences
#
# `low` to `high` is the 95% interval over patients, for the mean of these seeds. `low_all` to `high_all` adds the variation between seeds.

# %%
questions = {
    "planted: site - plain, on the truth": (True, "plain", "site", truth),
    "planted: site - plain, on the reports": (True, "plain", "site", reports),
    "planted: restored - site, on the truth": (True, "site", "restored", truth),
    "planted: restored - site, on the reports": (True, "site", "restored", reports),
    "none planted: site - plain": (False, "plain", "site", truth),
}
differences = pd.DataFrame(
    {
        name: seed_difference(arms[planted, a], arms[planted, b], reference).table.loc["macro"]
        for name, (planted, a, b, reference) in questions.items()
    }
).T
differences.round(4)

# %%
shown = differences.iloc[::-1]
with figure(size=(7.5, 2.6)) as (drawn, axes):
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.hlines(shown.index, shown["low_all"], shown["high_all"], PALETTE[0], linewidth=1, label="patients and seeds")
    axes.hlines(shown.index, shown["low"], shown["high"], PALETTE[0], linewidth=4, label="patients")
    axes.plot(shown["estimate"], shown.index, "ko", markersize=4)
    axes.set(xlabel="change in macro AUC, with 95% intervals (simulated)")
    axes.margins(y=0.12)
    axes.locator_params("x", nbins=6)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
drawn

# %% [markdown]
# With habits planted, the site term gains in two seeds of three, and with none it makes no difference that shows. The gain is small, and its interval
# includes zero once the seeds' variation is counted. The score against the reports falls, as it should, and adding the offsets back undoes the gain.
