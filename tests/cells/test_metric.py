from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellmri.base.errors import InputWarning
from cellmri.cells.formats import read_lineages
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.metric import COUNTS, score_files, score_lineages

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
    table = score_files(data / f"{submission}-submission.csv", data / "truth", rules=rules).table().set_index("video")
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
        score = score_lineages({"long": long, "stray": short}, truth)
    assert score.total == pytest.approx((3 * 1.05 + 1 * 0) / 4)
    assert ["short" in str(caught[0].message), "stray" in str(caught[1].message)] == [True, True]
    assert "No node adjustment for short" in str(score)
