"""Previews, resuming, corrections and measures."""

import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cellmri.base.errors import InputError
from cellmri.cells.dataset import Video
from cellmri.cells.detections import Detections
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.measures.measure import measure
from cellmri.cells.movies import Movie
from cellmri.cells.proofreading.constraints import Curation
from cellmri.cells.recipes import Tracker
from cellmri.cells.tracking.one_movie import link_curated, track_movie

CENTRES = 15 + 26 * np.indices((4, 4)).reshape(2, -1).T + np.random.default_rng(0).normal(0, 2, (16, 2))
ORIGIN = (0, 300, -50)


def frame(t):
    squares = np.square(np.moveaxis(np.indices((112, 112)), 0, -1)[..., None, :] - CENTRES - 0.5 * t).sum(axis=-1)
    return 50 * np.exp(-squares / 32).sum(axis=-1) + np.random.default_rng(t).normal(100, 2, (112, 112))


PIXELS = np.array([frame(t) for t in range(8)])
TRUTH = Lineage.from_ids(
    range(128),
    np.repeat(range(8), 16),
    np.concatenate([(CENTRES + 0.5 * t) / 2 + ORIGIN[1:] for t in range(8)]),
    [(i, i + 16) for i in range(112)],
)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("movie") / "dish.zarr"
    axes = [
        {"name": "t", "type": "time", "unit": "second"},
        *({"name": n, "type": "space", "unit": "micrometer"} for n in "yx"),
    ]
    levels = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [30, size, size]},
                {"type": "translation", "translation": [0, ORIGIN[1] + level / 4, ORIGIN[2] + level / 4]},
            ],
        }
        for level, size in enumerate((0.5, 1))
    ]
    group = zarr.create_group(path, attributes={"ome": {"multiscales": [{"axes": axes, "datasets": levels}]}})
    group["0"], group["1"] = PIXELS, PIXELS.reshape(8, 56, 2, 56, 2).mean(axis=(2, 4))
    return path


@pytest.mark.parametrize(
    ("preview", "nodes"),
    [
        ([], 128),
        (["--frames", "5:"], 48),
        (["--region", "56:,:56"], 32),
        (["--level", 1, "--frames", "2:4", "--region", ":,56:"], 16),
    ],
)
def test_previews_are_in_whole_movie_coordinates(tmp_path, cli, store, preview, nodes):
    said = cli("cells", "track", store, "--out", tmp_path / "a.geff", *preview)
    found = read_lineage(tmp_path / "a.geff")
    assert len(found) == nodes and (match_nodes(found, TRUTH, reach_um=0.2) >= 0).all()
    assert ("Forecast" in said) == bool(preview) and [path.name for path in tmp_path.iterdir()] == ["a.geff"]


@pytest.mark.parametrize("preview", [["--frames", "9:12"], ["--frames", "3"], ["--region", "0:9"], ["--level", 2]])
def test_a_preview_of_nothing_is_refused(tmp_path, cli, store, preview):
    assert cli("cells", "track", store, "--out", tmp_path / "a.geff", *preview, fails=True).startswith("Error: ")
    assert not list(tmp_path.iterdir())


def test_truth_in_the_world_and_in_voxels_lands_on_the_same_pixels(tmp_path, cli, store):
    write_lineages(TRUTH, tmp_path / "world.csv")
    write_lineages(replace(TRUTH, voxel_um=(1, 0.5, 0.5), origin_um=ORIGIN), tmp_path / "voxels.csv", "kaggle")
    for name, voxel in (("world.csv", None), ("voxels.csv", (1, 0.5, 0.5))):
        truth = Video("dish", "dish", store, tmp_path / name, voxel).truth()
        assert np.allclose(truth.positions[:16, 1:], CENTRES / 2, atol=0.26)
    cli("cells", "show", store, tmp_path / "world.csv", "--out", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_track_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    whole, reads, broken = Movie.from_array(PIXELS, (0.5, 0.5)), [], {6}

    def read(t, region):
        if t in broken:
            raise KeyboardInterrupt
        reads.append(t)
        return whole.read(t, region)

    with pytest.raises(KeyboardInterrupt):
        track_movie(Tracker(), replace(whole, read=read), scratch=tmp_path)
    broken.clear()
    reads.clear()
    resumed = track_movie(Tracker(), replace(whole, read=read), scratch=tmp_path)
    assert 6 in reads and not {1, 3} & set(reads)  # The others are sampled for the size of a nucleus.
    assert np.array_equal(resumed.positions, Tracker().track(whole).positions)
    other = track_movie(Tracker(), Movie.from_array(PIXELS[:, ::-1], (0.5, 0.5)), scratch=tmp_path)
    assert not np.allclose(other.positions, resumed.positions)


def test_review_verdicts_go_back_through_keep(tmp_path, cli, store):
    first, sheet, second = tmp_path / "first.csv", tmp_path / "review.xlsx", tmp_path / "second.csv"
    cli("cells", "track", store, "--out", first)
    cli("cells", "review", first, "--out", sheet)
    events = pd.read_excel(sheet, dtype={"verdict": object})
    assert events["confidence"].is_monotonic_increasing and len(events) == 112
    events.loc[:1, "verdict"] = ["No", "yes"]
    events.to_excel(sheet, index=False)
    assert "would be lost" in cli("cells", "review", first, "--out", sheet, fails=True)
    cli("cells", "track", store, "--out", second, "--keep", sheet)
    table = pd.read_csv(second).set_index("id")
    assert table["parent"].get(events["id"][0]) != events["parent"][0]
    assert table.loc[events["id"][1], ["parent", "link_status", "link_confidence"]].tolist() == [
        events["parent"][1],
        "curated",
        1,
    ]
    assert table["link_status"].value_counts()["curated"] == 1


def crossed_review(tmp_path, cli):
    """Two cells side by side, reviewed; the row of the first one's step into frame 2; and a way to solve again."""
    found, sheet, out = tmp_path / "found.csv", tmp_path / "review.csv", tmp_path / "again.csv"
    found.write_text("t,y,x\n" + "".join(f"{t},{t},{x}\n" for t in range(4) for x in (10, 16, 60)))
    cli("cells", "link", found, "--out", tmp_path / "first.csv")
    cli("cells", "review", tmp_path / "first.csv", "--out", sheet)
    events = pd.read_csv(sheet, dtype=object, keep_default_na=False).set_index("id", drop=False)

    def solve(fails=False):
        events.to_csv(sheet, index=False)
        said = cli("cells", "link", found, "--out", out, "--keep", sheet, fails=fails)
        return said if fails else pd.read_csv(out).set_index("id")

    return events, solve


@pytest.mark.parametrize("edit", [{"parent": "4"}, {"parent_x": "16"}, {"parent": "4", "parent_x": "16"}])
def test_a_changed_parent_counts(tmp_path, cli, edit):
    events, solve = crossed_review(tmp_path, cli)
    events.loc["6", [*edit, "verdict"]] = [*edit.values(), "yes"]
    assert solve().loc[6, ["parent", "link_status"]].tolist() == [4, "curated"]


def test_parents_can_be_swapped_in_the_first_frame(tmp_path, cli):
    events, solve = crossed_review(tmp_path, cli)
    events.loc[["3", "4"], ["parent", "verdict"]] = [["1", "yes"], ["0", "yes"]]
    assert solve().loc[[3, 4], "parent"].tolist() == [1, 0]


@pytest.mark.parametrize(
    "edit", [{"parent": "4", "parent_x": "60"}, {"parent": "99"}, {"id": "7"}, {"parent": "4", "verdict": ""}]
)
def test_an_id_that_contradicts_its_row_is_named(tmp_path, cli, edit):
    events, solve = crossed_review(tmp_path, cli)
    edit = {"verdict": "yes"} | edit
    events.loc["6", list(edit)] = list(edit.values())
    assert f"row {events.index.get_loc('6') + 2} " in solve(fails=True)


def test_a_parent_can_be_erased_and_a_cell_deleted(tmp_path, cli):
    events, solve = crossed_review(tmp_path, cli)
    events.loc["6", ["parent", "verdict"]] = ["", "yes"]
    events.loc["11", ["event", "parent", "verdict"]] = ["cell", "", "no"]
    again = solve()
    assert again.loc[6, "parent"] == -1 and 11 not in again.index


def test_the_gallery_shows_the_events_over_the_movie(tmp_path, cli, store):
    write_lineages(TRUTH, tmp_path / "a.csv")
    cli("cells", "review", tmp_path / "a.csv", "--movie", store, "--out", tmp_path / "review.csv")
    page = (tmp_path / "review.html").read_text()
    assert page.count("confidence ") == 101 and "http" not in page
    first = Image.open(BytesIO(b64decode(re.search('base64,([^"]+)', page)[1]))).convert("L")
    assert first.getpixel((first.width // 2, first.height // 2)) > 180  # The nucleus is in the middle.


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_any_verified_forest_is_kept_and_any_rejected_link_is_gone(seed):
    rng, found = np.random.default_rng(seed), Detections.from_arrays(TRUTH.frames, TRUTH.positions)
    children = rng.choice(np.arange(16, 128), 8, replace=False)
    parents = (children // 16 - 1) * 16 + rng.integers(0, 3, 8)
    edges = pd.DataFrame({"parent": parents, "child": children}).groupby("parent").head(2).to_numpy()
    refused = TRUTH.edges[rng.choice(112, 10, replace=False)]
    refused = refused[~np.isin(refused[:, 1], children)]
    verified = replace(TRUTH, edges=edges).keep_nodes(np.isin(TRUTH.ids, edges))
    lineage = link_curated(Tracker(), found, Curation(verified, replace(TRUTH, edges=refused)))
    links = set(map(tuple, lineage.ids[lineage.edges]))
    assert set(map(tuple, edges)) <= links and not set(map(tuple, refused)) & links
    assert (lineage.edge_data["status"] == "curated").sum() == len(edges) and lineage.parent_counts.max() == 1


def test_a_verified_cell_that_was_never_detected_is_added():
    seen = sketch("0:10 1:10 2:10")
    lineage = link_curated(
        Tracker(), Detections.from_arrays(seen.frames, seen.positions), Curation(sketch("1:10 2:40"), sketch())
    )
    assert [10, 40] in lineage.positions[lineage.edges, 2].tolist()
    assert lineage.node_data["status"][lineage.positions[:, 2] == 40].tolist() == ["curated"]


@pytest.mark.parametrize(
    ("verified", "rejected", "complaint"),
    [(["0:1 1:1", "0:9 1:1"], [], "two parents"), (["0:1 1:1"], ["0:1 1:1"], "both verified and rejected")],
)
def test_contradictory_verdicts_are_refused(verified, rejected, complaint):
    with pytest.raises(InputError, match=complaint):
        link_curated(
            Tracker(), Detections.from_arrays([0, 1], [(0, 1), (0, 1)]), Curation(sketch(*verified), sketch(*rejected))
        )


def test_measures_are_in_physical_time(tmp_path, cli, store):
    write_lineages(TRUTH, lineage := tmp_path / "a.csv")
    assert "--interval" in cli("cells", "measure", lineage, fails=True)
    assert "16 of 16 (100.0%)" in cli(
        "cells", "measure", lineage, "--movie", store, "--truth", lineage, "--out", tmp_path / "m"
    )
    speeds, cycles = (pd.read_csv(tmp_path / "m" / f"{name}.csv") for name in ("speeds", "cycles"))
    assert np.allclose(speeds["speed_um_per_min"], np.hypot(0.5, 0.5)) and np.allclose(
        speeds["speed_in_tissue_um_per_min"], 0
    )
    assert not cycles["complete"].any() and cycles["cycle_min"].isna().all() and (cycles["observed_min"] == 3.5).all()


def test_a_false_division_spoils_a_track_but_running_on_does_not():
    truth = sketch("0:0 1:0 2:0", "0:50 1:50 2:50")
    assert measure(sketch("0:0 1:0 2:0 3:0", "0:50 1:50 2:50", "1:50 2:80"), 60, truth=truth).reproduced == (1, 2)
