# %% [markdown]
# # Does the knee path learn from real images?
#
# No labelled knee MRI is public enough to ship, so we test on **real radiographs**: 1,000 knees of 500 patients from the Osteoarthritis
# Initiative, graded by its readers (Chen 2018, doi:10.17632/56rmx5bjcr.1). Each is wrapped as a one-slice DICOM study and goes through
# `knee oof` like any other. The finding is a Kellgren-Lawrence grade of 2 or more. The peer is a plain fine-tune of the same encoder on the
# same folds, which shows whether anything is lost on the way through DICOM, views, tokens and attention. None of this measures accuracy on MRI.

# %% tags=["parameters"]
encoder = "microsoft/resnet-18"
folds = 2
epochs = 4
out = None  # a folder in which to keep the DICOM files and the run

# %%
import os
import platform
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

import numpy as np
import pandas as pd
import PIL.Image
import torch
from transformers import AutoModel

from cellmri.app.knee_oof import knee_oof
from cellmri.base.datasets import fetch_dataset
from cellmri.evidence.auc import auc, auc_difference, auc_table
from cellmri.knee.plots import plot_attention
from cellmri.knee.simulation.scanner import Image, new_uid, write_series

scratch = TemporaryDirectory()
folder = Path(out or scratch.name)
os.environ["CELLMRI_CACHE"] = os.environ["CELLMRI_LEDGER"] = scratch.name
print(f"{platform.machine()}, {torch.get_num_threads()} thread, no GPU, torch {torch.__version__}")


def cpu_seconds():
    return sum(os.times()[:4])  # of this process and of the fold notebooks


# %% [markdown]
# ## Wrapping
#
# The pictures carry no scale, so we call each 140 mm wide. The patient and the side go in the header, where the path finds them by itself.

# %%
source, rng = fetch_dataset("knee-xray"), np.random.default_rng(0)
knees = pd.read_csv(source / "labels.csv", index_col="image").rename_axis("study")
pictures = {name: np.asarray(PIL.Image.open(source / "images" / f"{name}.png").convert("L")) for name in knees.index}
frontal = np.array([[0, 1, 0], [0, 0, -0.875], [0.875, 0, 0]])

for name, knee in knees.iterrows():
    ids = {"StudyInstanceUID": new_uid(rng), "SeriesInstanceUID": new_uid(rng), "PatientID": knee["patient"]}
    image = Image(pictures[name][None], np.array([-70.0, 0, 70]), frontal)
    write_series(folder / "data" / name, image, ids | {"Laterality": knee["side"], "Modality": "DX"}, rng)
labels = (knees["kl_grade"] >= 2).astype(int).to_frame("OA")
labels.to_csv(folder / "data" / "labels.csv")

# %% [markdown]
# ## Through `knee oof`

# %%
BATCH, RATE = 16, 5e-4
(folder / "xray.ini").write_text(f"""
[xray]
views.roles = coronal
views.pixels = 160
model.encoder = {encoder}
model.grid = none
train.epochs = {epochs}
train.batch = {BATCH}
train.encoder_rate = {RATE}
train.average_last = 1
""")
start = cpu_seconds()
run = knee_oof(folder / "data", folder / "run", recipe="xray", settings=folder / "xray.ini", folds=folds, final=False)
seconds = {"knee oof": cpu_seconds() - start}
ours, fold_of = run.out_of_fold(), run.split.set_index("study")["fold"].loc[knees.index]
assert fold_of.groupby(knees["patient"]).nunique().max() == 1
print(run.cohort, f"Grade: {ours.grade}.")

# %% [markdown]
# ## The plain fine-tune
#
# It uses nothing of this project: the PNG files, average pooling and one linear layer, random flips and shifts, and AdamW on a one-cycle
# schedule, with the same epochs, batch and encoder rate.

# %%
images = torch.tensor(np.stack(list(pictures.values())))[:, None] / 255
targets = torch.tensor(labels.to_numpy("float32"))
mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def jittered(batch):
    padded = torch.nn.functional.pad(batch, [8] * 4)
    corners = torch.randint(17, (len(batch), 2))
    crops = torch.stack([one[:, y : y + 160, x : x + 160] for one, (y, x) in zip(padded, corners, strict=True)])
    return torch.where(torch.rand(len(batch), 1, 1, 1) < 0.5, crops.flip(3), crops)


def fine_tune(training, held_out):
    torch.manual_seed(0)
    network = AutoModel.from_pretrained(encoder).train()
    head = torch.nn.Linear(network.config.hidden_sizes[-1], 1)

    def logits(batch):
        pixels = ((batch - mean) / spread).contiguous(memory_format=torch.channels_last)
        return head(network(pixels).pooler_output.flatten(1))

    optimiser = torch.optim.AdamW([*network.parameters(), *head.parameters()], fused=True)
    batches = [rows for _ in range(epochs) for rows in training[torch.randperm(len(training))].split(BATCH)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=len(batches))
    for rows in batches:
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits(jittered(images[rows])), targets[rows]).backward()
        optimiser.step()
        schedule.step()
    network.eval()
    with torch.no_grad():
        return torch.cat([logits(images[rows]) for rows in held_out.split(BATCH)]).numpy()


start, plain = cpu_seconds(), labels * np.nan
for fold in run.folds:
    held_out = torch.tensor((fold_of == fold).to_numpy())
    plain.loc[fold_of == fold] = fine_tune(torch.where(~held_out)[0], torch.where(held_out)[0]).astype(float)
seconds["plain fine-tune"] = cpu_seconds() - start

# %% [markdown]
# ## Result
#
# Held-out AUC over all knees, with 95% intervals from resampling patients.

# %%
arms, rows = {"knee oof": ours.values.loc[knees.index], "plain fine-tune": plain}, {}
for name, scores in arms.items():
    by_fold = {f"fold {k}": auc(labels["OA"][fold_of == k], scores["OA"][fold_of == k]) for k in run.folds}
    pooled = auc_table(scores, labels, knees["patient"]).loc["OA", ["auc", "low", "high"]]
    rows[name] = {**pooled, **by_fold, "CPU seconds": round(seconds[name])}
pd.DataFrame.from_dict(rows, orient="index").round(3)

# %%
paired = auc_difference(plain, ours.values, labels, knees["patient"]).loc["OA"]
print(
    f"knee oof minus plain: {paired['delta']:+.3f} (paired 95% interval {paired['low']:+.3f} to {paired['high']:+.3f})"
)

# %%
plot_attention(run, [(name, "OA") for name in knees.index[knees["kl_grade"] == 3][:5]])
