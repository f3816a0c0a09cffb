# %% [markdown]
# # Your own knee studies
#
# Three commands lead from a folder of DICOM to predictions. They are for research, not for patient care.
#
# ```sh
# cellmri knee inspect scans --table stacks.csv
# cellmri knee oof scans --out runs/first --recipe knee-pretrained
# cellmri knee predict new-scans --model runs/first --out predictions.csv
# ```
#
# Two benchmarks run this path, on [real radiographs](../benchmarks/knee_radiographs.ipynb) and on a [simulated phantom](../benchmarks/knee_phantom.ipynb).
# It has read real knee MRI, but has not been trained or scored on any. The GPU code and timm encoders are untested.
#
# ## 1. Lay out the folder
#
# Any tree of files will do, with or without extensions or a `DICOMDIR`: the headers say which study a file belongs to. Put one table (CSV or
# `.xlsx`) at the top. The competition's folder works as it is.
#
# | Column | Holds |
# |---|---|
# | `study`, `id` or `StudyInstanceUID`; or else the first | The study's UID, or the name of its folder. |
# | One for each finding | A label from 0 to 1, or empty where unknown. Any names will do. |
# | `Report`, optional | The report's text. Targets are then read from it, and the rows that have labels are the experts'. |
# | `patient`, `site`, optional | A patient id, where the headers have none; the hospital, for `--group-by site`. |
#
# Other columns are dropped. If one of them holds 0 and 1 and is no finding, list the findings in `data.findings`.
#
# ## 2. Look at it
#
# Here is one **simulated** study, in a folder with a stray file.

# %%
import os
import shlex
from pathlib import Path
from tempfile import mkdtemp

from cellmri.app.cli import main
from cellmri.knee.phantom import write_phantom

os.chdir(mkdtemp())
write_phantom("phantom", studies=1, test_studies=0, pixels=128, seed=4)
Path("phantom/train_series").rename("scans")
Path("scans/notes.txt").write_text("Exported on Monday.")
main(shlex.split("knee inspect scans --table stacks.csv"), standalone_mode=False)

# %%
from IPython.display import Image

[sheet] = Path("contact-sheets").glob("*.png")
Image(sheet.read_bytes())

# %% [markdown]
# Check three things.
#
# - **Sides.** Left knees are mirrored, so on every sheet the fibula should be on the left of the coronal slices. Mend a wrong or unknown side
#   in `scans/sides.csv`, with columns `study,side`; every command reads it. `inspect` and `predict` also take `--side [STUDY=]left|right`.
# - **Roles.** The model sees only the stacks marked `shown as`. A missing role is masked. If a useful stack is left over, add its words to `views.roles`.
# - **Problems.** Uneven steps and split series are for your information. An unreadable file takes its study out of training.
#
# ## 3. Train and score
#
# `knee oof` trains five folds and a final model, prints the held-out AUCs, and writes `report.html`. Studies that share a patient id or an
# identical report share a fold. Rows whose images are missing or unreadable are named at the start, left out, and listed in the report. Run
# the same command again to resume.
#
# | Recipe | Encoder | Pixels | For |
# |---|---|---|---|
# | `knee` (default) | small, built in | 40 | the phantom, and a first try on a CPU |
# | `knee-quick` | the same, on two roles | 32 | ablations on the phantom |
# | `knee-pretrained` | DINOv2-small; needs `pip install '.[pretrained]'` | 224 | real studies, on a GPU |
# | `competition` | the same, with 24 windows a stack | 336 | the leading solutions' sizes, on a GPU |
#
# Change a setting with `--set knee-pretrained.views.pixels=336`, or keep your own recipe in a file and give `--settings mine.ini --recipe mine`:
#
# ```ini
# [mine]
# extends = knee-pretrained
# model.encoder = weights/convnext-tiny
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
# | `model.encoder` | `small`, a name on the Hugging Face hub (`timm/...` needs timm), or a folder. |
# | `model.pooling`, `model.grid` | `flat`, or `stacks` for stack then study; tokens along a window's side. |
# | `train.epochs`, `train.horizon` | Where training stops, and where its schedule would end. |
# | `train.inner_share` | Choose the epoch on this share of the training patients. |
# | `train.ema`, `train.average_last` | The moving average's decay, and how many last epochs of it are averaged. |
# | `train.augment.*` | `shift`, `turn_degrees`, `zoom`, `contrast` and `mirror`. |
#
# The [recipes notebook](../knee/17_recipes.ipynb) lists every setting, and shows how to add a part to the model. To judge a change, see
# [Did my change help?](did_my_change_help.ipynb)
#
# ## 4. Predict
#
# `knee predict` writes a row for every study, or writes nothing and names the studies that it could not read.
#
# | Option | Effect |
# |---|---|
# | `--ensemble` | The mean logit of the fold models, in place of the final model. A run made with `--no-final` always does this. |
# | `--mirror` | Averages each knee with its anatomical mirror image. It suits a model trained with `train.augment.mirror`. |
# | `--fallback` | An unreadable study gets each finding's rate in training, and is listed in `NAME.fallbacks.csv`. |
# | `--ids FILE.csv` | These studies, in this order, by UID or folder name. In the competition's folder, the sample submission's. |
#
# ## What is stored
#
# Views are cached in `CELLMRI_CACHE` (by default `cellmri` in your cache folder), which may be deleted between runs and which a cluster's
# workers must share. No name or birth date is taken from a header or from the table's other columns, and patient ids are stored as digests.
# That is not anonymisation: the cache and the report hold pixels, and a run holds your study ids. It keeps no words of the reports.
#
# ## From Python
#
# | Command | Function |
# |---|---|
# | `knee inspect` | `cellmri.knee.inspection.inspect_folder`; for pixels and positions, `cellmri.knee.dicom.read_stacks` |
# | `knee oof` | `cellmri.app.knee_oof.knee_oof`; with no notebooks or files, `cellmri.knee.fitting.cross_validate` |
# | `knee predict` | `cellmri.knee.prediction.predict_studies` |
