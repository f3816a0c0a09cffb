"""Cells and not background, with no labels: on real movies, damaged ones, and images that are not of nuclei."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter, map_coordinates, maximum_filter

from cellmri.cells.blobs import BlobSettings, NotNuclei, detect_blobs
from cellmri.cells.detections import Detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import sketch, tracks_of
from cellmri.cells.linking.linker import LinkSettings
from cellmri.cells.metric import audit, score_lineages
from cellmri.cells.movies import Movie, open_movie
from cellmri.cells.nuclei import outlines
from cellmri.cells.nuclei.filters import blurred, peaks_above
from cellmri.cells.recipes import UNSTATED, CellRecipe, Tracker
from cellmri.cells.simulate import Simulation, simulate_video

FLY = 2.03, 0.406, 0.406


def test_real_nuclei(shared):
    folder, said = shared / "data" / "nuclei", []
    movie, truth = Movie.from_array(tifffile.imread(folder / "movie.tif"), (1, 1)), read_lineage(folder / "truth.csv")
    lineage = Tracker().link(detect_blobs(movie, say=said.append))
    dense = score_lineages(lineage, truth, 10, dense=True).dense
    assert dense["node_f1"] > 0.96 and dense["dense_edge_jaccard"] > 0.88 and dense["division_f1"] > 0.65
    assert "bright nuclei, 22.3 µm wide as measured" in said[0]

    tracks, mothers = tracks_of(lineage)
    assert all(np.sum(tracks == mother) > 3 for (mother,) in mothers.values() if mother in mothers)
    wrong, doubt = ~audit(lineage, truth, 10).true_edges, 1 - lineage.edge_data["confidence"]
    assert 2 / 3 < doubt.sum() / wrong.sum() < 1.5 and wrong[doubt < 0.1].mean() < 0.03


@pytest.fixture(scope="module")
def fly(shared):
    movie = open_movie(shared / "data" / "drosophila" / "frames", FLY)
    pixels = np.stack([movie.frame(t) for t in range(4)])
    return pixels, detect_blobs(Movie.from_array(pixels, FLY))


def test_the_fly_keeps_its_nuclei_and_not_its_yolk(fly):
    pixels, found = fly
    peaks = detect_blobs(Movie.from_array(pixels, FLY), BlobSettings(screen=False))
    strong = np.sum(peaks.scores > 0.75)  # Three quarters of the typical response.
    assert strong <= len(found) < 0.5 * len(peaks)
    assert np.mean(found.features["intensity"] < 0.2 * np.median(found.features["intensity"])) < 0.03


def test_ripples_that_the_last_plane_cuts_through_are_no_nuclei(shared):
    movie = open_movie(shared / "data" / "drosophila" / "frames", FLY)
    assert np.mean(Tracker().track(movie).positions[:, 0] > 25 * FLY[0]) < 0.01


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 700), (5, 3, 2), (35, 100, 90)])
def test_the_filters_are_scipys_at_any_size(shape):
    image = np.random.default_rng(0).random(shape[::-1], dtype=np.float32).T
    for sigmas in [(0, 0, 0), (0.2, 9, 1.3), (3, 0, 2)]:
        assert np.allclose(blurred(image, sigmas), gaussian_filter(image, sigmas, mode="nearest"), atol=1e-5)
    assert np.array_equal(peaks_above(image, 0.5), np.flatnonzero((image == maximum_filter(image, 3)) & (image > 0.5)))


@pytest.mark.parametrize("defect", ["stuck pixels", "saturated patch", "glare"])
def test_camera_defects_change_little(fly, defect):
    pixels, rng = fly[0].copy(), np.random.default_rng(0)
    if defect == "stuck pixels":
        pixels[..., rng.integers(0, 101, 20), rng.integers(0, 151, 20)] = rng.choice([0, 4095, 65535], 20)
    elif defect == "saturated patch":
        pixels[..., 40:52, 40:52] = 4095
    else:
        glare = np.zeros(pixels.shape[2:])
        glare[40:50, 40:50] = 2e5
        pixels = np.minimum(pixels + gaussian_filter(glare, 1), 65535)
    assert len(detect_blobs(Movie.from_array(pixels, FLY))) == pytest.approx(len(fly[1]), rel=0.05)


@pytest.mark.parametrize(("name", "voxel"), [("worm", None), ("myoblasts", (1, 1, 1))])
def test_membranes_and_phase_contrast_stop_with_the_way_forward(shared, name, voxel):
    with pytest.raises(NotNuclei, match="cells train"):
        detect_blobs(open_movie(shared / "data" / name / "movie.tif", voxel))


def drawn(levels, noise):
    """Nine drifting discs on a ground of 100."""
    rng, grid = np.random.default_rng(0), np.moveaxis(np.indices((90, 90)), 0, -1)
    centres = 15 + 28 * np.indices((3, 3)).reshape(2, -1).T
    pixels = 100 + rng.normal(0, noise, (4, 90, 90))
    for t, frame in enumerate(pixels):
        for centre, level in zip(centres, np.resize(levels, 9), strict=True):
            frame[np.linalg.norm(grid - centre - t, axis=-1) < 6] = level
    return pixels


@pytest.mark.parametrize(
    ("levels", "noise"),
    [([255], 0), ([255], 4), ([400, 200, 250], 0), ([400, 200, 250], 4), ([400, 400, 140], 2), ([30], 4)],
)
def test_even_dim_and_dark_discs_are_all_cells(levels, noise):
    assert len(Tracker().track(Movie.from_array(drawn(levels, noise), (1, 1))).edges) == 27


def test_dim_deep_simulated_nuclei_are_still_found():
    movie, truth = simulate_video(Simulation(shape=(6, 24, 64, 64)), np.random.default_rng(1))
    movie = Movie.from_array(np.stack([movie.frame(t) for t in range(6)]), movie.voxel_um)
    deep = np.flatnonzero(truth.positions[:, 0] > np.quantile(truth.positions[:, 0], 0.75))
    before, now = (
        np.isin(deep, audit(one.track(movie), truth, 4).match).mean() for one in (Tracker(UNSTATED), Tracker())
    )
    assert now > max(0.8, before - 0.03)


def test_size_tells_a_division_from_an_arrival():
    """Every fourth cell gains a neighbour. In half of those cases both are half as large as it was."""
    rng, rows = np.random.default_rng(0), []
    for cell, home in enumerate(30.0 * np.indices((8, 8)).reshape(2, -1).T):
        size = rng.lognormal(5, 0.3)
        for t in range(8):
            place, forked = home + rng.normal(0, 1.5, 2), cell % 4 == 0 and t >= 4
            sizes = [size / 2] * 2 if cell % 8 == 0 else [size, 3 * size]
            pairs = zip((-5, 5) if cell % 8 == 0 else (-2, 8), sizes, strict=True) if forked else [(0, size)]
            rows += [(t, place[0], place[1] + shift, area * rng.lognormal(0, 0.05), cell) for shift, area in pairs]
    t, y, x, size, cell = np.transpose(rows)
    found = Detections.from_arrays(t, np.column_stack([y, x]))

    def mothers(detections):
        lineage = Tracker().link(detections)
        return set(cell[lineage.ids[lineage.child_counts == 2]])

    assert mothers(replace(found, features={"size": size})) == set(range(0, 64, 8)) != mothers(found)


def test_a_newborn_does_not_divide():
    resting = [" ".join(f"{t}:{x + t % 2}" for t in range(12)) for x in range(100, 500, 40)]
    family = ["0:20 1:21 2:20 3:21 " + " ".join(f"{t}:{8 + t % 2}" for t in range(4, 12))]
    family += ["4:33 5:33 " + " ".join(f"{t}:{24 + t % 2}" for t in range(6, 12))]
    family += [" ".join(f"{t}:{45 + t % 2}" for t in range(6, 12))]
    cells = sketch(*resting, *family)
    found = Detections.from_arrays(cells.frames, cells.positions)
    free, ruled = (Tracker(CellRecipe(link=LinkSettings(refractory=rule))).link(found) for rule in (False, True))
    assert np.sum(free.child_counts == 2) == 2 and np.sum(ruled.child_counts == 2) == 1


def test_a_recipe_of_the_first_release_tracks_as_it_did(shared):
    folder = shared / "data" / "nuclei"
    lineage = Tracker(UNSTATED).track(Movie.from_array(tifffile.imread(folder / "movie.tif"), (1, 1)))
    assert (len(lineage), np.sum(lineage.child_counts == 2)) == (3450, 58)


def test_rays_that_leave_the_image_read_its_edge():
    image = np.random.default_rng(0).random((3, 9, 8), dtype=np.float32)
    places, offsets = (
        np.array([[0.4, 4, 3.5], [2, 8, 7], [-5, -5, 90]]),
        np.random.default_rng(1).normal(0, 4, (5, 6, 3)),
    )
    offsets[..., 0], light = 0, np.empty((5, 3, 6), dtype=np.float32)
    outlines._along_rays(image, places, offsets, light)
    points = np.moveaxis(places[:, None] + offsets[:, None], -1, 0)
    assert np.allclose(light, map_coordinates(image, points, order=1, mode="nearest"), atol=1e-6)
