from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from cellmri.app.cells_repair import cells_repair
from cellmri.base.errors import InputError
from cellmri.cells.detections import read_detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.linking.anchor_ilp import select_links
from cellmri.cells.metric import score_lineages
from cellmri.cells.recipes import Tracker, cell_recipe
from cellmri.cells.repair.pipeline import REPAIRS, RepairSettings, repair
from cellmri.cells.repair.steps import GapSettings, SafeDivisionSettings, add_safe_divisions, close_gaps, relink

ANCHOR = RepairSettings(
    steps=("relink", "prune", "gaps", "divisions", "smooth"), divisions=SafeDivisionSettings(max_share=1)
)


def wanderers(seed, cells=25, frames=12):
    rng = np.random.default_rng(seed)
    places = rng.uniform(0, 40, (cells, 3)) + rng.normal(0, 1.2, (frames, cells, 3)).cumsum(axis=0)
    ids = np.arange(frames * cells)
    whole = Lineage.from_ids(ids, ids // cells, places.reshape(-1, 3), np.column_stack([ids[:-cells], ids[cells:]]))
    return whole.keep_nodes(rng.random(len(ids)) > 0.08)


def drawn(lineage, scale=1):
    return sorted((lineage.positions[lineage.edges].reshape(-1, 6) / scale).round(6).tolist())


def anchor_cost(edges, chances, nodes):
    children, parents = (np.bincount(ends, minlength=nodes) for ends in edges.T)
    if children.max() > 2 or parents.max() > 1:
        return np.inf
    used = children + parents > 0
    return -chances.sum() + 0.1 * ((parents[used] == 0).sum() + (children[used] == 0).sum()) + (children == 2).sum()


@pytest.mark.parametrize("seed", range(8))
def test_the_programme_finds_the_cheapest_of_all_lineages(seed):
    rng = np.random.default_rng(seed)
    possible = [(i, j) for i, j in product(range(9), repeat=2) if j // 3 == i // 3 + 1]
    edges, chances = rng.permutation(possible)[:9], rng.choice([0.55, 0.8, 0.92, 0.99], 9)
    candidates = Lineage.from_ids(range(9), np.arange(9) // 3, np.zeros((9, 3)), edges)
    found = select_links(replace(candidates, edge_data={"probability": chances}))
    best = min(anchor_cost(edges[list(on)], chances[list(on)], 9) for on in product([False, True], repeat=9))
    assert anchor_cost(found.edges, found.edge_data["probability"], 9) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(3))
def test_repairs_are_pure_valid_and_blind_to_ids_order_and_scale(seed):
    lineage, rng = wanderers(seed), np.random.default_rng(seed)
    before, repaired = drawn(lineage), repair(lineage, ANCHOR)
    assert drawn(lineage) == before != drawn(repaired)
    assert repaired.parent_counts.max() == 1 and repaired.child_counts.max() <= 2
    assert (np.diff(repaired.frames[repaired.edges]) == 1).all() and len(set(repaired.ids)) == len(repaired)

    order, ids = rng.permutation(len(lineage)), 2**63 - 1 - rng.permutation(len(lineage))
    shuffled = Lineage.from_ids(ids[order], lineage.frames[order], lineage.positions[order], ids[lineage.edges])
    assert drawn(repair(shuffled, ANCHOR)) == drawn(repaired)

    auto, large = replace(ANCHOR, scale=None), replace(lineage, positions=lineage.positions * 8)
    assert drawn(repair(large, auto), 8) == drawn(repair(lineage, auto))


@pytest.mark.parametrize("step", REPAIRS)
@pytest.mark.parametrize("lineage", [sketch(), sketch("0:0"), sketch("0:0 3:0 4:1", "3:2 4:1", "0:0 1:1", "0:0 1:2")])
def test_empty_and_odd_lineages_are_ordinary_input(step, lineage):
    repaired = repair(lineage, RepairSettings(steps=(step,), scale=None))
    assert (step == "fill" or set(repaired.ids) <= set(lineage.ids)) and np.isfinite(repaired.positions).all()


def test_the_tight_gate_is_served_first_and_probability_breaks_near_ties():
    assert drawn(relink(sketch("0:0", "0:10", "1:2", "1:-9"))) == drawn(sketch("0:0 1:2"))
    assert drawn(relink(sketch("0:0", "1:9"))) == drawn(sketch("0:0 1:9"))
    candidates = replace(sketch("0:0 1:2", "0:0 1:-2.5"), edge_data={"probability": np.array([0.1, 0.9])})
    assert drawn(relink(candidates, candidates=candidates)) == drawn(sketch("0:0 1:-2.5"))


def test_a_gap_reuses_a_detection_that_was_left_out_and_keeps_columns():
    candidates = replace(sketch("0:0 1:0", "3:0 4:0", "2:3", "2:40"), node_data={"score": np.arange(6) / 10})
    closed = close_gaps(candidates.keep_nodes(candidates.frames != 2), candidates=candidates)
    assert closed.ids.tolist() == [0, 1, 2, 3, 4] and closed.node_data["score"][4] == 0.4 and len(closed.edges) == 4


def test_caps_keep_the_nearest():
    gaps = sketch("0:0 1:0", "3:8 4:8", "0:50 1:50", "3:52 4:52")
    assert close_gaps(gaps, GapSettings(max_new=1, max_new_share=1)).positions[8:, 2].tolist() == [51]
    orphans = sketch("0:20 1:17", "1:24", "0:60 1:57", "1:62")
    assert add_safe_divisions(orphans, SafeDivisionSettings(max_share=0.5)).child_counts[[0, 3]].tolist() == [1, 2]


def test_a_users_own_step(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def early(lineage, candidates):\n    return lineage.keep_nodes(lineage.frames < len(candidates))\n"
        "def forgetful(lineage):\n    pass\n"
    )
    lineage, mine = sketch("0:0 1:0 2:0"), tmp_path / "mine.py"
    assert len(repair(lineage, RepairSettings(steps=(f"{mine}:early", "smooth")), candidates=sketch("0:0 1:0"))) == 2
    with pytest.raises(InputError, match="forgetful returned NoneType"):
        repair(lineage, RepairSettings(steps=(f"{mine}:forgetful",)))
    with pytest.raises(InputError, match="Did you mean 'smooth'"):
        repair(lineage, RepairSettings(steps=("smoth",)))


def test_the_default_repair_keeps_a_real_trackers_divisions(cli, shared, tmp_path):
    given = shared / "data/drosophila/tgmm-lineage.csv"
    cli("cells", "repair", given, "--voxel", 2.03, 0.406, 0.406, "--out", tmp_path / "out.csv")
    assert (read_lineage(tmp_path / "out.csv").child_counts == 2).sum() == 53


@pytest.mark.parametrize("name", ["worm", "nuclei", "myoblasts", "epidermis"])
def test_the_default_repair_leaves_a_sound_lineage_alone(shared, name):
    sizes = cells_repair(shared / "data" / name / "truth.csv").to_frame()[["nodes", "edges", "divisions"]]
    assert len(sizes) == 3 and len(sizes.drop_duplicates()) == 1


@pytest.mark.parametrize(("recipe", "gain"), [("events", 0), ("anchor-scaled", 0.02)])
def test_the_default_repair_does_not_lower_an_ascidians_score(shared, recipe, gain):
    found, truth = (
        read_detections(shared / "data/ascidian/Pm02.detections.csv"),
        read_lineage(shared / "data/ascidian/Pm02.truth.csv"),
    )
    linked = Tracker(cell_recipe(recipe)).solve(found[found.frames < 35]).stages[0][1]
    before, after = (
        score_lineages(one, truth.keep_nodes(truth.frames < 35), dense=True)
        for one in (linked, *cells_repair(linked).lineages.values())
    )
    assert after.total >= before.total + gain and after.counts["division_tp"][0] >= before.counts["division_tp"][0]
