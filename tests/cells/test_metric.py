from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.examples import example
from cellmri.cells.formats import read_lineage, read_lineages
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.matching.dense import DENSE_FIGURES
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.metric import COUNTS, score, score_difference, score_lineages

RULES = ["local", "component"]


def counts(pred, truth, **options):
    return score_lineages(pred, truth, **options).counts[COUNTS].to_numpy()[0].tolist()


@pytest.fixture(scope="module")
def known_pairs(shared):
    voxel = (1.625, 0.40625, 0.40625)
    return [read_lineages(shared / f"checks/metric/{side}.csv.gz", voxel) for side in ("pred", "truth")]


@pytest.mark.filterwarnings("ignore:There is no prediction")
@pytest.mark.parametrize("rules", RULES)
def test_every_known_pair_has_its_listed_counts(shared, known_pairs, rules):
    expected = pd.read_csv(shared / "checks/metric/expected.csv").query("rules == @rules").set_index("video")[COUNTS]
    found = score_lineages(*known_pairs, rules=rules).counts.set_index("video")[COUNTS]
    assert len(found) == 594
    assert found.to_dict("index") == expected.to_dict("index")


@pytest.mark.filterwarnings("ignore:There is no")
@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    ("submission", "expected"),
    [
        ("classic", {"44b6_0113de3b": [37, 3, 13, 0, 1, 0, 0.7251], "44b6_0b24845f": [0, 0, 49, 0, 0, 0, 0]}),
        ("learned", {"44b6_0113de3b": [25, 8, 25, 0, 1, 0, 0.4464]}),
    ],
)
def test_real_submissions(shared, submission, expected, rules):
    data = shared / "data/biohub"
    table = score(data / f"{submission}-submission.csv", data / "truth", rules=rules).table().set_index("video")
    assert {
        video: table.loc[video, [*COUNTS, "adjusted_edge_jaccard"]].round(4).tolist() for video in expected
    } == expected


@st.composite
def lineages(draw):
    """Valid lineages on a coarse grid, so that distances tie and windows compete for nodes."""
    place = st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(0, 3))
    frames, positions, edges, slots = [], [], [], []
    for frame in range(draw(st.integers(1, 5))):
        start = len(frames)
        for position in draw(st.lists(place, max_size=5, unique=True)):
            if slots and draw(st.integers(0, 4)):
                edges.append((slots.pop(draw(st.integers(0, len(slots) - 1))), len(frames)))
            frames.append(frame)
            positions.append(np.multiply(position, 3.5))
        slots = 2 * list(range(start, len(frames)))
    return Lineage.from_ids(range(len(frames)), frames, positions, edges)


def shuffled(lineage, rng):
    ids, order = rng.choice(2**62, len(lineage), replace=False), rng.permutation(len(lineage))
    edges = ids[lineage.edges][rng.permutation(len(lineage.edges))]
    return Lineage.from_ids(ids[order], lineage.frames[order], lineage.positions[order], edges)


@given(lineages(), lineages(), st.sampled_from(RULES), st.integers(0, 99))
def test_ids_and_order_do_not_matter(pred, truth, rules, seed):
    rng = np.random.default_rng(seed)
    assert counts(shuffled(pred, rng), shuffled(truth, rng), rules=rules) == counts(pred, truth, rules=rules)


@given(lineages(), st.sampled_from(RULES))
def test_a_lineage_against_itself_is_perfect(lineage, rules):
    copy = shuffled(lineage, np.random.default_rng(0))
    assert counts(copy, lineage, rules=rules) == [len(lineage.edges), 0, 0, (lineage.child_counts == 2).sum(), 0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_tracks_that_cross_at_one_spot_are_told_apart(seed):
    crossing = sketch("0:0 1:10 2:20 3:20", "0:20 1:10.0 2:0", "1:10.0 2:-10")
    assert counts(shuffled(crossing, np.random.default_rng(seed)), crossing) == [6, 0, 0, 1, 0, 0]


@given(*[st.lists(st.integers(0, 25), min_size=4, max_size=4, unique=True)] * 2)
def test_matching_has_the_most_pairs_and_then_the_closest(guessed, known):
    def worth(pairs):
        gaps = [abs(guessed[p] - known[t]) for p, t in pairs if t >= 0 and abs(guessed[p] - known[t]) <= 7]
        return len(gaps), round(sum(1 / (1 + gap) for gap in gaps), 9)

    match = match_nodes(*(sketch(*(f"0:{x}" for x in side)) for side in (guessed, known)))
    assert worth(enumerate(match)) == max(worth(enumerate(order)) for order in permutations(range(4)))


def test_pooling_weights_videos_by_their_edges_and_adjusts_for_nodes():
    long, short = sketch("0:0 1:0 2:0 3:0"), sketch("0:0 1:0")
    truth = {"long": replace(long, estimated_nodes=8), "short": short}
    with pytest.warns(InputWarning) as caught:
        scored = score_lineages({"long": long, "stray": short}, truth)
    assert scored.total == pytest.approx((3 * 1.05 + 1 * 0) / 4)
    assert ["short" in str(caught[0].message), "stray" in str(caught[1].message)] == [True, True]
    assert "No node adjustment for short" in str(scored)


def test_dense_figures_by_hand():
    truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
    pred = sketch("0:20 1:20 2:10", "1:20 2:30 3:30", "0:80 1:77", "0:80 1:83")
    figures = score_lineages(pred, truth, dense=True).dense
    node_work, edge_work = 10 * 1 + 3, 1.5 * 1
    expected = [4 / 7, 10 / 14, 2 / 3, 1 - (node_work + edge_work) / 67.5, 1 - node_work / 60, 1 - edge_work / 7.5]
    assert figures.tolist() == pytest.approx(expected)


def test_dense_figures_use_the_local_rules_and_pool_by_counts():
    truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
    fake = sketch("0:20 1:20 2:10 3:30 4:90 5:90", "4:90 5:99")
    both = [score_lineages({"a": fake, "b": truth}, dict.fromkeys("ab", truth), rules=r, dense=True) for r in RULES]
    assert both[1].counts["division_tp"].tolist() == [1, 1]
    assert both[0].dense.equals(both[1].dense) and both[1].dense["division_f1"] == 2 * 1 / (2 + 2)


def test_a_dense_verdict_sees_debris_that_the_sparse_score_overlooks():
    truth = dict.fromkeys("abcdefgh", replace(sketch("0:0 1:0 2:0"), estimated_nodes=1e9))
    debris = dict.fromkeys(truth, sketch("0:0 1:0 2:0", "0:50 1:50 2:50"))
    sparse, dense = (
        score_difference(*(score_lineages(side, truth, dense=dense) for side in (truth, debris))).delta
        for dense in (False, True)
    )
    assert sparse == pytest.approx(0, abs=1e-6) and dense == -0.5


def test_the_command_leads_with_the_dense_figures_or_says_what_it_cannot_see(cli, shared, tmp_path):
    truth, sparse = (shared / "data/nuclei" / name for name in ("truth.csv", "sparse.csv"))
    shown = cli("cells", "score", sparse, truth, "--dense", "--reach", 10, "--table", tmp_path / "table.csv")
    table, marked = pd.read_csv(tmp_path / "table.csv"), len(pd.read_csv(sparse))
    assert shown.startswith("Dense edge Jaccard") and set(DENSE_FIGURES) < set(table)
    assert table["node_f1"][0] == pytest.approx(2 * marked / (marked + 2809))
    assert "2,809 nodes predicted. Sparse truth cannot see" in cli("cells", "score", truth, sparse, "--reach", 10)


@pytest.mark.parametrize(
    ("pred", "truth", "cause"),
    [
        ("truth", "truth1", "frame numbers are 1 higher"),
        ("truth1", "truth", "frame numbers are 1 lower"),
        ("truth", "truthvox", "multiplied by 2 0.4 0.4"),
        ("truthvox", "truth", "if the prediction is, it is 2 0.4 0.4"),
    ],
)
def test_misaligned_truth_is_named(shared, pred, truth, cause):
    assert cause in str(score(*(shared / f"checks/inputs/score-misaligned/{name}.csv" for name in (pred, truth))))


@pytest.mark.parametrize(("name", "reach"), [("worm", 2.5), ("nuclei", 10), ("myoblasts", 15)])
def test_sparse_real_truth_is_called_misaligned_only_when_it_is(shared, name, reach):
    whole, sparse = (read_lineage(shared / "data" / name / file) for file in ("truth.csv", "sparse.csv"))
    rng, flat = np.random.default_rng(0), whole.positions.any(axis=0)
    pred = replace(whole, positions=whole.positions + rng.normal(0, reach / 10, whole.positions.shape) * flat)
    mistakes = {
        "frame numbers": replace(sparse, frames=sparse.frames + 1),
        "swapped": replace(sparse, positions=sparse.positions[:, [0, 2, 1]]),
        "voxel": replace(sparse, positions=sparse.positions / [2, 0.4, 0.4]),
    }
    for cause, mistaken in mistakes.items():
        assert cause in score(pred, mistaken, reach_um=reach).notes[-1]
    assert not score(pred.keep_nodes(rng.random(len(pred)) < 0.6), sparse, reach_um=reach).notes


def test_a_truth_with_a_gap_says_why_it_disagrees_with_itself():
    gap = sketch("0:5 1:6 3:8 4:9")
    assert "truth has 1 link(s) that skip frames" in str(score(gap, gap, dense=True))
    assert not score(gap, gap, rules="component").notes


def test_tables_are_scored_as_files_are_and_other_things_are_refused(shared):
    pred, truth = (shared / "data/myoblasts" / name for name in ("sparse.csv", "truth.csv"))
    assert score(pd.read_csv(pred), pd.read_csv(truth)).counts[COUNTS].equals(score(pred, truth).counts[COUNTS])
    with pytest.raises(InputError, match="int"):
        score(3, truth)
    with pytest.raises(InputError, match="dense=True"):
        score(pred, truth).dense.sum()


def test_names_stay_text_in_a_notebook():
    videos = dict.fromkeys(["<b>", "c"], sketch("0:20 1:20"))
    assert "<b>" not in score_lineages(videos, videos)._repr_html_()


@pytest.mark.usefixtures("shared")
def test_the_challenges_measures_are_traccuracys():
    """Its version 0.4.3 gives these for the same graphs and matching."""
    worm = example()
    figures = score(worm.baseline, worm.truth, reach_um=worm.reach_um, dense=True).dense
    assert figures[["tra", "det", "lnk"]].tolist() == pytest.approx([0.90193172, 0.90907572, 0.85291309])
