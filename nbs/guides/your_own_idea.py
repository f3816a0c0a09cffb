# %% [markdown]
# # Try your own idea
#
# From a ten-line function to a promotion table, without forking the package. The data are the first 30 frames of six ascidian embryos
# (Guignard et al. 2020): **real** motion and divisions, with **simulated** detector errors.
#
# ## The idea
#
# Relinking by motion loses every division. Perhaps a track that starts from nowhere should simply be adopted by the nearest cell in the
# frame before. A repair is a function from a `Lineage` to a `Lineage`:

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

import cellmri
from cellmri.app.cells_repair import cells_repair
from cellmri.base.datasets import fetch_dataset

ascidian = fetch_dataset("ascidian")
os.chdir(mkdtemp())
os.environ |= {"CELLMRI_LEDGER": "ledger", "CELLMRI_CODE": "code"}  # This page keeps out of your own ledger and store.

Path("idea.py").write_text("""
from dataclasses import replace
import numpy as np

def adopt(lineage, reach_um=10.0):
    edges, free = list(lineage.edges), lineage.child_counts == 1
    for orphan in np.flatnonzero(lineage.parent_counts == 0):
        distances = np.linalg.norm(lineage.positions - lineage.positions[orphan], axis=1)
        distances[~free | (lineage.frames != lineage.frames[orphan] - 1)] = np.inf
        if distances[mother := distances.argmin()] < reach_um:
            edges.append((mother, orphan))
            free[mother] = False
    return replace(lineage, edges=np.reshape(edges, (-1, 2)), edge_data={})
""")
# %% [markdown]
# ## A baseline, with your own folds

# %%
Path("data").mkdir()
for file in ascidian.glob("*.csv"):
    pd.read_csv(file).query("t < 30").to_csv(Path("data", file.name), index=False)
pd.DataFrame({"embryo": [f"Pm0{number}" for number in range(2, 8)], "fold": [0, 1] * 3}).to_csv(
    "folds.csv", index=False
)
Path("mine.ini").write_text("[plain]\nextends = anchor-scaled\nrepair.steps = relink\n")
options = {"dense": True, "settings": "mine.ini", "recipe": "plain", "folds": "folds.csv", "final": False}
baseline = cellmri.cells_oof("data", "baseline", **options)
print(baseline.score())

# %% [markdown]
# ## The verdict
#
# The quickest test is to repair the baseline's held-out lineages. Words after the function's name are its own settings.

# %%
print(cells_repair("baseline/oof", "adopted", steps="idea.py:adopt reach_um=18"))

# %% [markdown]
# `compare` takes a run and any file or folder of lineages, a submission included, so this is also how you bring in the out-of-fold
# predictions of a tracker of your own. Nothing records what made them, so `held_out` vouches that it never saw these labels, and the grade
# is `declared`. `gates` adds the promotion table.

# %%
print(cellmri.compare("baseline", "adopted", held_out=True, gates=True))

# %%
from cellmri.cells.outside import promotion_table

assert promotion_table("baseline", "adopted").failed == ["separation"]  # Promoted, but only if you vouch.

# %% [markdown]
# In a shell, the three steps are:
#
# ```sh
# cellmri cells oof data --dense --settings mine.ini --recipe plain --folds folds.csv --no-final --out baseline
# cellmri cells repair baseline/oof --steps 'idea.py:adopt reach_um=18' --out adopted
# cellmri compare baseline adopted --held-out --gates
# ```
#
# If you try many values of `reach_um` this way, the best one has been selected on these embryos. To have a threshold chosen honestly, write
# an edit proposer instead.
#
# ## Keeping it
#
# Put the function in a recipe, and it runs in every fold, in the final model and in the Kaggle notebook:
#
# ```ini
# [mine]
# extends = plain
# repair.steps = relink, idea.py:adopt reach_um=18
# ```
#
# ```sh
# cellmri cells oof data --dense --settings mine.ini --recipe mine --folds folds.csv --out mine
# cellmri compare baseline mine --gates
# ```
#
# | Part | Setting | Your function takes | and returns |
# |---|---|---|---|
# | Repair | `repair.steps` | A lineage; `candidates` and `center` if it asks | A lineage |
# | [Edit proposer](../cells/18_proposals/01_operators.ipynb) | `policy.steps` | The same | A table of edits, with features |
# | Knee encoder | `model.encoder` | `pixels`, if it asks | A torch module from (window, 3, row, column) to feature maps |
# | Report reader | `targets.reader` | A report and the findings | (state, probability, evidence) by finding name |
#
# Paths are relative to the working folder. Keep your code in that one file, apart from installed packages, and your settings free of commas and spaces.
#
# ## Frozen code, and other people's runs
#
# The run keeps a copy of your file under `code/`, named by its hash. Editing `idea.py` later changes nothing in the run, and resuming with
# changed code is refused. Cluster workers and bundles use the copy.
#
# A run from someone else may carry such code too. You can read its scores and compare with it, but anything that would execute the code stops
# until you add `--trust-code` (in Python, set `CELLMRI_TRUST_CODE=1`). Read the files first: they run with all your rights. Trust is
# remembered for those exact contents.
