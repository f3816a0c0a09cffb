# %% [markdown]
# # Find out why a tracker is wrong
#
# `cellmri cells explain` gives every missed edge and division a reason, and shows the worst errors. It reads any tracker's output. Here it is
# on a **real** submission to the Biohub competition (by SongBird07), against that competition's sparse truth.

# %%
import os
import shlex
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
from IPython.display import Image

from cellmri.app.cli import main
from cellmri.base.datasets import fetch_dataset

biohub = fetch_dataset("biohub")
os.chdir(mkdtemp())
Path("biohub").symlink_to(biohub)


def cellmri(arguments):
    """As typed in a shell, after `cellmri`."""
    main(shlex.split(arguments), standalone_mode=False)


cellmri("cells explain biohub/learned-submission.csv biohub/truth/44b6_0113de3b.geff --out why --worst 2")

# %% [markdown]
# The reasons add up to the 25 edges that the score counts as missed. Most have an unmatched end, so this tracker needs a better detector more
# than a better linker.

# %%
reasons = pd.read_csv("why/missed_edges.csv")["reason"].value_counts()
assert reasons.sum() == 25 > 2 * reasons.get("both_matched", 0)
Image("why/gallery.png")

# %% [markdown]
# Add `--movie MOVIE` to draw the gallery on the image. `--voxel`, `--reach`, `--dense`, `--rules` and `--tag` mean what they do for `cells score`.
#
# | In `--out` | One row for each |
# |---|---|
# | `missed_edges.csv` | Missed edge: `both_matched`, `source_unmatched`, `target_unmatched` or `both_unmatched` |
# | `missed_divisions.csv` | Missed division, in one of [six classes](../cells/15_errors/00_taxonomy.ipynb), each with its own remedy |
# | `incidents.csv` | Connected run of errors, worst first, with the score that it loses |
# | `videos.csv`, `embryos.csv` | Video or embryo: node ratio, raw and adjusted Jaccard, and misses by reason |
# | `report.html` | All of it on one page, with the plots |
#
# ## What would an edit be worth?
#
# List candidate edits in a table, by the prediction's ids, and pass it as `--edits`. Each is priced exactly as if it were the only one. Then
# all are made and scored together, because edits do not add up. The [kinds of edit](../cells/13_repair/00_edits.ipynb) are `add_edge`, `remove_edge`,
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
nodes = ["0,0,0,20,", "1,1,0,20,0", "2,2,0,12,1", "3,3,0,12,2", "4,2,0,28,{}", "5,3,0,28,4"]
nodes += [f"{10 + t},{t},0,50,{9 + t if t else ''}" for t in range(4)]
for name, mother in (("truth", 1), ("mine", "")):
    Path(f"{name}.csv").write_text("\n".join(["id,t,y,x,parent", *nodes]).format(mother))
Path("edits.csv").write_text("kind,source,target\nfork,1,4\nbridge_fork,0,4\n")
cellmri("cells explain mine.csv truth.csv --out toy --worst 0 --cell 1 --edits edits.csv")

# %%
prices = pd.read_csv("toy/edit_prices.csv")
assert prices["delta_score"].idxmax() == 0
prices

# %% [markdown]
# In Python these are `dissect`, `plot_anatomy`, `plot_gallery`, `explain_cell`, `price_edits`, `price_edit_set` and `apply_edits`. Pricing is
# [fast enough](../benchmarks/edit_prices_and_gates.ipynb) for every candidate link of a video. To make edits where there is no truth,
# [promote a policy](promote_a_policy.ipynb).
