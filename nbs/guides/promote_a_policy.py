# %% [markdown]
# # Promote an edit policy
#
# A *policy* learns from a run's held-out errors how to edit lineages where there is no truth. There are two. **Edge replacement** moves the
# end of a link to an unclaimed node. **Division recovery** gives a cell its second daughter, across a missed frame if need be. Each is
# deployed only if it passes every gate.
#
# ```sh
# cellmri cells oof $CELLMRI_DATA/ascidian --dense --recipe anchor-scaled --out anchor
# cellmri cells policy anchor --out anchor-policy
# cellmri cells link new.detections.csv --model anchor-policy --out new.csv
# ```
#
# The second command prints a verdict table for each policy, and writes a new run with `report.html`, `gates.csv`, `edits.csv` and
# `policies.json`. A policy that fails is saved there as disabled. `cells track --model` and `cells link --model` apply the enabled ones after
# the all-data model. On these embryos, division recovery is promoted on top of `anchor`; the [benchmark](../benchmarks/edit_policies.ipynb)
# has the figures for both policies on both recipes.
#
# ## On any tracker's output
#
# In Python, a policy needs only lineages and truth. To be quick, we take the first 30 frames of each embryo (**real** motion and divisions,
# **simulated** detector errors) and the untrained `anchor` tracker. For your own tracker, leave out `candidates`, and vouch that its lineages
# are held out with `Provenance("mine", basis="declared")`.

# %%
import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.detections import read_detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.policies import apply_policies
from cellmri.cells.recipes import Tracker, cell_recipe
from cellmri.cells.trials import PolicySettings, try_policies

data, tracker, videos = fetch_dataset("ascidian"), Tracker(cell_recipe("anchor-scaled")), []
for name in ("Pm02", "Pm03", "Pm04", "Pm05", "Pm06", "Pm07"):
    detections, truth = read_detections(data / f"{name}.detections.csv"), read_lineage(data / f"{name}.truth.csv")
    lineage, early = tracker.link(detections[detections.frames < 30]), truth.keep_nodes(truth.frames < 30)
    videos.append(HeldOutVideo({"embryo": name, "video": name}, lineage, early, provenance=tracker.provenance))

(evaluation,) = try_policies(videos, PolicySettings(steps=("recovery",), folds=3), dense=True)
assert evaluation.policy.enabled and evaluation.after.objective > evaluation.before.objective + 0.02
evaluation.promotion

# %%
cellmri.score(apply_policies(videos[0].lineage, [evaluation.policy]), videos[0].truth, dense=True)

# %% [markdown]
# ## Reading the verdict
#
# Each [gate](../cells/20_promotion.ipynb) is one way for a gain to be false, and they [do refuse](../benchmarks/edit_prices_and_gates.ipynb)
# noise. Their limits are `policy.gates.*` in the recipe, and are written into the new run before anything is fitted. If you loosen one after
# seeing the table, the result is no longer held out.
#
# - **Three roles.** Some embryos fit the policy, others pick its threshold, and others score it, in rotation.
#   With fewer than three embryos the roles are split by video, and the result says so. With fewer than three videos,
#   make the run with `--group-by block` or `lineage`, and the roles follow.
# - **Six videos** are the fewest that can pass the `bootstrap` gate.
# - **`firing`** matters with sparse truth: the score sees only edits on annotated cells, so the policy must not behave differently on the rest.
# - **`calibration`** fails if no threshold gave enough judged edits that mostly help.
#   With a handful of annotated divisions, that is the usual outcome.
#
# | Setting, under `policy.` | Default | |
# |---|---|---|
# | `steps` | `replacement, recovery` | Each is judged on top of those promoted before it. |
# | `caps.per_video`, `caps.share` | 2000, 0.04 | The most edits in a video, and as a share of its edges. |
# | `recovery.bridges` | true | With false, only forks that need one new edge. |
# | `recovery.use_center` | true | Use the support of each fold's own Center model, if the run has one. |
# | `calibration.min_edits`, `.min_precision`, `.max_harmful` | 5, 0.5, 0.35 | What a threshold must achieve. |
#
# Change one with `--set anchor-scaled.policy.steps=recovery`.
#
# ## Would a second seed help?
#
# ```sh
# cellmri cells blend seed0 seed1 --weight 0.5 --weight 0.25 --search "ilp.min_probability=0.5|0.3|0.1"
# ```
#
# This prints the [four-way table and the oracle's uplift](../cells/23_ensembling.ipynb), and two held-out gains. The *fixed* gain blends
# at the first weight and keeps the first run's best graph settings. The [*joint* gain](../cells/23_ensembling.ipynb) searches the weight,
# the low-margin and consensus gates and the graph settings together. Blended candidates go through the `anchor` graph stages. The command
# measures, and writes no model; to track with a blend, call `blend_candidates`, `select_links` and `repair`.
