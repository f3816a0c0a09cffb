# %% [markdown]
# # Cell tracking: out-of-fold report
#
# Every video was tracked exactly once, by a tracker that was fitted on the other folds.

# %% tags=["parameters"]
run = "run"

# %%
from IPython.display import display

from cellmri.cells.plots import plot_scores
from cellmri.cells.results.reports import (
    against_unfitted,
    has_simulated,
    headline,
    model_table,
    score_table,
    show_videos,
    shown_table,
    stage_table,
)
from cellmri.cells.runs import CellRun

cells = CellRun(run)
if not cells.run.finished:
    cells.gather()
if has_simulated(cells):
    print("SIMULATED data: these figures say nothing about real specimens.")

# %% [markdown]
# ## Did the labels help?
#
# The unfitted tracker uses no labels. Both are scored on the same videos, and whole groups are resampled.

# %%
against_unfitted(cells)

# %%
plot_scores({"unfitted": cells.score(unfitted=True), "fitted": cells.score()})

# %% [markdown]
# ## The score

# %%
print(headline(cells))

# %% [markdown]
# ## After each stage
#
# `cellmri cells replay` runs these stages again with other settings.

# %%
shown_table(stage_table(cells.stage_scores()))

# %%
if len(models := model_table(cells)):
    display(shown_table(models))

# %% [markdown]
# ## By embryo

# %%
score_table(cells, "embryo")

# %% [markdown]
# ## By video, or part of a video

# %%
score_table(cells, "video")

# %% [markdown]
# ## Tracks and lineage trees
#
# Of the videos with the lowest and the highest score.

# %%
display(*show_videos(cells))
