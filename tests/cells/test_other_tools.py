"""What we write for other tools, and what we read from them. `nbs/benchmarks/other_tools` opens ours in the tools themselves."""

import shutil
from contextlib import suppress
from dataclasses import replace

import geff
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import tifffile

from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.dataset import find_videos
from cellmri.cells.formats import read_lineage, read_lineages, write_lineages
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.metric import score_lineages
from cellmri.cells.simulate import Simulation, simulate_video
from cellmri.cells.tracks import to_napari

FAMILY = replace(sketch("0:20 1:20 2:10 4:10", "1:20 2:30"), voxel_um=(2, 0.5, 0.5))


def steps(lineage):
    """The edges as times and places, whatever the ids."""
    nodes = np.column_stack([lineage.frames, lineage.positions.round(6)])
    return sorted(nodes[lineage.edges].tolist())


@pytest.fixture(scope="module")
def embryo():
    movie, truth = simulate_video(Simulation(shape=(10, 12, 48, 48)), np.random.default_rng(0))
    assert (truth.child_counts == 2).any()
    return movie, replace(truth, voxel_um=movie.voxel_um)


def test_geff_is_valid_and_states_axes_and_units(embryo, tmp_path):
    write_lineages(embryo[1], store := tmp_path / "a.geff")
    geff.validate_structure(store)
    graph, metadata = geff.read(store, backend="networkx")
    assert [(axis.name, axis.unit) for axis in metadata.axes] == [
        ("t", "frame"),
        *((name, "micrometer") for name in "zyx"),
    ]
    assert dict(graph.nodes(data="z")) == dict(zip(embryo[1].ids, embryo[1].positions[:, 0], strict=True))


def test_napari_tracks_hold_the_whole_lineage(cli, embryo, tmp_path):
    truth, layer = embryo[1], to_napari(embryo[1])
    tracks = pd.Series(layer["features"]["id"].to_numpy()).groupby(layer["data"][:, 0]).agg(list)
    edges = [pair for ids in tracks for pair in zip(ids, ids[1:], strict=False)]  # noqa: RUF007
    edges += [(tracks[mother][-1], tracks[daughter][0]) for daughter, [mother] in layer["graph"].items()]
    assert sorted(edges) == sorted(map(tuple, truth.ids[truth.edges].tolist()))

    write_lineages(truth, tmp_path / "a.geff")
    cli("cells", "convert", tmp_path / "a.geff", tmp_path / "a.csv", "--format", "napari")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv").iloc[:, :5], layer["data"])
    assert steps(read_lineage(tmp_path / "a.csv")) == steps(truth)


def test_networkx_keeps_columns(tmp_path):
    write_lineages(
        replace(FAMILY, node_data={"label": np.arange(5)}, edge_data={"p": np.arange(4) / 4}), tmp_path / "a.graphml"
    )
    graph = nx.read_graphml(tmp_path / "a.graphml", node_type=int)
    assert graph.is_directed() and graph.nodes[4] == {"t": 2, "z": 0, "y": 0, "x": 30, "label": 4}
    assert graph.edges[1, 4] == {"p": 0.75}


def test_the_challenge_layout_round_trips_at_the_size_of_the_movie(cli, embryo, tmp_path):
    movie, truth = embryo
    write_lineages(replace(truth, voxel_um=None), tmp_path / "a.geff")
    tifffile.imwrite(tmp_path / "movie.tif", np.zeros(movie.shape, np.uint8))
    result = tmp_path / "résultat 1.5" / "01_RES"
    cli(
        "cells",
        "convert",
        tmp_path / "a.geff",
        result,
        "--format",
        "ctc",
        "--movie",
        tmp_path / "movie.tif",
        "--voxel",
        *movie.voxel_um,
    )
    masks = np.stack([tifffile.imread(result / f"mask{t:03}.tif") for t in range(10)])
    assert masks.shape == movie.shape and masks.dtype == np.uint16
    for label, first, last, _ in np.loadtxt(result / "res_track.txt", dtype=int):
        assert np.flatnonzero((masks == label).any(axis=(1, 2, 3))).tolist() == list(range(first, last + 1))
    [(name, again)] = read_lineages(result).items()
    score = score_lineages(again, truth, reach_um=3, dense=True)
    assert name == "01" and score.edge_jaccard == score.division_jaccard == 1
    (result / "notes.txt").write_text("mine")
    assert "--overwrite" in cli("cells", "convert", tmp_path / "a.geff", result, "--format", "ctc", fails=True)


@pytest.mark.parametrize(
    ("lineage", "cause"),
    [
        (sketch("0:5 1:9", "0:20 1:9"), "two parents"),
        (sketch("0:5 1:5", "0:5.1 1:9"), "shares a voxel"),
        (sketch("0:5 1:-9"), "outside the image"),
        (sketch("1:5 1:9"), "no later than its parent"),
    ],
)
def test_what_the_challenge_layout_cannot_hold_is_refused(lineage, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        write_lineages(replace(lineage, voxel_um=(1, 1, 1)), tmp_path / "a", "ctc", shapes={"a": (2, 1, 1, 30)})
    assert not list(tmp_path.iterdir())


def test_masks_count_from_the_movies_first_voxel(tmp_path):
    moved = replace(FAMILY, positions=FAMILY.positions + 500, origin_um=(500, 500, 500))
    write_lineages(moved, tmp_path / "a", "ctc", shapes={"a": (5, 1, 1, 90)})
    assert steps(read_lineage(tmp_path / "a")) == steps(FAMILY)


def test_several_videos_and_an_empty_one_make_a_folder_each(tmp_path):
    nothing = replace(Lineage.from_ids([], [], [], []), voxel_um=(1, 1, 1))
    with pytest.warns(InputWarning, match="--movie"):
        write_lineages({"a": FAMILY, "b": nothing}, tmp_path / "all", "ctc")
    again = read_lineages(tmp_path / "all")
    assert steps(again["a"]) == steps(FAMILY) and len(again["b"]) == 0


@pytest.fixture
def challenge(tmp_path):
    """A data set as the challenge publishes it: no voxel size, and frames counted from 0."""
    masks = np.zeros((3, 20, 40), np.uint16)
    masks[0, 9:12, 19:22], masks[1:, 9:12, 9:12], masks[1:, 9:12, 29:32] = 4, 9, 700
    for folder, stem in (("01", "t"), ("01_GT/TRA", "man_track")):
        (tmp_path / folder).mkdir(parents=True)
        for t, mask in enumerate(masks):
            tifffile.imwrite(tmp_path / folder / f"{stem}{t:03}.tif", mask)
    (tmp_path / "01_GT/TRA/man_track.txt").write_bytes(b"4 0 0 0\r\n9 1 2 4\r\n700 1 2 4\r\n\r\n")
    return tmp_path


def test_the_challenges_truth_is_read_and_paired_with_its_movie(challenge):
    with pytest.raises(InputError, match="no voxel size"):
        read_lineage(challenge / "01_GT")
    [video] = find_videos(challenge, voxel=(1, 0.5, 0.5))
    assert video.name == "01" and len(video.source()) == 3
    assert video.truth().positions[video.truth().edges, 2].tolist() == [[5, 5], [15, 15], [10, 5], [10, 15]]
    (challenge / "01_GT/TRA/man_track000.tif").unlink()
    with pytest.raises(InputError, match="disagree about the track 4"):
        video.truth()


def test_label_images_are_linked_and_keep_their_labels(cli, embryo, tmp_path):
    movie, truth = embryo
    write_lineages(truth, tmp_path / "masks", "ctc", shapes={"masks": movie.shape})
    (tmp_path / "masks/res_track.txt").unlink()
    cli("cells", "link", tmp_path / "masks", "--out", tmp_path / "a.geff", "--keep-all")
    linked = read_lineage(tmp_path / "a.geff")
    assert score_lineages(linked, truth, reach_um=3).edge_jaccard > 0.8
    masks = np.stack([tifffile.imread(file) for file in sorted((tmp_path / "masks").iterdir())])
    under = masks[linked.frames, *np.rint(linked.positions / movie.voxel_um).astype(int).T]
    assert np.mean(under == linked.node_data["label"]) > 0.95

    tifffile.imwrite(tmp_path / "raw.tif", np.stack([movie.frame(0), movie.frame(1)]).astype(np.uint16))
    assert "cells track" in cli(
        "cells", "link", tmp_path / "raw.tif", "--voxel", 1, 1, 1, "--out", tmp_path / "b.csv", fails=True
    )


def session(unit, depth=1):
    """FAMILY in half micrometres, with an edge drawn backwards, a rejected track and a rejected spot."""
    spots = [(0, 40), (1, 40), (2, 20), (4, 20), (2, 60), (0, 90), (1, 90), (3, 99)]
    edges = [f'<Edge SPOT_SOURCE_ID="{a}" SPOT_TARGET_ID="{b}"/>' for a, b in [(0, 1), (2, 1), (2, 3), (1, 4), (5, 6)]]
    listed = "".join(
        f'<Spot ID="{n}" FRAME="{t}" POSITION_X="{x}" POSITION_Y="0" POSITION_Z="{3 * depth}" VISIBILITY="{int(n < 7)}"/>'
        for n, (t, x) in enumerate(spots)
    )
    return f"""<TrackMate><Model spatialunits="{unit}"><AllSpots><SpotsInFrame>{listed}</SpotsInFrame></AllSpots>
        <AllTracks><Track TRACK_ID="0">{"".join(edges[:4])}</Track><Track TRACK_ID="1">{edges[4]}</Track></AllTracks>
        <FilteredTracks><TrackID TRACK_ID="0"/></FilteredTracks></Model>
        <Settings><ImageData pixelwidth="1.0" pixelheight="1.0" voxeldepth="{depth}"/></Settings></TrackMate>"""


def test_a_trackmate_session_follows_its_filters_and_units(tmp_path):
    (path := tmp_path / "a.xml").write_text(session("pixel", depth=4), encoding="utf-8")
    with pytest.raises(InputError, match="unit 'pixel'"):
        read_lineage(path)
    lineage = read_lineage(path, (2, 0.5, 0.5))
    assert len(lineage) == 5 and steps(lineage) == steps(
        replace(FAMILY, positions=FAMILY.positions + np.array([6, 0, 0]))
    )
    path.write_text(session("µm", depth=4), encoding="utf-8")
    own = read_lineage(path, (9, 9, 9))
    assert own.positions[0].tolist() == [12, 0, 40] and own.voxel_um == (4, 1, 1)


BARE = """<Tracks spaceUnits="micron"><particle><detection t="0" x="1" y="0" z="0"/><detection t="2" x="2" y="0" z="0"/></particle>
    <particle><detection t="3" x="9" y="0" z="0"/></particle></Tracks>"""
OLD_SPOTS = " ,Label,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME\n1,ID8,8,0,2,0,0,60,2\n2,ID7,7,0,1,0,0,0,0\n3,ID9,9,None,9,0,0,90,3\n"
NEW_SPOTS = (
    "LABEL;ID;TRACK_ID;POSITION_X;POSITION_Y;POSITION_Z;POSITION_T;FRAME\n"
    + "Label;Spot ID;Track ID;X;Y;Z;T;Frame\n" * 2
    + ";;;(nm);(nm);(nm);(sec);\nID8;8;0;2000,0;0;0;60;2\nID7;7;0;1000,0;0;0;0;0\nID9;9;;9000,0;0;0;90;3\n"
)
EXPORTS = {"a_Tracks.xml": BARE, "Spots in tracks statistics.csv": OLD_SPOTS, "a_spots.csv": NEW_SPOTS}


@pytest.mark.parametrize("name", EXPORTS)
def test_trackmates_exports_agree(name, tmp_path):
    (tmp_path / name).write_text(EXPORTS[name])
    lineage = read_lineage(tmp_path / name)
    assert len(lineage) == 3 and steps(lineage) == steps(sketch("0:1 2:2"))


@pytest.mark.parametrize(
    "name", [*EXPORTS, "session.xml", "plain.csv", "submission.csv", "man_track.txt", "man_track001.tif"]
)
def test_damaged_lineages_never_crash(name, challenge, damaged):
    for file, content in (EXPORTS | {"session.xml": session("um")}).items():
        (challenge / file).write_text(content)
    write_lineages(FAMILY, challenge / "plain.csv")
    write_lineages(FAMILY, challenge / "submission.csv", "kaggle")
    shutil.copytree(challenge / "01_GT/TRA", challenge, dirs_exist_ok=True)
    for _ in damaged(challenge / name):
        with suppress(InputError):
            lineage = read_lineage(challenge if name.startswith("man_") else challenge / name, (1, 1, 1))
            assert np.isfinite(lineage.positions).all() and nx.is_directed_acyclic_graph(lineage.to_networkx())
