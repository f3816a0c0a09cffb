# %% [markdown]
# # Inside a hospital
#
# You have a PACS export, a spreadsheet of reports and some expert reads, and none of it may leave the building. This page goes from installing without a
# network to a model and a report that can be passed on. It is for research, not for patient care.
#
# ## 1. Carry in the software and the weights
#
# On a connected machine with the same operating system and Python version, in the cellmri folder:
#
# ```sh
# pip wheel -c constraints.txt . --wheel-dir carry/wheels
# pip install huggingface_hub
# hf download facebook/dinov2-small config.json preprocessor_config.json model.safetensors --local-dir carry/encoder
# ```
#
# Copy `carry` across. There:
#
# ```sh
# python -m venv cellmri-env && . cellmri-env/bin/activate
# pip install --no-index --find-links carry/wheels cellmri
# ```
#
# Name the encoder by its full path, since a name such as `carry/encoder` that is no folder would be looked up on the hub. Nothing below then connects beyond
# loopback, which the notebook kernels use. A test runs this page with every process's Python sockets and name look-ups watched, and fails on any other address.
#
# The next cell stands in for your hospital. It makes a **simulated** export, two spreadsheets and a tiny untrained encoder.
# No score on this page means anything.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import pydicom
import torch
from transformers import ResNetConfig, ResNetModel

import cellmri
from cellmri.knee.phantom import write_phantom

os.chdir(mkdtemp(prefix="hospital"))
os.environ["CELLMRI_CACHE"] = os.environ["CELLMRI_LEDGER"] = str(Path("private").absolute())
os.environ["CELLMRI_KEY"] = str(Path("key").absolute())
torch.manual_seed(0)
ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])).save_pretrained("carry/encoder")

phantom = write_phantom("phantom", studies=14, test_studies=0, experts=5, pixels=32)
rows = pd.read_csv(phantom / "train.csv").join(pd.read_csv(phantom / "grades.csv")["side"])
rows["Acc"], rows["MRN"] = [f"MR77{row:04}" for row in rows.index], [f"PAT55{row:04}" for row in rows.index]
other_knee = rows.index[rows["side"] != rows["side"][0]][0]
rows.loc[other_knee, ["Acc", "MRN"]] = rows.loc[0, ["Acc", "MRN"]]  # One order for both knees.
rows.loc[10, "MRN"] = rows.loc[9, "MRN"]  # A patient who came back.
for row in rows.itertuples():
    for file in (phantom / "train_series" / row.StudyInstanceUID).rglob("*.dcm"):
        image = pydicom.dcmread(file)
        image.AccessionNumber, image.PatientID, image.PatientName = row.Acc, row.MRN, "Quillfeather^Ottoline"
        image.save_as(file)
(phantom / "train_series").rename("pacs")

reports = rows.drop(other_knee).assign(
    Text="Ottoline Quillfeather, born 23 June 1947.\n" + rows["Report"], Hospital="St Wendreda"
)
reports.loc[11, "Acc"] = "MR779999"  # A slip of the finger.
reports[["Acc", "Hospital", "Text"]].to_excel("reports.xlsx", index=False)
reads = rows[:5].rename(columns={"ACL": "ACL torn", "side": "Knee"})
reads[["Acc", "Knee", "ACL torn", "Effusion"]].to_csv("reads.csv", index=False)

# %% [markdown]
# ## 2. Join the tables to the images
#
# Each table is joined to the images by accession number or study UID; the two need not use the same. Every row and study that is left out is listed
# before any training, and in the run's report. With `--check`, the command stops at that list.
#
# | Option | Names the column of | Default |
# |---|---|---|
# | `--id-column`, `--expert-id-column` | accession numbers, study UIDs or folder names | `StudyInstanceUID`, `Accession number`, `Accession`, `study` or `id` |
# | `--text-column` | reports | `Report` |
# | `--expert-column FINDING[=COLUMN]` | one finding's labels; repeat it | every column of 0 and 1, or yes and no |
# | `--side-column` | left or right, in either table | `Side` or `Laterality` |
# | `--patient-column` | patients, where the headers have no id or several | `Patient`, `Patient ID` or `MRN` |
#
# ```sh
# cellmri knee oof pacs --out run --reports reports.xlsx --text-column Text --id-column Acc --check \
#     --expert reads.csv --side-column Knee --expert-column "ACL=ACL torn" --expert-column Effusion
# ```
#
# In Python, and in a settings file, the same options are the keys `join.*`.

# %%
Path("ours.ini").write_text(f"""
[ours]
extends = knee-quick
join.reports = {Path("reports.xlsx").absolute()}
join.expert = {Path("reads.csv").absolute()}
join.text_column = Text
join.id_column = Acc
join.side_column = Knee
join.expert_columns = ACL=ACL torn, Effusion
model.encoder = {Path("carry/encoder").absolute()}
train.epochs = 1
""")
# %% [markdown]
# Here, one report covers both knees of one order. It cannot be told which knee it describes, so it labels neither. The expert's rows give a side, so they do
# join, and those two studies stay as references. To use such a report, split it into a row for each knee, each with its side.
#
# The model learns the findings that the experts read. For all twelve, or others, give [`--findings`](reports_to_targets.ipynb).
#
# ## 3. Train
#
# The reports are read by rule, on this machine. The expert reads calibrate the targets inside each fold, and are the reference; they are not trained on.
# To use a [language model](reading_with_a_model.ipynb) on a server of your own, `knee read` the same spreadsheet and add `--labels readings.csv`.
# All studies of a patient share a fold, and so do [copies of a study](../benchmarks/copies.ipynb), which `run/cohort/copies.csv` lists.
# For real work, use the default recipe, five folds and a final model.

# %%
cellmri.knee_oof("pacs", "run", settings="ours.ini", recipe="ours", folds=2, final=False)

folds = pd.read_csv("run/folds.csv").merge(rows, left_on="study", right_on="StudyInstanceUID")
assert len(folds) == 13 and folds.groupby("MRN")["fold"].nunique().max() == 1

# %% [markdown]
# ## 4. Export
#
# The run folder and the cache (`CELLMRI_CACHE`) hold study UIDs and images, and stay with the data. The export holds the weights, the settings that
# describe the model, and tables of counts and scores. It has no identifier, path, site name, report text or picture. The command is `cellmri knee export
# run --out export`.

# %%
from cellmri.app.knee_export import export_run

export_run("run", "export")
print(*sorted(str(file) for file in Path("export").rglob("*") if file.is_file()), sep="\n")
pd.read_csv("export/exclusions.csv")

# %% [markdown]
# Two things are still for your data protection officer to judge. Small counts are not suppressed. And weights are made from patients' images, so they are not
# provably free of them.
#
# Whoever receives the folder predicts with it, and needs neither your run nor your encoder. Their scores are graded `unknown`, because the record of whom the
# model has seen stayed behind; `cellmri auc --held-out` vouches that their patients are others.

# %%
Path("carry").rename("gone")
predicted = cellmri.predict("pacs", model="export").to_frame()
assert len(predicted) == 14
predicted.head().round(3)

# %% [markdown]
# ## 5. Run it without Python
#
# An output that ends in `.onnx` is the model as one file, for ONNX Runtime, TensorRT or a runtime of your own. It names no case either. Writing it needs the
# `onnx` extra, so carry in `'.[onnx]'` in place of `.` above.
#
# ```python
# import onnxruntime
#
# from cellmri.app.knee_onnx import export_onnx, onnx_inputs
#
# session = onnxruntime.InferenceSession(export_onnx("run", "knee.onnx"))
# for study, inputs in onnx_inputs("pacs", "knee.onnx"):
#     [probability] = session.run(None, inputs)
# ```
#
# ```sh
# cellmri knee export run --out knee.onnx
# ```
#
# The file takes one study, with any number of windows in any order. Its metadata holds three JSON values: `findings`, `roles`, and the `views` settings.
#
# | Name | Type and shape | Holds |
# |---|---|---|
# | `pixels` | uint8 (window, 3, row, column) | Three neighbouring slices, on `views.pixels` a side. With `views.channels = roles`, six contrasts |
# | `role` | int64 (window) | The place in `roles` of the stack that the window is from |
# | `frames_mm` | float32 (window, 3, 3) | Its centre, its edge from top to bottom, and its edge from left to right |
# | `acquisition` | float32 (window, 8) | Slab step (mm); then TE, TR, TI (ms), tilt (degrees), fluid-sensitive, fat-suppressed, 3D (1 or 0), or NaN |
# | `probability`, the output | float32 (finding) | In the order of `findings` |
#
# Frames are in LPS millimetres, with x negated in a left knee. Their origin is the middle of the stacks' fields, or with `views.centre = joint` the joint.
#
# The file does not read DICOM. If you cut the [windows](../knee/02_preprocess/00_windows.ipynb) yourself, do these steps, and test the result against
# `onnx_inputs`:
#
# 1. Take one stack for each role that the study has. Average thin slices into slabs of about `slab_mm`, and centre up to `windows` windows evenly
#    within `span`.
# 2. Flip and transpose it to a right knee's. Slices, rows and columns run toward medial, inferior and posterior if it is sagittal; posterior, inferior
#    and medial if coronal; superior, posterior and medial if axial.
# 3. Crop `crop_mm` about the middle of the field, and resample it with a triangular kernel. A scan with no geometry is taken whole.
# 4. Map the 0.5th and 99.5th percentiles of the stack's crops to 0 and 255, and pad with 0.
#
# The export checks the file in ONNX Runtime against torch, and a test holds it equal to `knee predict`; it has not been opened in TensorRT. A model with a
# cropper (`model.lenses`) cannot be exported in this way.
#
# ## What is stored where
#
# | Place | Holds | Never holds |
# |---|---|---|
# | A run folder, the cache | Study ids, images, labels, paths; patients under keyed pseudonyms | A record number, or a digest that can be counted back |
# | The sidecar of a table | The table's own ids, and a keyed token for each training case | A training case's id, an image hash, a path |
# | An export, an ONNX file, a Kaggle bundle | Weights, settings, aggregate figures | Any case, token or path |
# | The key | A random secret, made on first use | |
#
# A study's id is whatever your table calls it. If that is a record number, every table that you make has it, so number the studies first.
#
# The key is the file `CELLMRI_KEY`, or else `cellmri/key` in your configuration folder (`~/.config` on Linux). Never send it with a run. Scores and folds do
# not depend on it, and a table's grade can be read anywhere. But matching a run's patients with new studies takes the key that the run was made with.
# Without it, the same study or its copy is still `seen`; anything else is `unknown`, and the grade says that it cannot tell. So colleagues who build on each
# other's runs, and the workers of a cluster, should name one file.
#
# A run whose `folds.csv` has plain 16-digit hexadecimal patients was made without a key. It works as any other, and what is made from it is keyed. But its own
# digests can be counted back, so keep that folder as you keep the data. It has no image hashes either, so it knows its studies only by their ids.
