# %% [markdown]
# # One cell-tracking fold
#
# Fits a tracker on every fold but `fold`, and tracks the videos of that one. With no fold, it fits the final tracker on them all.

# %% tags=["parameters"]
run = "run"
fold = None

# %%
from IPython.display import display

from cellmri.cells.fold_training import plot_losses
from cellmri.cells.plots import plot_weights
from cellmri.cells.runs import CellRun, fit_fold, predict_fold

cells = CellRun(run)
cells

# %%
tracker = fit_fold(cells, fold)
for checkpoint in tracker.checkpoints:
    display(plot_losses(checkpoint))
plot_weights(tracker.network_weights or tracker.weights)

# %% [markdown]
# Whose labels shaped this tracker, and what it made of the videos that it never saw. They are scored in the report, when every fold is done.

# %%
for use in tracker.provenance.exposures:
    print(f"{use.how} on {len(use.groups['video'])} videos of {', '.join(use.groups['embryo'])}")
if fold is not None:
    for video, lineage in predict_fold(cells, fold).items():
        print(f"{video}: {lineage}")
