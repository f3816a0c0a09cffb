# %% [markdown]
# # One cell-tracking fold
#
# Fits a tracker on every fold but `fold`, and tracks the videos of that one. With no fold, it fits the final tracker on them all.

# %% tags=["parameters"]
run = "run"
fold = None

# %%
from IPython.display import display

from cellmri.cells.oof.networks import plot_losses
from cellmri.cells.plots import plot_weights
from cellmri.cells.runs import CellRun

cells = CellRun(run)
cells

# %%
tracker = cells.fit(fold)
for checkpoint in tracker.checkpoints:
    display(plot_losses(checkpoint))
plot_weights(tracker.network_weights or tracker.weights)

# %% [markdown]
# Whose labels shaped this tracker, and what it made of the videos that it never saw. They are scored in the report, when every fold is done.

# %%
for use in tracker.provenance.exposures:
    print(f"{use.how} on {len(use.groups['video'])} videos of {', '.join(use.groups['embryo'])}")
for video in cells.held_out(fold) if fold is not None else []:
    print(f"{video.name}: {cells.lineage(video.name)}")
