# %% [markdown]
# # Find out why a tracker is wrong
#
# `cells_explain` gives every missed edge and division a reason, and shows the worst errors. It reads any tracker's output. Here it is
# on a **real** submission to the Biohub competition (by SongBird07), against that competition's sparse truth.

# %%
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
from IPython.display import Image

from cellmri.app.cells_explain import cells_explain
from cellmri.base.datasets import fetch_dataset

biohub, work = fetch_dataset("biohub"), Path(mkdtemp())
found = cells_explain(biohub / "learned-submission.csv", biohub / "truth/44b6_0113de3b.geff", work / "why", worst=2)
found

# %% [markdown]
# The reasons add up to the 25 edges that the score counts as missed. Most have an unmatched end, so this tracker needs a better detector more
# than a better linker.

# %%
reasons = found.errors.missed_edges["reason"].value_counts()
assert reasons.sum() == 25 > 2 * reasons.get("both_matched", 0)
Image(work / "why/gallery.png")

# %% [markdown]
# On the command line:
#
# ```sh
# cellmri cells explain tracks.csv truth.geff --out why
# ```
#
# Add `--movie MOVIE` to draw the gallery on the image. `--voxel`, `--reach`, `--dense`, `--rules` and `--tag` mean what they do for `cells score`.
#
# | In `--out` | One row for each |
# |---|---|
# | `missed_edges.csv` | Missed edge: `both_matched`, `source_unmatched`, `target_unmatched` or `both_unmatched` |
# | `missed_divisions.csv` | Missed division, in one of [six classes](../cells/17_errors/00_taxonomy.ipynb), each with its own remedy |
# | `incidents.csv` | Connected run of errors, worst first, with the score that it loses |
# | `videos.csv`, `embryos.csv` | Video or embryo: node ratio, raw and adjusted Jaccard, and misses by reason |
# | `report.html` | All of it on one page, with the plots |
#
# ## What would an edit be worth?
#
# List candidate edits in a table, by the prediction's ids, and pass it as `--edits`. Each is scored exactly as if it were the only one. Then
# all are made and scored together, because edits do not add up. The [kinds of edit](../cells/15_repair/00_edits.ipynb) are `add_edge`, `remove_edge`,
# `redirect`, `fork`, `bridge_fork`, `add_node` and `remove_node`.
#
# ## Why did this cell do that?
#
# `--cell ID` (with `--video NAME` if there are several) lists the events that competed for that node, and the *regret* of each: how much more
# the whole lineage would cost with it. Give a run of `cells oof` as the prediction, and these are the run's own costs, followed by what each
# repair did to the cell. For another tracker's output they are our costs, as a second opinion.
#
# Both options are shown here on a toy, in which cell 1 divides and the tracker has lost the daughter 4.

# %%
nodes = {"id": range(10), "t": [0, 1, 2, 3, 2, 3, 0, 1, 2, 3], "y": 0, "x": [20, 20, 12, 12, 28, 28, 50, 50, 50, 50]}
truth = pd.DataFrame(nodes).assign(parent=[-1, 0, 1, 2, 1, 4, -1, 6, 7, 8])
mine = truth.assign(parent=truth["parent"].mask(truth["id"] == 4, -1))
edits = pd.DataFrame({"kind": ["fork", "bridge_fork"], "source": [1, 0], "target": 4})
toy = cells_explain(mine, truth, cell=1, edits=edits)
toy.cell

# %%
assert toy.deltas["delta_score"].idxmax() == 0
toy.deltas

# %% [markdown]
# The parts, in `cellmri.cells.errors`, are `classify_errors`, `plot_errors`, `plot_gallery`, `explain_cell`, `score_deltas` and `joint_score_delta`.
# Scoring edits is [fast enough](../benchmarks/edit_prices_and_gates.ipynb) for every candidate link of a video. To make edits where there is no truth,
# [promote a policy](promote_a_policy.ipynb).
