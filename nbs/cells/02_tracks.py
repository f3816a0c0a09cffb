# %% [markdown]
# # Tracks, for napari and networkx
#
# We think in nodes and edges, but many tools think in *tracks*: a track is one cell from its birth to its division, and a second, smaller graph
# says which track descends from which. A track carries on along an edge that is the only way out of one node and the only way into the next.

# %%
#| default_exp cells.tracks

# %%
#| exporti
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellmri.base.files import atomic
from cellmri.cells.io.tables import to_plain
from cellmri.cells.lineage import Lineage, tracks_of

# %% [markdown]
# ## napari
#
# The layer is in micrometres, so give the image its voxel size and the two line up:
#
# ```python
# viewer.add_image(pixels, scale=(1, *movie.voxel_um))
# viewer.add_tracks(**to_napari(lineage))
# ```


# %%
#| exporti
def to_napari(lineage: Lineage) -> dict[str, Any]:
    """The keywords of napari's `add_tracks`. Rows are track, t, z, y, x in µm, with no z for a flat lineage."""
    tracks, parents = tracks_of(lineage)
    order, axes = np.lexsort((lineage.frames, tracks)), 3 if lineage.positions[:, 0].any() else 2
    features = {"id": lineage.ids, "family": lineage.components, **lineage.node_data}
    return {
        "data": np.column_stack([tracks, lineage.frames, lineage.positions[:, -axes:]])[order],
        "graph": parents,
        "features": pd.DataFrame(features).select_dtypes(["number", "bool"]).iloc[order].reset_index(drop=True),
    }


# %% [markdown]
# As a file, the layer's columns come first, and those of the plain table follow, so cellmri reads it back.


# %%
#| exporti
def to_track_table(lineage: Lineage) -> pd.DataFrame:
    plain, (tracks, parents) = to_plain(lineage), tracks_of(lineage)
    plain = plain.assign(track_id=tracks, parent_track_id=[parents.get(track, [-1])[0] for track in tracks.tolist()])
    first = ["track_id", "t", "z", "y", "x", "parent_track_id"]
    table = plain[[*first, *plain.columns.drop(first)]].sort_values(["track_id", "t"], ignore_index=True)
    return table if table["z"].any() else table.drop(columns="z")


# %%
from cellmri.cells.lineage import sketch

family = sketch("0:20 1:20 2:10 4:10", "1:20 2:30")
assert np.array_equal(to_track_table(family).iloc[:, :4], to_napari(family)["data"])
to_track_table(family)

# %% [markdown]
# ## networkx
#
# In Python, `lineage.to_networkx()` is the graph. On disk it is GraphML, which Cytoscape and Gephi open too.


# %%
#| exporti
def write_graphml(lineage: Lineage, path: Path) -> None:
    import networkx as nx

    with atomic(path) as draft:
        nx.write_graphml(lineage.to_networkx(), draft)


# %%
from tempfile import TemporaryDirectory

import networkx as nx

with TemporaryDirectory() as folder:
    write_graphml(family, Path(folder, "family.graphml"))
    graph = nx.read_graphml(Path(folder, "family.graphml"), node_type=int)
assert list(graph.successors(1)) == [2, 4] and graph.nodes[4]["x"] == 30 and graph.graph["unit"] == "micrometer"
