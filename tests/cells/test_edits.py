import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmri.base.errors import InputError
from cellmri.cells.errors.counterfactuals import DELTAS, joint_score_delta, score_deltas
from cellmri.cells.errors.incremental_score import _Pairing
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.matching.divisions import pair_off
from cellmri.cells.metric import audit, score_lineages
from cellmri.cells.repair.edits import KINDS, apply_edits, edited, interpret, read_edits


def crowded_pair(rng, grid):
    """A truth that divides often, and a copy with jitter, misses, strays, merges, third children and skipped frames."""
    frames, places, edges = [0, 0], list(rng.uniform(0, 16, (2, 2))), []
    for node, frame in enumerate(frames):
        for _ in range(rng.choice([0, 1, 2], p=[0.05, 0.6, 0.35]) if frame < 4 else 0):
            edges.append((node, len(frames)))
            frames.append(frame + 1)
            places.append(places[node] + rng.normal(0, 5, 2))
    count = len(frames)
    truth = Lineage.from_ids(range(count), frames, np.round(np.array(places) / grid) * grid, edges)
    copies = np.append(np.arange(count), rng.integers(count, size=3))
    times, seen = truth.frames[copies], truth.positions[copies, 1:] + rng.normal(0, 2, (len(copies), 2))
    strays = [(a, b) for a, b in rng.integers(len(copies), size=(12, 2)) if 0 < times[b] - times[a] <= 2]
    links = [edge for edge in edges if rng.random() < 0.75] + strays
    pred = Lineage.from_ids(range(len(copies)), times, np.round(seen / grid) * grid, links)
    return pred.keep_nodes(rng.random(len(pred)) < 0.9), truth


def sensible_edits(pred, rng, grid, count):
    rows = []
    for kind in rng.choice(KINDS, count if len(pred) else 0):
        source = rng.integers(len(pred))
        later = pred.ids[np.isin(pred.frames - pred.frames[source], [1, rng.choice([1, 2])])]
        if kind == "remove_edge":
            later = pred.ids[pred.edges[pred.edges[:, 0] == source, 1]]
        target, other = rng.choice(later, 2) if len(later) else (-1, -1)
        z, y, x = np.round((pred.positions[source] + rng.normal(0, 4, 3) * [0, 1, 1]) / grid) * grid
        other = other if rng.random() < 0.4 else -1
        rows.append((kind, pred.ids[source], target, other, pred.frames[source] + 1, z, y, x))
    table = pd.DataFrame(rows, columns=["kind", "source", "target", "other", *"tzyx"])
    while True:
        try:
            interpret(pred, table)
        except InputError as error:
            table = table.drop(int(str(error).split()[4]))
        else:
            return table


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(["local", "component"]), st.sampled_from([1e-6, 1, 4]))
def test_a_price_equals_rescoring_from_scratch(seed, rules, grid):
    """On the coarse grids, many distances tie and some nodes coincide."""
    rng = np.random.default_rng(seed)
    pred, truth = crowded_pair(rng, grid)
    base = audit(pred, truth, rules=rules)
    edits = sensible_edits(base.pred, rng, grid, 30)
    prices = score_deltas(pred, truth, edits, rules=rules)
    for edit, price in zip(interpret(base.pred, edits), prices[DELTAS].to_numpy(), strict=True):
        after = edited(base.pred, [edit])
        afresh = np.subtract([*audit(after, truth, rules=rules).counts, len(after)], [*base.counts, len(pred)])
        assert price.tolist() == afresh.tolist(), edit


@pytest.mark.parametrize("rules", ["local", "component"])
def test_the_pooled_price_and_the_set_equal_rescoring(rules):
    rng = np.random.default_rng(1)
    pairs = {name: crowded_pair(rng, 1e-6) for name in "abc"}
    pred, truth = (
        {name: audit(*pair).pred if side == 0 else pair[1] for name, pair in pairs.items()} for side in (0, 1)
    )
    edits = sensible_edits(pred["b"], rng, 1e-6, 25).assign(video="b")

    def gain(rows):
        after = score_lineages(pred | {"b": apply_edits(pred["b"], rows)}, truth, rules=rules, dense=True)
        return after.total - score_lineages(pred, truth, rules=rules, dense=True).total

    alone = [gain(edits.loc[[row]]) for row in edits.index]
    assert score_deltas(pred, truth, edits, rules=rules, dense=True)["delta_score"].tolist() == pytest.approx(alone)
    whole = joint_score_delta(pred, truth, edits, rules=rules, dense=True)["delta_score"]
    assert whole.tolist() == pytest.approx([gain(edits), sum(alone), gain(edits) - sum(alone)])
    assert abs(whole["interaction"]) > 1e-6


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("frok,0,1", "Did you mean 'fork'"),
        ("add_edge,0,99", "node 99, which is not in the lineage"),
        ("add_edge,0,1", "row 2 cannot be made: that edge exists"),
        ("add_edge,2,0", "later frame"),
        ("add_edge,0,", "needs a target"),
        ("fork,2,3", "has 0 children"),
        ("add_node,,", "needs a frame"),
        ("bridge_fork,0,3", "within two frames"),
    ],
)
def test_a_senseless_edit_is_named(tmp_path, row, message):
    (tmp_path / "edits.csv").write_text(f"kind,source,target\n{row}\n")
    with pytest.raises(InputError, match=message):
        apply_edits(sketch("0:0 1:0 2:0", "3:0"), read_edits(tmp_path / "edits.csv"))


def test_no_edits_and_large_ids(tmp_path):
    lineage = Lineage.from_ids([2**62 + 1, 2**62 + 2], [0, 1], [(0, 0), (0, 1)], [])
    (tmp_path / "edits.csv").write_text(f"kind,source,target\nadd_edge,{2**62 + 1},{2**62 + 2}\n")
    edits = read_edits(tmp_path / "edits.csv")
    assert score_deltas(lineage, sketch("0:0 1:0"), edits)["delta_score"].tolist() == [1]
    assert joint_score_delta(lineage, sketch("0:0 1:0"), edits[:0])["delta_score"].tolist() == [0, 0, 0]


forks = st.frozensets(st.integers(0, 4), max_size=3)


@given(st.lists(st.tuples(forks, forks), min_size=1, max_size=6))
def test_pairing_a_cluster_again_equals_pairing_every_division(changes):
    before, after = ([set(offer) for offer in side] for side in zip(*changes, strict=True))
    paired = pair_off(before, 5)
    gained = _Pairing(before, paired.tolist(), 5).gained(dict(enumerate(map(frozenset, after))))
    assert gained == (pair_off(after, 5) >= 0).sum() - (paired >= 0).sum()
