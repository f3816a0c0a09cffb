import numpy as np
import pytest

from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.lineage import Lineage
from cellmri.evidence.provenance import Provenance


def _forgetful(name, seed, cells=30, frames=8):
    """Besides second daughters, its tracker drops one link in thirty."""
    rng = np.random.default_rng(seed)
    places = [np.array([20.0 * (cell // 6), 20.0 * (cell % 6)]) + rng.normal(0, 2, 2) for cell in range(cells)]
    times, edges, lost = [0] * cells, [], []
    for node, t in enumerate(times):
        turn = rng.uniform(0, np.pi)
        leaps = (
            [np.zeros(2)]
            if rng.random() > 0.04
            else [side * np.array([np.cos(turn), np.sin(turn)]) for side in (5, -5)]
        )
        for number, leap in enumerate(leaps if t + 1 < frames else []):
            edges.append((node, len(times)))
            lost.append(number == 1 or rng.random() < 1 / 30)
            times.append(t + 1)
            places.append(places[node] + leap + rng.normal(0, 0.5, 2))
    truth = Lineage.from_ids(range(len(times)), times, places, edges)
    groups = {"embryo": name.partition("_")[0], "video": name}
    return HeldOutVideo(groups, truth.keep_edges(~np.array(lost)), truth, provenance=Provenance("forgetful tracker"))


@pytest.fixture(scope="session")
def forgetful():
    """A dish of dividing cells, and the output of a tracker that never follows a second daughter."""
    return _forgetful
