# %% [markdown]
# # A low score, or two files that do not line up?
#
# A good tracker scores badly if the truth counts its frames from 1, or is in voxels, or has x and y swapped. Nothing in either file is
# invalid, so no reader can object. But each such mistake is a simple transformation, and we can try undoing it. If the true cells then lie
# clearly closer to predicted ones, we have found the likely cause. The score itself is never changed.

# %%
#| default_exp cells.matching.alignment

# %%
#| exporti
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from cellmri.cells.lineage import Floats, Ints, Lineage

_SAMPLE, _FEWEST = 1000, 8

# %% [markdown]
# ## The misfit
#
# A true node's *misfit* is the distance to the nearest predicted node of its frame, as a share of the reach and at most 1. Truth may be
# sparse, so predicted nodes without a partner are no evidence of anything.


# %%
#| exporti
class _Nearest:
    def __init__(self, pred: Lineage, reach_um: float) -> None:
        self.pred, self.reach_um = pred, reach_um
        self.frame_um = 64 * reach_um + float(np.ptp(pred.positions))
        self.tree = KDTree(np.column_stack([pred.frames * self.frame_um, pred.positions]), balanced_tree=False)

    def __call__(self, frames: Ints, positions: Floats) -> tuple[Floats, Floats]:
        """Each place's misfit, and the predicted position that is nearest to it."""
        distances, rows = self.tree.query(np.column_stack([frames * self.frame_um, positions]))
        return np.minimum(distances / self.reach_um, 1), self.pred.positions[rows]


# %% [markdown]
# ## The usual mistakes
#
# A scale or an offset is first guessed from the spread of the two clouds of points, or from a voxel size that either file states. Pairing
# each true cell with its nearest prediction then refines the guess.


# %%
#| exporti
def _quotient(above: Floats, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.ones(3), where=(above > 0) & (below > 0)))


def _zyx(values: Floats) -> str:
    return " ".join(f"{value + 0.0:.3g}" for value in values)


def _corrections(nearest: _Nearest, truth: Lineage, t: Ints, places: Floats) -> Iterator[tuple[str, Ints, Floats]]:
    """A sentence for each mistake, with the frames and places that the sample of truth would have without it."""
    pred = nearest.pred
    for shift in {1, -1, int(truth.frames.min() - pred.frames.min())} - {0}:
        way = f"{abs(shift)} {'higher' if shift > 0 else 'lower'}"
        yield f"its frame numbers are {way} than the prediction's. Count frames from 0 in both", t - shift, places
    for order, axes in (([0, 2, 1], "x and y"), ([2, 1, 0], "x and z")):
        yield f"its {axes} are swapped. Check the names of the columns", t, places[:, order]
    seen = pred.positions[np.isin(pred.frames, t)] if np.isin(t, pred.frames).any() else pred.positions
    stated = [np.array(voxel) ** power for voxel in (pred.voxel_um, truth.voxel_um) if voxel for power in (1, -1)]
    spreads = [_quotient(measure(seen, axis=0), measure(places, axis=0)) for measure in (np.std, np.mean)]
    for scale in (*stated, *spreads, _quotient(np.abs(seen).max(axis=0), np.abs(places).max(axis=0))):
        for _ in range(5):
            scale = _quotient((nearest(t, places * scale)[1] * places).sum(axis=0), np.square(places).sum(axis=0))
        if np.abs(np.log(scale)).max() > 0.15:
            remedy = f"If the truth is in voxels, that is the voxel; if the prediction is, it is {_zyx(1 / scale)}"
            yield f"it fits when z, y, x are multiplied by {_zyx(scale)}. {remedy}", t, places * scale
    offset = seen.mean(axis=0) - places.mean(axis=0)
    for _ in range(5):
        offset = np.median(nearest(t, places + offset)[1] - places, axis=0)
    if np.linalg.norm(offset) > nearest.reach_um / 2:
        yield f"it fits when moved by {_zyx(offset)} µm (z, y, x). Give both the same origin", t, places + offset


# %% [markdown]
# ## The diagnosis
#
# A correction is believed if it removes a quarter of the misfit, by a margin that chance does not explain, and leaves most cells within reach.
# If none does and most true cells have no prediction near them, the extents of the two files are the best clue that we can give.


# %%
#| exporti
def _extent(lineage: Lineage) -> str:
    low, high = lineage.positions.min(axis=0), lineage.positions.max(axis=0)
    spans = ", ".join(f"{axis} {a:.4g} to {b:.4g}" for axis, a, b in zip("zyx", low, high, strict=True))
    return f"frames {lineage.frames.min()} to {lineage.frames.max()}, {spans}"


def misalignment(pred: Lineage, truth: Lineage, reach_um: float) -> str | None:
    """Why the truth seems not to line up with the prediction, or None if it does."""
    if min(len(pred), len(truth)) < _FEWEST:
        return None
    by_place = np.lexsort([*truth.positions.T, truth.frames])
    sample = by_place[np.unique(np.linspace(0, len(truth) - 1, _SAMPLE).astype(int))]
    nearest, t, places = _Nearest(pred, reach_um), truth.frames[sample], truth.positions[sample]
    before = nearest(t, places)[0]
    tried = [(nearest(frames, moved)[0], why) for why, frames, moved in _corrections(nearest, truth, t, places)]
    after, why = min(tried, key=lambda one: one[0].mean())
    gain = before - after
    if gain.mean() > max(before.mean() / 4, 3 * gain.std() / np.sqrt(len(gain))) and np.median(after) < 1:
        return f"The truth seems misaligned: {why}."
    if np.mean(before < 1) < 0.3:
        return (
            f"Only {np.mean(before < 1):.0%} of true cells have a prediction within {reach_um:g} µm. Check the units (--voxel), the "
            f"frame numbers and --reach. Truth spans {_extent(truth)}; the prediction spans {_extent(pred)}."
        )
    return None


# %% [markdown]
# Here is the worm's lineage, as a slightly noisy tracker would report it, against copies of its truth with each mistake.

# %%
from dataclasses import replace

from cellmri.cells.examples import example_truth

truth, rng = example_truth(), np.random.default_rng(0)
pred = replace(truth, positions=truth.positions + rng.normal(0, 0.3, truth.positions.shape))
assert misalignment(pred, truth, 2.5) is None
for mistaken in (
    replace(truth, frames=truth.frames + 1),
    replace(truth, positions=truth.positions / [2, 0.4, 0.4]),
    replace(truth, positions=truth.positions[:, [0, 2, 1]]),
):
    said = misalignment(pred, mistaken, 2.5)
    assert "misaligned" in said
    print(said)
