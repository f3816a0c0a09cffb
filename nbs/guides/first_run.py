# %% [markdown]
# # First run
#
# You need Python 3.11 or 3.12 and `make`. In a clone:
#
# ```sh
# make demo                   # installs into .venv, then runs both tasks on simulated data
# source .venv/bin/activate   # puts `cellmri` on your PATH
# ```
#
# To install into an environment of your own instead, run `pip install .` and then `cellmri demo --out demo`. No GPU is needed, and
# nothing is downloaded but packages.
#
# In Python, a few lines take an array to tracks, a score and a picture. This movie is **simulated**, so its whole lineage is known.

# %%
import numpy as np

from cellmri.cells.simulate import Simulation, simulate_video

drawn, truth = simulate_video(Simulation(shape=(8, 12, 48, 48), annotated=1), np.random.default_rng(0))
movie = np.stack([drawn.frame(t) for t in range(len(drawn))])

# %%
import cellmri

tracks = cellmri.track(movie, voxel=drawn.voxel_um)
print(cellmri.score(tracks, truth, dense=True))
tracks.plot()

# %% [markdown]
# ## The command line
#
# The demo prints each command before it runs it. Here is its cell half, shrunk by `--small` to a few seconds. The data is **simulated**, and far too little
# for the scores to mean anything.

# %%
import os
import shlex
from pathlib import Path
from tempfile import mkdtemp

from cellmri.app.cli import main

os.chdir(mkdtemp())
os.environ["CELLMRI_LEDGER"] = "ledger"  # This page keeps out of your own ledger.
main(shlex.split("demo cells --small --out demo"), standalone_mode=False)

# %% [markdown]
# ## What it leaves
#
# | In `demo/cells` and `demo/knee` | What it is |
# |---|---|
# | `data/` | The simulated input, laid out as the competition's. Copy its shape for your own. |
# | `run/report.html` | The out-of-fold report. Open this first. |
# | `run/fold_K/fold.ipynb` | Each fold's executed notebook, beside its model |
# | `run/final/` | The model fitted on everything, which `--model run` uses |
# | `submission.csv` | Predictions for the unlabelled cases |

# %%
assert all(Path("demo/cells", name).exists() for name in ("run/report.html", "run/fold_1/fold.ipynb", "submission.csv"))
assert "SIMULATED data" in Path("demo/cells/run/report.html").read_text(encoding="utf-8")

# %% [markdown]
# ## Next
#
# - [Track your own movie](track_your_own_movie.ipynb), with no labels.
# - [Your own knee studies](own_knee_studies.ipynb).
# - [Did my change help?](did_my_change_help.ipynb)
