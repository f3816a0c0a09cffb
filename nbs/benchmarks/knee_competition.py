# %% [markdown]
# # The competition recipe, at full size
#
# The `competition` recipe has the leading solutions' sizes: six roles, a 140 mm crop on 336 pixels, up to 24 three-slice windows a stack, and a pretrained
# DINOv2. This notebook takes one real training step with it on a **simulated** study, saves and reloads the model, and predicts the **real** knee. It shows
# that the recipe runs, and what that costs on one processor core. One step teaches nothing, so there is no score. The recipe is meant for a GPU.

# %%
import os
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from cellmri.base.datasets import fetch_dataset
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.dicom import read_studies
from cellmri.knee.fitting import fit_model
from cellmri.knee.model.features import weights_hash
from cellmri.knee.model.network import Predictor
from cellmri.knee.phantom import write_phantom
from cellmri.knee.preprocess.views import study_views
from cellmri.knee.recipes import knee_recipe

scratch = Path((folder := TemporaryDirectory()).name)
os.environ["CELLMRI_CACHE"], os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = folder.name, "1"
torch.set_num_threads(1)

# %% tags=["parameters"]
keep = 0.1  # the share of a study's windows in the step, to be quick; the recipe's is 0.5

# %%
recipe = knee_recipe("competition", overrides=["competition.train.epochs=1", f"competition.train.augment.keep={keep}"])
cohort = gather_cohort(write_phantom(scratch / "data", 2, test_studies=0, experts=0, seed=1), recipe)
case = split_cohort(cohort, 2)[:1]

started = time.process_time()
fit = fit_model(cohort, recipe, case, device="cpu")
assert np.isfinite(fit.history["findings"]).all() and weights_hash(fit.predictor.network) != fit.predictor.start
bag = cohort.views[case["study"].iloc[0]].pixels.shape
print(f"One step on {keep:.0%} of a bag of {bag}: {time.process_time() - started:.0f} processor seconds, with loading.")

# %%
fit.predictor.save(scratch / "model")
network = Predictor.load(scratch / "model").network
real = study_views(read_studies(fetch_dataset("dicom/knee-multi-echo")).studies[0], network.plan.views)

started = time.process_time()
logits = network.logits({"real knee": real})
assert logits.shape == (1, 12) and np.isfinite(logits).all(axis=None)
print(f"Prediction from {real.pixels.shape}: {time.process_time() - started:.0f} processor seconds.")
print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB.")
