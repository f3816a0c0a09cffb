# %% [markdown]
# # Repair a lineage
#
# A repair mends any tracker's output, and needs no movie and no truth. By default it only adds: links that skip frames get their missing nodes, and
# one-frame gaps are closed if they are clearly more common than chance. No node, link or division is removed, and distances follow the spacing of your cells.
#
# Here is a **real** submission to the Biohub competition (by SongBird07), before and after, against that competition's sparse truth.

# %%
import cellmri
from cellmri.app.cells_repair import cells_repair
from cellmri.base.datasets import fetch_dataset
from cellmri.cells.formats import read_lineages

biohub, video = fetch_dataset("biohub"), "44b6_0113de3b"
given = read_lineages(biohub / "learned-submission.csv", voxel=(1.625, 0.40625, 0.40625))[video]
repaired = cells_repair(given)
repaired.to_frame()

# %%
before, after = (cellmri.score(one, biohub / f"truth/{video}.geff") for one in (given, *repaired.lineages.values()))
assert after.total > before.total
print(f"Score {before.total:.3f} -> {after.total:.3f}")

# %% [markdown]
# On the command line:
#
# ```sh
# cellmri cells repair tracks.csv --out mended.csv
# cellmri cells repair tracks.csv --recipe anchor-scaled --steps gaps,prune,smooth --out mended.csv
# ```
#
# ## Other steps
#
# `--steps` picks steps and their order. They then use the distances of the `anchor` recipe, made for zebrafish nuclei about 10 µm apart. `--recipe
# anchor-scaled` scales those to your cells, and `--set anchor.repair.scale=2` doubles them. `--recipe anchor` alone runs its whole chain: relink, prune,
# gaps, divisions, smooth.
#
# | Step | What it does | Settings, under `repair.` |
# |---|---|---|
# | `fill` | Puts a node in each frame that a link skips. | |
# | `gaps` | Joins tracks across one missing frame. | `gaps.reach_um` 12, `.reuse_um` 3.2, `.max_new` 2000, `.max_new_share` 0.05, `.min_excess` 0 |
# | `relink` | Makes every link again, by motion. **No division survives it.** | `relink.tight_um` 6, `.loose_um` 10, `.momentum` 0.5 |
# | `prune` | Removes small trees that have no fork. | `prune.min_nodes` 6 |
# | `divisions` | Adopts a close orphan as a second daughter. | `divisions.reach_um` 4.7, `.sisters_um` 8.5, `.max_share` 0.004 |
# | `smooth` | Moves nodes toward a line along their track. | `smooth.frames` 2, `.weight` 0.8 |
#
# Ids are kept, and so are the other columns of a GEFF store; new nodes and links are blank in those, except that a new node's `status` is `interpolated`.
# To see what a chain is worth, put it in a recipe and let `cells oof` judge it. Inside a recipe the repairs also get the tracker's link probabilities and
# spare detections, and `gaps` asks a Center model, if there is one, to confirm new nodes across `gaps.confirm_um` (8) or more at a score of
# `gaps.center_score` (0.2).
#
# A step of your own is a function from `Lineage` to `Lineage`, named as `file.py:function`: see [Try your own idea](your_own_idea.ipynb).
