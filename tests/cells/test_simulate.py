from dataclasses import replace

import numpy as np
import pytest

from cellmri.base.errors import InputError
from cellmri.cells.formats import read_lineage, read_lineages
from cellmri.cells.metric import score_lineages
from cellmri.cells.movies import open_movies
from cellmri.cells.simulate import Simulation, simulate_embryos, simulate_video
from cellmri.cells.simulation.microscope import Optics
from cellmri.cells.simulation.tissue import Tissue


def brightness_at(movie, lineage, t):
    places = np.rint(lineage.positions[lineage.frames == t] / movie.voxel_um).astype(int)
    frame = movie.frame(t) - 100
    return frame[tuple(places.T)].mean() / frame.mean()


@pytest.mark.parametrize("planes", [1, 12])
def test_files_line_up_and_repeat_with_the_seed(tmp_path, planes):
    small = Simulation(shape=(5, planes, 48, 64), annotated=0.2)
    train = simulate_embryos(tmp_path / "a", small, embryos=1, videos=1, test_embryos=1, seed=4)
    again = simulate_embryos(tmp_path / "b", small, embryos=1, videos=1, seed=4)
    movie, complete = open_movies(train)["embryo0_0"], read_lineages(tmp_path / "a" / "complete")
    sparse = read_lineage(train / "embryo0_0.geff")
    assert list(open_movies(tmp_path / "a" / "test")) == ["embryo1_0"] and len(complete) == 2
    assert np.array_equal(movie.frame(3), open_movies(again)["embryo0_0"].frame(3))
    assert brightness_at(movie, complete["embryo0_0"], 3) > 1.4
    assert score_lineages(complete["embryo0_0"], sparse).adjusted_edge_jaccard == 1
    with pytest.raises(InputError, match="already exists"):
        simulate_embryos(tmp_path / "a", small)


def test_a_repeated_frame_is_exact():
    stuck = Simulation(shape=(12, 1, 48, 48), tissue=Tissue(repeat_share=0.5))
    movie, _ = simulate_video(stuck, np.random.default_rng(0))
    repeats = [np.array_equal(movie.frame(t), movie.frame(t + 1)) for t in range(11)]
    assert 2 <= sum(repeats) <= 9


def test_a_real_lineage_keeps_its_motion(shared):
    real = read_lineage(shared / "data" / "ascidian" / "Pm02.truth.csv")
    real = real.keep_nodes((real.frames >= 3) & (real.frames < 8))
    coarse = replace(Simulation(), voxel_um=(3, 2, 2), optics=Optics(diameter_um=10))
    movie, drawn = simulate_video(coarse, np.random.default_rng(0), lineage=real)
    assert len(movie) == 5 and np.array_equal(drawn.edges, real.edges)
    assert np.allclose(np.ptp(drawn.positions - real.positions, axis=0), 0)
    assert brightness_at(movie, drawn, 2) > 5
