# %% [markdown]
# # The default recipe on real images
#
# No labelled knee MRI is public enough to test on, so `cellmri.knee_oof(DATA, RUN)`, with no option, is run on two other **real** sets.
#
# - **Lumbar MRI**, not knees: 218 patients of SPIDER (van der Graaf et al. 2024, doi:10.1038/s41597-024-03090-w), graded by their radiologist. Each
#   series is *one* middle sagittal slice, as a PNG with no geometry, though the grades were read on whole volumes. Herniation and spondylolisthesis
#   hardly show.
# - **Knee radiographs**, not MRI: 1,000 knees of 500 patients from the Osteoarthritis Initiative, graded by its readers (Chen 2018, doi:10.17632/56rmx5bjcr.1).
#
# The recipe was chosen on these same two sets, among some thirty variants on other folds, and its length on these very folds. So its figures are a
# little optimistic, and say nothing of knee MRI.

# %%
import os
import platform
import shutil
import time
from io import BytesIO

os.environ |= {"CELLMRI_LEDGER": "ledger", "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

import numpy as np
import pandas as pd
import torch
from IPython import display
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.evidence.auc import auc_difference, auc_table
from cellmri.knee.plots import plot_attention

print(f"{platform.machine()}, {os.cpu_count()} cores shared with other work, no GPU, torch {torch.__version__}")


def timed(job):
    """A job's result. Processor time counts the fold notebooks too, and is what one core would need."""
    wall, processor = time.perf_counter(), sum(os.times()[:4])
    result = job()
    print(
        f"{(time.perf_counter() - wall) / 60:.1f} min, and {(sum(os.times()[:4]) - processor) / 60:.1f} min of processor time"
    )
    return result


# %% [markdown]
# ## Lumbar MRI, as it lies

# %%
source = fetch_dataset("spine-mri")
spine = timed(lambda: cellmri.knee_oof(source, "spine"))

# %% [markdown]
# The peer uses nothing of this project: a logistic regression for each finding, on the same folds, with its penalty chosen inside each. Its features are
# DINOv2-small's class token and mean patch after the last block, at 224 pixels, averaged over a study's pictures.

# %%
threads = torch.get_num_threads()
torch.set_num_threads(1)
network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@torch.no_grad()
def features_of(study):
    pictures = [
        np.asarray(Image.open(file).convert("L").resize((224, 224))) for file in (source / "studies" / study).iterdir()
    ]
    tokens = network((torch.tensor(np.stack(pictures))[:, None] / 255 - mean) / spread).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).mean(dim=0).numpy()


ours, labels = spine.out_of_fold().values, spine.cohort.references["truth"].labels
labels, fold = labels.loc[ours.index], spine.split.set_index("study")["fold"].loc[ours.index].to_numpy()
features, peer = np.stack([features_of(study) for study in ours.index]), ours * np.nan
for finding in labels:
    for k in spine.folds:
        regression = LogisticRegressionCV(
            Cs=[0.001, 0.01, 0.1],
            cv=3,
            scoring="neg_log_loss",
            l1_ratios=(0,),
            use_legacy_attributes=False,
            max_iter=500,
        )
        model = make_pipeline(StandardScaler(), regression).fit(features[fold != k], labels[finding][fold != k])
        peer.loc[fold == k, finding] = model.predict_proba(features[fold == k])[:, 1]
torch.set_num_threads(threads)

table = auc_table(ours, labels)[["auc", "low", "high"]].assign(regression=auc_table(peer, labels)["auc"])
gain = auc_difference(peer, ours, labels)
table.assign(delta=gain["delta"], between=gain["low"], to=gain["high"]).round(3)

# %% [markdown]
# The intervals are 95%, from resampling patients, and `delta` is ours minus the regression's. Below is where the model looked, for the most confident
# positive of six findings.


# %%
def attention(run):
    plot_attention(run).savefig(picture := BytesIO(), format="png", dpi=72)
    return display.Image(picture.getvalue())


attention(spine)

# %% [markdown]
# This is a weakness. The attention mostly leaves the empty air, but it is spread over the whole body and does not single out the discs. From 174 patients the
# model has learnt how a degenerate spine looks overall, and not where. That fits the table: herniation, which is in one place, stays near chance. Do not
# read these maps as lesions.

# %% [markdown]
# ## Radiographs, from their PNG files
#
# The only preparation is a label: osteoarthritis is a Kellgren-Lawrence grade of 2 or more.

# %%
shutil.copytree(fetch_dataset("knee-xray") / "images", "knees/images")
knees = pd.read_csv(fetch_dataset("knee-xray") / "labels.csv")
knees.assign(OA=(knees.pop("kl_grade") >= 2).astype(int)).to_csv("knees/labels.csv", index=False)
radiographs = timed(lambda: cellmri.knee_oof("knees", "radiographs"))
radiographs.to_frame()[["finding", "auc", "low", "high", "positives", "negatives", "grade"]].head(1).round(3)

# %%
attention(radiographs)
