# %% [markdown]
# # Show a knee model where to look
#
# A tear fills a few of a study's thousands of tokens, and a label does not say which. The parts on this page narrow the search: with boxes, with close-ups,
# or with a better head. Each is switched on by a line or two of a recipe, they can all be used together, and `knee oof` and `knee predict` need nothing
# else. What each did on the phantom is in the [ablation](../benchmarks/knee_ablation.ipynb). Those results are simulated and establish no clinical gain, so
# test each part on your own data with [`cellmri compare`](did_my_change_help.ipynb).
#
# ## With boxes
#
# Boxes are rows of a [table](../knee/12_data/02_boxes.ipynb) in LPS millimetres, and may cover only some studies. The citations that
# [a model reader](reading_with_a_model.ipynb) writes are such a table. Only training needs them. Put this in `mine.ini`:

# %%
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from cellmri.knee.phantom import write_phantom

os.chdir((scratch := TemporaryDirectory()).name)
os.environ["CELLMRI_CACHE"] = "cache"
Path("mine.ini").write_text("""
[boxed]
extends = knee-quick
boxes.tables = boxes.csv
views.kinds = whole, joint
model.routes = gate, anatomy
model.readouts = linear, lesion
train.losses = findings, anatomy, spatial
""")
write_phantom("data", studies=2, test_studies=0, experts=0, pixels=32, seed=5)
pd.read_csv("data/boxes.csv").iloc[[0, 12], 1:]

# %% [markdown]
# Check the table before you train. A box outside its study, on an absent series or in the wrong units is named by its row, and stops the command unless
# `boxes.bad_rows = skip`. `knee boxes` also says how much of the evidence each view keeps. In these two **simulated** studies, the close-up of the joint
# loses part of the MCL and of the kneecap.

# %%
from cellmri.knee.analysis.checks import evidence_retained
from cellmri.knee.cohorts import gather_cohort
from cellmri.knee.recipes import knee_recipe

boxed = knee_recipe("boxed", "mine.ini")
evidence_retained(gather_cohort("data", boxed), boxed.views).round(2)

# %% [markdown]
# ```sh
# cellmri knee boxes data --settings mine.ini --recipe boxed
# cellmri knee oof data --out plain --recipe knee-quick
# cellmri knee oof data --out boxed --settings mine.ini --recipe boxed
# cellmri compare plain boxed
# ```
#
# ## The parts
#
# In the table, `+=` means "add to the list". Write the whole list in the recipe. A part that lacks another says so before anything runs.
#
# | Part | Recipe | Boxes |
# |---|---|---|
# | [Window transformer](../knee/16_model/03_tokens.ipynb) | `model.mixers += transformer` | |
# | [Acquisition embeddings](../knee/16_model/03_tokens.ipynb) | `model.mixers += acquisition`; `model.acquisition_dropout` | |
# | [Queries with gated attention](../knee/16_model/05_pooling.ipynb) | `model.pooling = queries` | |
# | [Sharpening](../knee/16_model/05_pooling.ipynb) | `model.mixers += sharpen`; `model.sharpness`, with `train.augment.keep` below 1 | |
# | [ROI pooling](../knee/16_model/06_region_pooling.ipynb) | `model.routes += roi`; `model.roi.margin_mm` | anatomy |
# | [Region and side locator](../knee/16_model/07_localisers.ipynb) | `model.lenses += locator`, `train.losses += locator` | anatomy, for regions |
# | [Anatomy residual](../knee/17_train/01_box_losses.ipynb) | `model.routes += anatomy`, `train.losses += anatomy`; `guidance.*` | anatomy |
# | [Lesion head](../knee/16_model/08_heads.ipynb) | `model.readouts += lesion`; `model.lesion.share` | |
# | [Spatial loss](../knee/17_train/01_box_losses.ipynb) | `train.losses += spatial`; `spatial.*` | lesion |
# | [Report head](../knee/17_train/00_losses.ipynb) | `train.losses += report`; `report.*` | |
# | [Rule-based centre](../knee/02_preprocess/01_crops.ipynb) | `views.centre = joint` | |
# | [Close-ups](../knee/02_preprocess/01_crops.ipynb) | `views.kinds +=` any of `joint`, `medial`, `lateral`, `patella`, `popliteal`; `views.regions.*` | |
# | [Detail and context](../knee/16_model/06_region_pooling.ipynb) | close-ups, and `model.routes += gate`; `model.gate.*` | |
# | [Attention-guided zoom](../knee/16_model/07_localisers.ipynb) | close-ups, and `model.lenses += zoom`; `model.zoom.windows` | |
# | [Mirrored compartments](../knee/16_model/08_heads.ipynb) | `views.kinds += medial half, lateral half`, `model.readouts += compartments` | |
# | [Six channels](../knee/02_preprocess/00_windows.ipynb) | `views.channels = roles` | |
# | [3D grid](../knee/16_model/08_heads.ipynb) | `model.readouts += grid`; `model.volume.*` | |
#
# The default recipe keeps its encoder's features in a cache. A part under `model.lenses` changes the pixels first, so it cannot use that cache, and wants
# a GPU.
#
# On real studies, set `views.centre = joint` with ROI pooling, compartments or the grid, since they measure from the centre. The recipe `competition` is a
# start [at the leading solutions' sizes](../benchmarks/knee_competition.ipynb).
#
# ## For chosen findings only
#
# `roi`, `anatomy`, `lesion`, `gate`, `zoom`, `compartments` and `volume` each have a `findings` key under `model`. This zooms for three findings, at a
# fixed fifth of their weight:
#
# ```ini
# views.kinds = whole, lateral, patella
# model.lenses = zoom
# model.routes = gate
# model.zoom.findings = Lateral Meniscus, Lateral OA, PF OA
# model.gate.findings = Lateral Meniscus, Lateral OA, PF OA
# model.gate.share = 0.2
# model.gate.learn = false
# ```
#
# A specialist can also be a run of its own, trained with `data.findings = PF OA` and mixed in at prediction, as below.
#
# ## What a model uses, and what it costs
#
# ```sh
# cellmri knee knockouts RUN grid grid.geometry
# cellmri knee time DICOM_DIR --model RUN --studies 1300 --cpu-workers 4
# cellmri knee predict DICOM_DIR --model RUN --out FILE.csv --ensemble --specialist OTHER=0.3 --budget 600
# ```
#
# `knockouts` [scores the run](../knee/25_analysis/00_ablation.ipynb) out of fold with each part switched off, and `knee predict --knockout PART` predicts
# that way. `time` [times each stage](../knee/28_timing.ipynb) on a sample, and forecasts a cohort's runtime. With `--budget`, `predict`
# [writes the core's table first](../knee/29_budget.ipynb), and then adds the ensemble and each specialist that ends in time. `FILE.ran.json`
# records what ran.
