# %% [markdown]
# # Against complete truth
#
# With sparse truth, a track on the background costs nothing: nobody said that there is no cell there. When truth holds *every* cell, silence
# is evidence too, and each node, edge and fork that truth lacks is an error. Three figures count them all:
#
# $$\text{edge Jaccard} = \frac{TP}{|E_\text{pred}| + |E_\text{true}| - TP} \qquad
# \text{node F1} = \frac{2\,\text{matched}}{|V_\text{pred}| + |V_\text{true}|} \qquad
# \text{division F1} = \frac{2\,TP_\text{division}}{\text{forks} + \text{true divisions}}$$
#
# Three more are the Cell Tracking Challenge's. They weigh the corrections that would turn the prediction into the truth, against the work of
# building the truth from nothing:
#
# | Correction | Weight | Counts in |
# |---|---|---|
# | add a missing node | 10 | DET, TRA |
# | delete a false node | 1 | DET, TRA |
# | add a missing edge | 1.5 | LNK, TRA |
# | delete a false edge between matched nodes | 1 | LNK, TRA |
# | turn a continuation into a division, or back | 1 | LNK, TRA |

# %%
#| default_exp cells.matching.dense

# %%
#| exporti
import numpy as np
import pandas as pd

from cellmri.cells.lineage import Flags, Floats, Ints, Lineage

DENSE_FIGURES = ["dense_edge_jaccard", "node_f1", "division_f1", "tra", "det", "lnk"]
DENSE_COUNTS = [
    *("true_nodes", "matched_nodes", "edges", "true_edges", "found_edges"),
    *("forks", "true_divisions", "found_divisions", "edge_corrections"),
]

# %% [markdown]
# ## The counts
#
# Every figure is a ratio of counts, so videos are pooled by adding theirs. An edge joins two tracks, and does not continue one, if it leaves a
# fork or enters a merge. The challenge compares all edges, those that skip frames included.


# %%
#| exporti
def edge_keys(edges: Ints, nodes: int) -> Ints:
    return edges[:, 0] * nodes + edges[:, 1]


def _between_tracks(lineage: Lineage) -> Flags:
    sources, targets = lineage.edges.T
    return np.asarray((lineage.child_counts[sources] > 1) | (lineage.parent_counts[targets] > 1))


def _edge_corrections(pred: Lineage, truth: Lineage, match: Ints) -> float:
    ends = match[pred.edges]
    matched = (ends >= 0).all(axis=1)
    rows = pd.Index(edge_keys(truth.edges, len(truth))).get_indexer(edge_keys(ends[matched], len(truth)))
    other_kind = _between_tracks(pred)[matched][rows >= 0] != _between_tracks(truth)[rows[rows >= 0]]
    return float(1.5 * (len(truth.edges) - len(other_kind)) + (rows < 0).sum() + other_kind.sum())


def dense_counts(pred: Lineage, truth: Lineage, match: Ints, edge_tp: int, division_tp: int) -> dict[str, float]:
    """The values of `DENSE_COUNTS` for one video. Neither lineage may have a repeated edge."""
    nodes, edges = (len(truth), int((match >= 0).sum())), (len(pred.edges), len(truth.edges), edge_tp)
    divisions = int((pred.child_counts >= 2).sum()), int((truth.child_counts == 2).sum()), division_tp
    return dict(zip(DENSE_COUNTS, (*nodes, *edges, *divisions, _edge_corrections(pred, truth, match)), strict=True))


# %% [markdown]
# ## The figures
#
# A comparison needs one number to go by. The *dense score* is the edge Jaccard plus a tenth of the division F1, which weighs the two as the
# sparse score does. `dense_sums` gives the numerator and denominator of each, for pooling any resample of videos.


# %%
#| exporti
def ratio(part: Floats, whole: Floats) -> Floats:
    """NaN where there is nothing to count."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan), dtype=np.float64)


def dense_sums(counts: pd.DataFrame) -> Floats:
    edges = counts["found_edges"], counts["edges"] + counts["true_edges"] - counts["found_edges"]
    divisions = 2 * counts["found_divisions"], counts["forks"] + counts["true_divisions"]
    return np.column_stack([*edges, *divisions]).astype(float)


def dense_figures(counts: pd.DataFrame) -> pd.DataFrame:
    """The `DENSE_FIGURES` of each row of counts, which also has the predicted `nodes`."""
    sums, matched, true_nodes = dense_sums(counts), counts["matched_nodes"], counts["true_nodes"]
    of_nodes = np.array([10 * (true_nodes - matched) + counts["nodes"] - matched, 10 * true_nodes], dtype=float)
    of_edges = np.array([counts["edge_corrections"], 1.5 * counts["true_edges"]], dtype=float)
    figures = [
        ratio(sums[:, 0], sums[:, 1]),
        ratio(2 * matched, counts["nodes"] + true_nodes),
        ratio(sums[:, 2], sums[:, 3]),
        *((1 - ratio(*work)).clip(min=0) for work in (of_nodes + of_edges, of_nodes, of_edges)),
    ]
    return pd.DataFrame(dict(zip(DENSE_FIGURES, figures, strict=True)), counts.index)


# %% [markdown]
# A tracker follows the one true cell perfectly, and a speck of debris as well. That halves its edge Jaccard. The challenge's measures are
# far more lenient, since deleting a node is a tenth of the work of adding one.

# %%
from cellmri.cells.lineage import sketch
from cellmri.cells.matching.nodes import match_nodes

truth = sketch("0:0 1:0 2:0")
pred = sketch("0:0 1:0 2:0", "0:50 1:50 2:50")
counts = dense_counts(pred, truth, match_nodes(pred, truth), edge_tp=2, division_tp=0)
figures = dense_figures(pd.DataFrame([counts]).assign(nodes=len(pred)))
assert np.allclose(figures[["dense_edge_jaccard", "node_f1", "det", "lnk"]], [0.5, 2 / 3, 0.9, 1])
figures.round(3)
