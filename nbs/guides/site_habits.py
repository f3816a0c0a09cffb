# %% [markdown]
# # Keep site habits out of a knee model
#
# If your targets come from the reports of several hospitals, the model can learn each hospital's way of reporting from the look of its
# images. That raises its score against the reports and lowers it against the truth.
#
# ## 1. See whether there is a shortcut
#
# The report of every knee run with more than one site has a section called Sites.
#
# | Check | A sign of site habits |
# |---|---|
# | Positive rates by site | They differ by more than the patients plausibly do. |
# | AUC of the site and headers alone | It is well above 0.5. |
# | Pooled beside within-site AUC | Against the reports, pooled is the higher. |
#
# Sites come from a `site` column in your table. Without one, each machine is a site (make, model, field strength and resonance frequency);
# with only one machine, each language of report is. `data.sites = table`, `scanner` or `language` chooses. The run lists each study's site in
# `oof/metadata.csv`, and `--group-by site` holds out whole sites.
#
# Here are 90 **simulated** knees whose sites have strong habits: some report mild changes as findings, and others leave findings out.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

from cellmri.knee.analysis.checks import metadata_auc, site_rates
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

os.chdir(mkdtemp())
os.environ["CELLMRI_CACHE"], os.environ["CELLMRI_LEDGER"] = "cache", "ledger"
write_phantom("data", 90, test_studies=0, experts=0, habits=2.5, pixels=16, seed=11)
cohorts = {
    labels: gather_cohort("data", knee_recipe("knee-quick", overrides=[f"knee-quick.data.table={labels}.csv"]))
    for labels in ("reported", "truth")
}
site_rates(cohorts["reported"]).round(2)

# %% [markdown]
# Without looking at a pixel, the site predicts what was reported. It says less about what is true, and the gap is the shortcut.

# %%
from_site = {labels: metadata_auc(cohort, split_cohort(cohort)).macro for labels, cohort in cohorts.items()}
assert from_site["reported"] > from_site["truth"]
print(
    f"Macro AUC of the site and headers alone: {from_site['reported']:.2f} on the reports, {from_site['truth']:.2f} on the truth."
)

# %% [markdown]
# ## 2. Train with site offsets
#
# The [offsets](../knee/17_train/02_site_effects.ipynb) exist only in the loss. The saved model is like any other, and needs no site to predict.

# %%
Path("mine.ini").write_text("""
[sites]
extends = knee
sites.table = true        # an offset for each site and finding
sites.acquisition = true  # and one from the scanner and protocol
sites.spread = 1.0        # their prior deviation in logits; raise it for strong habits
""")
assert knee_recipe("sites", "mine.ini").sites.table

# %% [markdown]
# ```python
# import cellmri
#
# cellmri.knee_oof("DATA", "runs/plain")
# cellmri.knee_oof("DATA", "runs/sites", recipe="sites", settings="mine.ini")
# cellmri.compare("runs/plain", "runs/sites")
# ```
#
# ```sh
# cellmri knee oof DATA --out runs/plain
# cellmri knee oof DATA --out runs/sites --recipe sites --settings mine.ini
# cellmri compare runs/plain runs/sites
# ```
#
# ## 3. Judge it by the experts
#
# `compare` uses the expert rows if the table has any. Against the reports, a working site term *lowers* the pooled AUC, so that score cannot decide.
#
# The second run's report adds a reversal check, which puts the offsets back into the same model's logits.
#
# | Against reports | Against experts | The offsets hold |
# |---|---|---|
# | rises | falls | Reporting habits. Keep the site term. |
# | rises | rises | Real differences between the sites' patients. Drop it. |
# | unchanged | unchanged | Little, or too few expert cases to tell. |
#
# A site with one study gets almost no offset, and one that a fold did not train on gets none. The
# [benchmark](../benchmarks/site_effects.ipynb) is on simulated data; the method has not been tested here on real reports. For a model that is
# already trained, see the corrections in [Blend several models](blending.ipynb).
