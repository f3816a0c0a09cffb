# %% [markdown]
# # What are a few annotations worth?
#
# **Simulated** data: no public 3D movie has a checked lineage. Eight embryos with two videos each, 3% of cells annotated, two folds by
# embryo. Three trackers are compared on the same held-out videos: the untrained one, learned `events`, and `anchor`.
#
# The simulator's defaults were fixed first, and development used seeds 0, 2718 and 31415. This page's seed was used for nothing else.

# %% tags=["parameters"]
seed = 1618
embryos = 8
train_anchor = False  # True doubles the time, by adding a run of the whole `anchor` recipe.

# %%
import os
import time
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from IPython.utils.capture import capture_output

from cellmri.app.cells_oof import cells_oof
from cellmri.cells.formats import read_lineages
from cellmri.cells.metric import score_lineages
from cellmri.cells.movies import open_movie
from cellmri.cells.plots import plot_scores
from cellmri.cells.recipes import cell_recipe
from cellmri.cells.results.replay import replay
from cellmri.cells.results.reports import stage_table
from cellmri.cells.simulate import simulate_embryos
from cellmri.evidence.verdict import paired_bootstrap

work = Path(os.environ.get("CELLMRI_BENCHMARKS") or mkdtemp()) / f"learned-{seed}-{embryos}"  # Set it to keep the runs.
os.environ["CELLMRI_LEDGER"] = str(work / "ledger")
if not (work / "data").exists():
    simulate_embryos(work / "data", embryos=embryos, videos=2, seed=seed)
sparse, complete = (read_lineages(work / "data" / part) for part in ("train", "complete"))
annotated, cells = (sum(map(len, truth.values())) for truth in (sparse, complete))
divisions = sum((truth.child_counts == 2).sum() for truth in sparse.values())
print(f"{annotated:,} of {cells:,} nodes are annotated ({annotated / cells:.1%}), with {divisions} divisions.")

# %% [markdown]
# `events` is `cellmri cells oof DATA --out RUN --folds 2 --no-final`.
#
# `anchor` is its ILP and its five repairs with their stock values, replayed on the network outputs of that run. So it has the same training
# budget to the step, and the very same detector and link scorer. Its threshold of 0.97 belongs to a detector with another loss, so it
# gets the best of three, chosen on the held-out videos, which favours it. With `train_anchor`, a fourth is the whole recipe, with networks of its own
# trained for as many steps, its Center model and its eight views.

# %%
with capture_output():
    events = cells_oof(work / "data" / "train", work / "events", folds=2, final=False)
as_anchor = ["linker=anchor", "refine=false", f"repair.steps={','.join(cell_recipe('anchor').repair.steps)}"]
start, anchors = time.process_time(), {}
for level in (0.2, 0.35, 0.6):
    replayed = replay(events, [f"events.{change}" for change in (*as_anchor, f"infer.threshold={level}")])
    anchors[f"threshold {level}"] = replayed.stages, replayed.lineages
print(f"A replay of all {len(sparse)} videos took {(time.process_time() - start) / 3:.0f} s of CPU time.")
if train_anchor:
    with capture_output():
        whole = cells_oof(work / "data" / "train", work / "anchor", recipe="anchor", folds=2, final=False)
    anchors["whole recipe"] = whole.stage_scores(), read_lineages(work / "anchor" / "oof")

finals = {name: list(stages.values())[-1] for name, (stages, _) in anchors.items()}
best = max(finals, key=lambda name: finals[name].edge_jaccard)
anchor_stages, anchor_lineages = anchors[best]
scores = {"untrained": events.score(unfitted=True), "anchor": finals[best], "events": events.score()}
print("anchor's edge Jaccard:", ", ".join(f"{score.edge_jaccard:.4f} ({name})" for name, score in finals.items()))


def summary(scores):
    def counts(score, kind):
        return "/".join(str(score.counts[f"{kind}_{outcome}"].sum()) for outcome in ("tp", "fp", "fn"))

    rows = {
        name: (
            score.total,
            score.edge_jaccard,
            counts(score, "edge"),
            score.division_jaccard,
            counts(score, "division"),
        )
        for name, score in scores.items()
    }
    columns = ["score", "edge Jaccard", "edge TP/FP/FN", "division Jaccard", "division TP/FP/FN"]
    return pd.DataFrame(rows.values(), list(rows), columns).round(4)


print(f"Grade of events: {events.origin.grade}")
summary(scores)

# %% [markdown]
# ## Paired differences
#
# Whole embryos are resampled, and each Jaccard is pooled afresh.


# %%
def gain(a, b, kind="edge"):
    def jaccard(score):
        embryo = score.counts["video"].str.partition("_")[0]
        sums = score.counts.groupby(embryo)[[f"{kind}_tp", f"{kind}_fp", f"{kind}_fn"]].sum().to_numpy()
        return lambda counts: counts @ sums[:, 0] / (counts @ sums.sum(axis=1))

    return paired_bootstrap(jaccard(a), jaccard(b), embryos, "embryo", np.random.default_rng(0))


for kind in ("edge", "division"):
    for rival in ("untrained", "anchor"):
        print(f"{kind} Jaccard, events - {rival}: {gain(scores[rival], scores['events'], kind)}")
plot_scores(scores, by="embryo")

# %% [markdown]
# ## Against every cell
#
# A simulation knows the other 97% too. The same out-of-fold lineages, scored against the complete truth:

# %%
untrained = read_lineages(work / "events/fold_0/unfitted") | read_lineages(work / "events/fold_1/unfitted")
tracked = {"untrained": untrained, "anchor": anchor_lineages, "events": read_lineages(work / "events" / "oof")}
in_full = {name: score_lineages(lineages, complete) for name, lineages in tracked.items()}
for rival in ("untrained", "anchor"):
    print(f"edge Jaccard, events - {rival}: {gain(in_full[rival], in_full['events'])}")
summary(in_full)

# %% [markdown]
# Light fades with depth, and a detector that learns what is not a cell might give up on the dim ones.
# This is the share of true nodes that is found in each third of the depth.

# %%
from cellmri.cells.matching.nodes import match_nodes

depths = np.concatenate([truth.positions[:, 0] for truth in complete.values()])
found = {
    name: np.concatenate([match_nodes(truth, lineages[video], 3) >= 0 for video, truth in complete.items()])
    for name, lineages in tracked.items()
}
pd.DataFrame(found).groupby(pd.cut(depths, 3, labels=["shallow", "middle", "deep"]), observed=True).mean().round(3)

# %% [markdown]
# ## In half precision
#
# The same models track their held-out videos again in bfloat16, as a GPU would, here on the CPU. A few close calls fall the other way.
# Among all cells they cancel out, but among the annotated ones a single division is worth about 0.002.

# %%
os.environ["CELLMRI_HALF"] = "1"
trackers, folds = {fold: events.tracker(fold) for fold in events.folds}, events.split.set_index("video")["fold"]
halved = {
    video: trackers[fold].track(open_movie(work / "data/train" / f"{video}.zarr")) for video, fold in folds.items()
}
del os.environ["CELLMRI_HALF"]
for name, truth, full in [("annotated", sparse, scores["events"]), ("all", complete, in_full["events"])]:
    print(f"On {name} cells, the score moves by {score_lineages(halved, truth).total - full.total:+.4f}")

# %% [markdown]
# ## After each stage
#
# `anchor`'s repairs do not know about jumps of the stage, and its pruning removes the short tracks of cells that pass through the edge of
# these small fields. So we also compare with the stage at which it is best.

# %%
peak = max(anchor_stages, key=lambda stage: anchor_stages[stage].edge_jaccard)
print(f"edge Jaccard, events - anchor after {peak[2:]}: {gain(anchor_stages[peak], scores['events'])}")
staged = {"events": events.stage_scores(), "anchor": anchor_stages}
pd.concat({name: stage_table(stages).set_index("stage") for name, stages in staged.items()}).round(4)
