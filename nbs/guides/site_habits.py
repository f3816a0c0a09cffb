# %% [markdown]
# # Keep site habits out of a knee model
#
# If your targets come from the reports of several hospitals, the model can learn each hospital's way of reporting from the look of its
# images. That raises its score against the reports and lowers it against the truth.
#
# ## 1. See whether there is a shortcut
#
# The report of every `cellmri knee oof` run with more than one site has a section called Sites.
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
# ## 2. Train with site offsets
#
# The [offsets](../knee/16_train/02_site_effects.ipynb) exist only in the loss. The saved model is like any other, and needs no site to predict.

# %%
from pathlib import Path
from tempfile import mkdtemp

from cellmri.knee.recipes import knee_recipe

mine = Path(mkdtemp(), "mine.ini")
mine.write_text("""
[sites]
extends = knee-pretrained
sites.table = true        # an offset for each site and finding
sites.acquisition = true  # and one from the scanner and protocol
sites.spread = 1.0        # their prior deviation in logits; raise it for strong habits
""")
assert knee_recipe("sites", mine).sites.table

# %% [markdown]
# ```sh
# cellmri knee oof DATA --out runs/plain --recipe knee-pretrained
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
