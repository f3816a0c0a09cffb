# %% [markdown]
# # Train on sparse annotations
#
# Follow a few cells through a movie, and `cellmri.train` learns to find, link and divide all the others. The cells may be bright nuclei, dark spaces
# between membranes, or shadows in phase contrast: their size and their look are taken from your annotations. One movie is enough, and a CPU will do:
# about a minute in 2D, and five in 3D. What that is worth is measured on [three real movies](../benchmarks/learned_real.ipynb), with a curve against the
# number of clicks, and on [simulated embryos](../benchmarks/learned_tracking.ipynb).
#
# ## What to annotate
#
# - Mark the centre of a cell in every frame of a stretch. Many short stretches teach more than a few long ones.
# - Follow **both** daughters of a division. One daughter alone says that the cell did not divide.
# - **Choose cells at random**, dim, deep and crowded ones too. The detector learns that whatever looks unlike all of your cells is not a cell.
# - Never mark background, and leave the other cells alone. They do no harm.
#
# ## Train, and track
#
# These are **real** myoblasts in phase contrast (Ker et al. 2018), with a fifth of them annotated. This page cuts the training down to seconds. With your
# own data, leave out `overrides`.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import cellmri
from cellmri.base.datasets import fetch_dataset

dish, work = fetch_dataset("myoblasts"), Path(mkdtemp())
os.environ["CELLMRI_LEDGER"] = str(work / "ledger")  # This page keeps out of your own ledger.
quick = [f"events.{change}" for change in ("train.epochs=3", "train.link_steps=16", "train.division_steps=16")]
run = cellmri.train((dish / "movie.tif", dish / "sparse.csv"), work / "run", overrides=quick, say=len)
run.to_frame()

# %%
tracks = cellmri.track(dish / "movie.tif", model=work / "run")
score = cellmri.score(tracks, dish / "truth.csv", reach_um=15, dense=True)
assert score.dense["node_f1"] > 0.75
score

# %%
tracks.plot()

# %% [markdown]
# The movie may also be an array, with `voxel=`, and the annotations a DataFrame. For several movies give a dict of such pairs by name, or a folder in
# which each movie has truth of the same name, such as `fish1_a.zarr` and `fish1_a.geff`. The embryo is the name up to the first underscore. The command
# line takes such a folder:
#
# ```sh
# cellmri cells train movies/ --out run
# cellmri cells track new.zarr --model run --out tracks.geff
# ```
#
# Look at `truth.png` in the run, which draws your annotations over the image. If training is interrupted, the same call goes on from the last finished
# epoch. On a CPU with the same number of threads, it ends with the very same weights. A movie with another voxel size is resampled to the model's. Its
# cells should be about the same size in µm, and a 2D model does not take a 3D movie.
#
# ## How good is it on my data?
#
# You will seldom have complete truth to score against, as we did above. `cellmri.cells_oof` takes the same arguments, and holds out some of your
# annotations in turn. It scores them beside the untrained tracker, writes `report.html`, and leaves a final model too. Add `dense=True` if the truth
# holds every cell; fits, choices and verdicts then go by the dense score.
#
# ```sh
# cellmri cells oof movies/ --out run
# cellmri cells track new.zarr --model run --ensemble --out tracks.geff   # the folds together, in place of the final model
# ```
#
# | `--group-by` | Holds out | The score then speaks for | The default for |
# |---|---|---|---|
# | `embryo` | whole embryos | a new embryo | several videos |
# | `video` | whole videos | another field of a known embryo; crops that overlap still leak | |
# | `lineage` | bundles of whole family trees | other cells in the same frames | one movie |
# | `block` | stretches of time, `parts.buffer` frames apart | another time in the same movie | one movie, if dense |
#
# The last two cut each video into `parts.count` parts. Every result names its unit, as in `sealed by block`. A part's lineage is stored under a name such
# as `fly@16-30`, with a block's frames counted from 0. Sparse truth cannot see false cells, so read the number of nodes beside the score, and look at the
# report's pictures. `--seeds 3` trains everything three times, so that a verdict covers the luck of training.
#
# ## Try other graph settings in seconds
#
# ```sh
# cellmri cells replay run --set events.infer.threshold=0.6 --set events.repair.steps=prune
# ```
#
# Each fold keeps its networks' raw output in `fold_K/ep_NNNN/captures/`. The manifest there names the fold, the split, the SHA-256 of the weights, the
# epoch, the recipe, the inference settings and the videos, and all are checked on loading. `cells replay` runs the graph stages on that output, and
# scores each stage. It can change `linker`, `refine`, `link.*`, `ilp.*`, `repair.*`, and `infer.threshold` down to `infer.floor`. The same `--set` works
# with `cells track --model`.
#
# ## Recipes
#
# | `--recipe` | What it is |
# |---|---|
# | `events` | The default. Calibrated logits are costs in one programme of links, gaps, divisions and false detections. Positions are then refined. |
# | `anchor` | For bright nuclei: detections above 0.97, an ILP, then [five repairs](repair_a_lineage.ipynb), with a Center model to confirm gaps. |
# | `anchor-scaled` | The same with its distances scaled to your cells. The stock ones suit nuclei about 10 µm apart. |
# | `events-gpu`, `anchor-gpu` | The same with full-size networks and 100 epochs. Add `--devices 0,1` for a fold on each GPU. |
# | `blobs` | No networks: the blob detector, with fitted event costs. Tables of detections always take this path. |
#
# On a GPU, training and inference use mixed precision. The full-size recipes have never been trained to the end, so their epochs and rates are starting points.
#
# | Setting | Change it when |
# |---|---|
# | `train.epochs` | You have many annotations, and the detector's loss in `final/fold.ipynb` is still falling. |
# | `train.choose_from = 4, 8, 16` | You want the epoch chosen. Each fold uses an inner split, never the scored videos, and takes twice as long. |
# | `infer.detection_views = 8` | In 3D, you can afford eight passes: centre maps are averaged over the flips and quarter turns in XY. In 2D they always are. |
# | `infer.association_views = 8` | The same for link scores, independently. |
# | `infer.tile_voxels` | Memory runs out: a CPU works on up to eight tiles at once. Smaller tiles give the same result. |
# | `network.step_um = Z, Y, X` | The measured grid, which is in the run's `settings.ini`, is not about a quarter of a cell. |
# | `network.border = 0` | You count a cell as soon as any of it shows, or your score charges little for false cells, as the competition's does. |
# | `train.kappa` | Debris is detected (raise it from 0.4), or unannotated cells are not (lower it). |
#
# ## When it stops
#
# | Message | Cause |
# |---|---|
# | The truth lies outside the image, or in one corner | Truth and image are in different units, or the voxel size is wrong. |
# | The truth does not lie on its cells | The same, or swapped axes. If the annotations are right, set `train.check_truth = false`. |
# | The loss became nan | `train.learning_rate` is too high, or the movie has extreme values. |
# | The weights are missing or damaged; a stored output has changed | A file is not the one that was hashed. Restore it, or make a new run. |
# | The model was trained on 2D (or 3D) movies | Train one for this kind of movie. |
