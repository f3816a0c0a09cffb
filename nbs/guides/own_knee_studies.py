# %% [markdown]
# # Your own knee studies
#
# Three steps lead from a folder of scans to predictions. They are for research, not for patient care.
#
# ```python
# import cellmri
#
# cellmri.inspect("scans")
# cellmri.knee_oof("scans", "runs/first")
# cellmri.predict("new-scans", "runs/first", "predictions.csv")
# ```
#
# ```sh
# cellmri knee inspect scans --table stacks.csv
# cellmri knee oof scans --out runs/first
# cellmri knee predict new-scans --model runs/first --out predictions.csv
# ```
#
# ## 1. Lay out the folder
#
# | Scans | Layout | Plane, contrast and side |
# |---|---|---|
# | DICOM | Any tree, with or without extensions or a `DICOMDIR`; the competition's folder | From the headers |
# | NIfTI | `17/NAME.nii.gz`, `17_t2.nii.gz`, BIDS or nnU-Net | From the affine and dcm2niix's sidecar, or else the name. A 4D file is a stack for each volume |
# | `.npy` of (slice, row, column) | MRNet's `train/sagittal/0017.npy`, or as NIfTI | From the name; no side |
# | PNG, JPEG | `17/sag_t2.png`, `17/sag_t2/001.png`, `17/001.png`; or `images/17.png` for one picture a study | From the name; no side |
#
# A scan with no geometry is shown whole and never mirrored. Where names say nothing, put a `series.csv` at the top, with the columns `series` (the name
# of the file or folder), `plane`, `contrast` (such as `pd fs`) and, if needed, `study`.
#
# Put one table (CSV or `.xlsx`) at the top too. MRNet's label files work as they are.
#
# | Column | Holds |
# |---|---|
# | `study`, `id`, `StudyInstanceUID`, `image`; or else the first | The study's UID, or the name of its folder or file. |
# | One for each finding | A label from 0 to 1, `Y`/`N` or `positive`/`negative`; empty where unknown. Any names will do. |
# | A grade | Give its threshold: `--set 'knee.data.findings=kl_grade>=2'`. |
# | `Report`, optional | The report's text. Targets are then read from it, and the rows that have labels are the experts'. |
# | `patient`, `site`, optional | A patient id, where the headers have none; the hospital, for `--group-by site`. |
# | `age`, `sex`, optional | For the report's subgroups. |
#
# Other columns are dropped. If one of them holds 0 and 1 and is no finding, list the findings in `data.findings`. `--column patient=NAME`, `--sheet` and
# `--encoding` say what the table itself does not.
#
# ## 2. Look at it
#
# Here is one **real** knee. The picture is the model's input, pixel for pixel. The command writes such a sheet for every study.

# %%
import cellmri
from cellmri.knee.phantom import example_knee, write_phantom

cellmri.inspect(example_knee())

# %% [markdown]
# Check three things.
#
# - **Sides.** Left knees are mirrored, so on every sheet the fibula should be on the left of the coronal slices, and at the start of the sagittal row.
#   Mend a wrong or unknown side in `scans/sides.csv`, with columns `study,side`; every command reads it. `inspect` and `predict` also take `--side
#   [STUDY=]left|right`.
# - **Roles.** The model sees only the stacks marked `shown as`. A missing role is masked. If a useful stack is left over, list the roles in `views.roles`.
#   Localisers, label masks, CT, phase images and computed maps are never shown.
# - **Problems.** Uneven steps and split series are for your information. An unreadable file takes its study out of training.
#
# ## 3. Train and score
#
# `knee oof` trains five folds and a final model, prints the held-out AUCs, and writes `report.html`. Studies that share a patient id or an
# identical report share a fold. Rows whose images are missing or unreadable are named at the start, left out, and listed in the report. Run
# the same command again to resume.
#
# It first says what it will do, and how long that will take. The default's encoder is frozen, and its features are kept in the cache. So a
# [second experiment](../benchmarks/speed_knee.ipynb) that changes only the targets, the head or the seed encodes nothing.
#
# | Recipe | For |
# |---|---|
# | `knee` (default) | Real scans, with or without a GPU: a pretrained encoder, and views chosen to suit the data |
# | `knee-pretrained`, `competition` | Tuning a whole encoder on a GPU; the second at the leading solutions' sizes |
# | `knee-phantom`, `knee-quick` | The simulated phantom: a small encoder on 40 or 32 pixels, and no download |
#
# To be quick, this page trains `knee-quick` for two epochs on a few **simulated** studies, so its AUCs mean nothing.

# %%
import os
from tempfile import mkdtemp

os.chdir(mkdtemp())
write_phantom("phantom", studies=12, test_studies=2, experts=0, pixels=32)
run = cellmri.knee_oof(
    "phantom", "run", recipe="knee-quick", folds=2, final=False, overrides=["knee-quick.train.epochs=2"]
)
run.to_frame().head()

# %% [markdown]
# Change a setting with `--set knee.views.pixels=336`, or keep your own recipe in a file and give `--settings mine.ini --recipe mine`:
#
# ```ini
# [mine]
# extends = knee
# views.roles = sagittal fluid fs, coronal fluid fs, sagittal nofs
# ```
#
# | Setting | Meaning |
# |---|---|
# | `data.table`, `data.findings` | Which table, and which of its columns. |
# | `data.experts` | `reference` keeps the expert rows out of training; `train` learns from their labels. |
# | `views.roles` | One stack for each, in the words `sagittal coronal axial`, `fluid structural`, `fs nofs`, `2d 3d`. |
# | `views.crop_mm`, `views.pixels` | The field and its size in pixels. A smaller field is padded. |
# | `views.span`, `views.windows` | The shares of a stack's depth to sample between, and how many windows to take. |
# | `views.neighbours`, `views.slab_mm` | `adjacent` or `sampled` slices in a window; the thickness to which thin slices are averaged. |
# | `views.regions.labels` | Crops and anatomy boxes from [label masks](../knee/00_io/08_masks.ipynb) among the scans: `joint=1&2, patella=3, ACL=acl`. |
# | `model.encoder` | `small`, a name on the Hugging Face hub (`timm/...` needs timm), or a folder. |
# | `model.pooling`, `model.grid` | `flat`, or `stacks` for stack then study; tokens along a window's side. |
# | `train.epochs`, `train.horizon` | Where training stops, and where its schedule would end. |
# | `train.inner_share` | Choose the epoch on this share of the training patients. |
# | `train.ema`, `train.average_last` | The moving average's decay, and how many last epochs of it are averaged. |
# | `train.augment.*` | `shift`, `turn_degrees`, `zoom`, `contrast` and `mirror`. |
#
# The [recipes notebook](../knee/18_recipes.ipynb) lists every setting, and shows how to add a part to the model. To judge a change, see
# [Did my change help?](did_my_change_help.ipynb)
#
# ## 4. Predict
#
# `knee predict` writes a row for every study, or writes nothing and names the studies that it could not read.

# %%
cellmri.predict("phantom/test_series", "run").to_frame().round(2)

# %% [markdown]
# | Option | Effect |
# |---|---|
# | `--ensemble` | The mean logit of the fold models, in place of the final model. A run made with `--no-final` always does this. |
# | `--mirror` | Averages each knee with its anatomical mirror image. It suits a model trained with `train.augment.mirror`. |
# | `--fallback` | An unreadable study gets each finding's rate in training, and is listed in `NAME.fallbacks.csv`. |
# | `--ids FILE.csv` | These studies, in this order, by UID or folder name. In the competition's folder, the sample submission's. |
#
# To predict with no Python at all, [export the model as ONNX](inside_a_hospital.ipynb).
#
# ## What is stored
#
# Views and frozen features are cached in `CELLMRI_CACHE` (by default `cellmri` in your cache folder), which may be deleted between runs and which a cluster's
# workers must share. No name or birth date is taken from a header or from the table's other columns, and patient ids are stored as keyed pseudonyms.
# That is not anonymisation: the cache and the report hold pixels, and a run holds your study ids. It keeps no words of the reports.
#
# ## Beneath the short API
#
# | Command | Function |
# |---|---|
# | `knee inspect` | `cellmri.knee.inspection.inspect_folder`; for pixels and positions, `cellmri.knee.dicom.read_stacks` |
# | `knee oof` | `cellmri.app.knee_oof.knee_oof`; with no notebooks or files, `cellmri.knee.fitting.cross_validate` |
# | `knee predict` | `cellmri.knee.prediction.predict_studies` |
