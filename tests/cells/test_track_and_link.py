"""`cellmri.track` and `cellmri.link`, and the commands over them."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import cellmri
from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.formats import read_lineage
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.tracking import track as tracking

CENTRES = 12 + 20 * np.indices((3, 3)).reshape(2, -1).T
GRID = np.moveaxis(np.indices((72, 72)), 0, -1)
MASKS = np.array(
    [sum((n + 1) * (np.linalg.norm(GRID - at - t, axis=-1) < 4.5) for n, at in enumerate(CENTRES)) for t in range(7)]
).astype(np.uint16)
PIXELS = (100 + 60 * (MASKS > 0) + np.random.default_rng(0).normal(0, 5, MASKS.shape)).astype(np.uint16)
TRUTH = pd.DataFrame(
    [(9 * t + n, t, *(at + t), 9 * t + n - 9 if t else -1) for t in range(7) for n, at in enumerate(CENTRES)],
    columns=["id", "t", "y", "x", "parent"],
)


def test_an_array_to_tracks_a_score_and_a_plot(tmp_path):
    tracks = cellmri.track(PIXELS, voxel=(1, 1), say=len)
    assert cellmri.score(tracks, TRUTH, reach_um=1, dense=True).dense["dense_edge_jaccard"] == 1
    assert len(tracks.plot().axes[0].images) == 1 and len(tracks.to_frame()) == 63
    tracks.save(tmp_path / "a.csv")
    assert len(read_lineage(tmp_path / "a.csv").edges) == 54


@pytest.mark.parametrize("detections", [TRUTH[["t", "y", "x"]], TRUTH[["t", "y", "x"]].to_numpy(), MASKS])
def test_link_takes_tables_arrays_and_masks(detections):
    tracks = cellmri.link(detections, voxel=(1, 1))
    assert cellmri.score(tracks, TRUTH, reach_um=1).edge_jaccard == 1 and tracks.dropped.empty


def test_masks_with_their_movie_in_pixels(tmp_path):
    tracks = cellmri.link(MASKS, tmp_path / "a.csv", movie=PIXELS, pixels=True, masks_out=tmp_path / "a.tif")
    assert tracks.unit == "pixel" and np.allclose(pd.read_csv(tmp_path / "a.csv")["intensity"], 160, atol=3)
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif") > 0, MASKS > 0)


@pytest.mark.parametrize("call", ["track", "link"])
@pytest.mark.parametrize("wrong", [None, 3, {"t": [0]}])
def test_a_wrong_type_is_named(call, wrong):
    with pytest.raises(InputError, match=type(wrong).__name__):
        getattr(cellmri, call)(wrong, voxel=(1, 1))


def test_a_killed_call_resumes_unless_a_frame_was_edited(tmp_path, monkeypatch):
    (folder := tmp_path / "frames").mkdir()
    for t, frame in enumerate(PIXELS):
        tifffile.imwrite(folder / f"t{t}.tif", frame)

    def run(killed):
        said = []
        with monkeypatch.context() as patch:
            if killed:
                patch.setattr(tracking, "write_lineages", lambda *_, **__: 1 / 0)
            return cellmri.track(folder, tmp_path / "a.csv", voxel=(1, 1), say=said.append), " ".join(said)

    for edited in (False, True):
        with pytest.raises(ZeroDivisionError):
            run(killed=True)
        if edited:
            tifffile.imwrite(folder / "t1.tif", np.full_like(PIXELS[1], 100))
        tracks, said = run(killed=False)
        assert ("Resuming" in said) != edited
        assert (tracks.node_data["status"] == "interpolated").sum() == 9 * edited


def test_an_empty_result_is_a_message(tmp_path):
    with pytest.raises(InputError, match="No cell could be followed"):
        cellmri.track(np.full((4, 40, 40), 7), tmp_path / "a.csv", voxel=(1, 1))
    with pytest.raises(InputError, match="could be linked"):
        cellmri.link(TRUTH.assign(t=TRUTH["t"] * 2)[["t", "y", "x"]], overrides=["events.link.max_gap=0"])
    assert not (tmp_path / "a.csv").exists()


def test_one_empty_movie_among_several_is_a_warning(tmp_path):
    for name, pixels in (("full", PIXELS), ("blank", 0 * PIXELS)):
        write_ome_zarr(tmp_path / f"{name}.zarr", pixels[:, None].__getitem__, (7, 1, 72, 72), (1, 1, 1))
    with pytest.warns(InputWarning, match="followed in blank"):
        found = cellmri.track(tmp_path, say=len)
    assert found.to_frame()["video"].tolist() == ["full"] * 63
