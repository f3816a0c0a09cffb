import numpy as np
import pytest

from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.neighbours import FrameIndex
from cellmri.cells.matching.nodes import nearby_pairs


def by_trying_all(frames, positions, wanted, places, count):
    distances = np.where(wanted[:, None] == frames, np.linalg.norm(places[:, None] - positions, axis=2), np.inf)
    return np.sort(np.hstack([distances, np.full((len(places), count), np.inf)]), axis=1)[:, :count]


@pytest.mark.parametrize("seed", range(24))
def test_the_nearest_are_those_found_by_trying_all(seed):
    """Sizes around a leaf's and a power of two; lattices, where distances tie; and frames that are short or absent."""
    rng = np.random.default_rng(seed)
    size, ndim, count = [1, 15, 16, 17, 255, 256, 700, 1023][seed % 8], 1 + seed % 3, int(rng.integers(1, 12))
    frames = rng.choice([-3, 0, 1, 10**9], size, p=[0.02, 0.7, 0.2, 0.08])
    positions = rng.normal(1e4, [50, 5, 0.5][:ndim], (size, ndim)).round(8 if seed < 12 else 0)
    wanted, places = rng.choice([-3, 0, 1, 2, 10**9], 200), rng.normal(1e4, 30, (200, ndim))
    steps = np.outer(frames % 7, rng.normal(0, 9, ndim))
    still = FrameIndex(frames, positions)
    for index, points in [(still.moved(steps), positions + steps), (still, positions)]:
        rows, distances = index.nearest(wanted, places, count)
        np.testing.assert_allclose(distances, by_trying_all(frames, points, wanted, places, count), rtol=1e-9)
        assert np.array_equal(rows < 0, np.isinf(distances))
        assert np.all((rows < 0) | (frames[rows] == wanted[:, None]))
        assert all(len(set(row[row >= 0])) == np.sum(row >= 0) for row in rows)


def test_nothing_is_near_where_there_is_nothing_or_no_place():
    empty = FrameIndex(np.zeros(0, dtype=int), np.zeros((0, 3)))
    assert empty.nearest_rows(np.array([0]), np.zeros((1, 3)), 2).tolist() == [[-1, -1]]
    index = FrameIndex(np.zeros(40, dtype=int), np.random.default_rng(0).random((40, 3)))
    assert index.nearest_rows(np.array([0, 0]), np.full((2, 3), np.nan) * [[1], [-1]]).tolist() == [[-1], [-1]]
    assert index.nearest(np.zeros(0, dtype=int), np.zeros((0, 3)), 3)[1].shape == (0, 3)


@pytest.mark.parametrize("reach", [1, 3, 5, 40])
def test_pairs_within_reach_are_all_found_and_sorted_by_place(reach):
    """On a lattice, so that many pairs are exactly at the reach; from lonely nodes to everyone with everyone."""
    rng = np.random.default_rng(reach)
    pred, truth = (
        Lineage.from_ids(range(size), rng.integers(2, size=size), rng.integers(12, size=(size, 3)), [])
        for size in (300, 90)
    )
    distances = np.linalg.norm(pred.positions[:, None] - truth.positions, axis=2)
    expected = np.argwhere((distances <= reach) & (pred.frames[:, None] == truth.frames))
    pairs = nearby_pairs(pred, truth, reach)
    assert sorted(np.column_stack([pairs.pred, pairs.truth]).tolist()) == expected.tolist()
    places = np.column_stack(
        [truth.frames[pairs.truth], truth.positions[pairs.truth, ::-1], pred.positions[pairs.pred, ::-1]]
    )
    assert places.tolist() == sorted(places.tolist())
