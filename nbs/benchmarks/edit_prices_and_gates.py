# %% [markdown]
# # Pricing edits, and gates that can fail
#
# How fast is an edit [priced](../cells/17_errors/03_counterfactuals.ipynb)? And do the [gates](../cells/20_promotion.ipynb) refuse what they should,
# and pass what they should?

# %% tags=["parameters"]
trials = 1000

# %%
import platform
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.cells.errors.counterfactuals import DELTAS, score_deltas
from cellmri.cells.formats import read_lineage
from cellmri.cells.matching.dense import edge_keys
from cellmri.cells.metric import COUNTS, Score, score_lineages
from cellmri.cells.promotion import judge_change
from cellmri.cells.repair.edits import apply_edits, pairs_ahead

print(f"{platform.machine()}, one core, Python {platform.python_version()}")

# %% [markdown]
# ## Speed
#
# Truth is the **real** lineage of the largest ascidian embryo (Guignard et al. 2020). It is dense and has 501 divisions, which is the slow
# case: every edit meets truth. The prediction is **simulated** from it, with 1 µm of jitter and 5% of the edges lost. Each edit adds or
# removes an edge of up to 14 µm. Our time is the whole call, with the first scoring and matching. The peer is the plain way, making an edit
# and scoring afresh, which also checks our answers. Times are the process's CPU seconds.

# %%
rng, truth = np.random.default_rng(0), read_lineage(fetch_dataset("ascidian") / "Pm02.truth.csv")
pred = replace(truth, positions=rng.normal(truth.positions, 1)).keep_edges(rng.random(len(truth.edges)) > 0.05)
everyone = np.ones(len(pred), dtype=bool)
pairs = rng.permutation(pairs_ahead(pred, everyone, everyone, 1, 14))[:30000]
present = np.isin(edge_keys(pairs, len(pred)), edge_keys(pred.edges, len(pred)))
edits = pd.DataFrame(pred.ids[pairs], columns=["source", "target"]).assign(
    kind=np.where(present, "remove_edge", "add_edge")
)

speeds = {}
for rules in ("local", "component"):
    start = time.process_time()
    prices = score_deltas(pred, truth, edits, rules=rules)
    ours = len(edits) / (time.process_time() - start)
    base, sample = (
        score_lineages(pred, truth, rules=rules).counts[COUNTS],
        prices[prices["delta_division_tp"] != 0].head(8),
    )
    start = time.process_time()
    afresh = [
        score_lineages(apply_edits(pred, edits.loc[[row]]), truth, rules=rules).counts[COUNTS] - base
        for row in sample.index
    ]
    peer = len(sample) / (time.process_time() - start)
    assert pd.concat(afresh).to_numpy().tolist() == sample[DELTAS[:6]].to_numpy().tolist()
    speeds[rules] = {"edits a second": round(ours), "by scoring afresh": round(peer, 1), "ratio": round(ours / peer)}
print(f"{len(edits):,} edits of {pred}")
pd.DataFrame.from_dict(speeds, "index")

# %% [markdown]
# ## Noise, and real gains
#
# **Simulated** counts for 40 videos of two embryos, of unequal sizes. In each trial, every video gains or loses edges by a normal draw with a
# standard deviation of 1% of its edges. With a mean of zero, any promotion is a false one. The other rows show what the caution costs. Only
# the six gates that look at scores are run, with their default limits; the others could only refuse more.

# %%
sizes = rng.lognormal(np.log(600), 0.5, 40).round()
videos = pd.DataFrame(
    {"video": [f"{embryo}_{field}" for embryo in "ab" for field in range(20)], "estimated_nodes": 20000}
)


def scored(gains=0.0, nodes=20000):
    """`gains` is the share of each video's edges that turn from missed to found."""
    found = (sizes * (0.85 + gains)).round()
    counts = {"edge_tp": found, "edge_fp": (0.04 * sizes).round(), "edge_fn": sizes - found}
    return Score(videos.assign(**counts, division_tp=0, division_fp=1, division_fn=1, nodes=nodes))


before, rates = scored(), {}
for mean, count in ((0, trials), (0.005, trials // 10), (0.01, trials // 10)):
    results = [judge_change(before, scored(rng.normal(mean, 0.01, 40)), seed=seed) for seed in range(count)]
    rises = np.mean([result.gates["gain"].passed for result in results])
    rates[mean] = {"trials": count, "score rises": rises, "promoted": np.mean([result.promoted for result in results])}
assert rates[0]["promoted"] <= 0.07
pd.DataFrame.from_dict(rates, "index").rename_axis("mean gain")

# %% [markdown]
# ## Three false gains
#
# Each raises the pooled score, and each is refused by the gate that is meant for it.

# %%
false_gains = {
    "one video carries it": (scored(np.where(np.arange(40) == sizes.argmax(), 0.14, 0)), "spread"),
    "one embryo loses": (scored(np.repeat([0.03, -0.003], 20)), "embryos"),
    "only the node count falls": (scored(nodes=19000), "node adjustment"),
}
for name, (after, gate) in false_gains.items():
    promotion = judge_change(before, after)
    assert after.total > before.total and promotion.failed[0] == gate
    print(f"{name}: {after.total - before.total:+.4f}, {promotion.outcome}\n  {promotion.gates[gate].reason}")
