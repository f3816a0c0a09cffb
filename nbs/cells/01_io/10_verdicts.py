# %% [markdown]
# # A person's verdicts
#
# Proofreading, in a spreadsheet or in the viewer, leaves one kind of file: a table with a row for each cell and its parent, and a `verdict`. Cells are given
# by frame and position, so corrections outlive a change of detector.
#
# | `event` | Parent | `yes` | `no` |
# |---|---|---|---|
# | any | given | The link is right. | The link is wrong. |
# | `starts`, or a link whose parent was erased | none | The cell has no parent. | |
# | `ends` | none | The cell has no child. | |
# | `cell` | none | There is a cell here. | What was detected here is no cell. |

# %%
#| default_exp cells.io.verdicts

# %%
#| exporti
from dataclasses import replace

import numpy as np
import pandas as pd

from cellmri.base.tables import integers, refuse_rows
from cellmri.cells.io.tables import places, require, unit_of
from cellmri.cells.lineage import Flags, Floats, Lineage, Voxel

VERDICT_COLUMNS = ["verdict", "event", "id", "parent", "tracked_parent", *(f"parent_{axis}" for axis in "tzyx")]
_YES, _NO = ("yes", "y", "true", "1", "keep", "verified"), ("no", "n", "false", "0", "reject", "rejected")


# %%
#| exporti
def verdicts(table: pd.DataFrame) -> tuple[Flags, Flags]:
    """Which rows say yes, and which no."""
    said = table["verdict"].str.casefold()
    refuse_rows(table, "verdict", ~said.isin(["", *_YES, *_NO]), "yes, no or empty")
    return said.isin(_YES).to_numpy(), said.isin(_NO).to_numpy()


def _parent_places(table: pd.DataFrame, voxel: Voxel | None) -> Floats:
    """t, z, y and x of each row's parent, or NaN."""
    require(table, "parent_y", "parent_x")
    given, found = (table["parent_t"] != "").to_numpy(), np.full((len(table), 4), np.nan)
    renamed = (
        table[given]
        .drop(columns=list("tzyx"), errors="ignore")
        .rename(columns=lambda name: name.removeprefix("parent_"))
    )
    found[given] = np.column_stack(places(renamed, voxel))
    return found


# %% [markdown]
# ## Which parent is meant
#
# A row names its parent twice, by id and by coordinates, and a person will change whichever is handier. `tracked_parent` keeps the id that the tracker
# chose, so we can tell which was changed, and that one counts. If both were, they must agree. The table itself says where each id is.


# %%
#| exporti
def _same(first: Floats, second: Floats) -> Flags:
    """Within what a spreadsheet may round away."""
    return np.asarray((np.abs(first - second) <= 0.51).all(axis=1))


def _meant_parents(table: pd.DataFrame, cells: Floats, stated: Floats, judged: Flags) -> Floats:
    if "id" not in table or "parent" not in table:
        return stated
    ids, named = integers(table, "id", blank=-1), integers(table, "parent", blank=-1)
    tracked = integers(table, "tracked_parent", blank=-1) if "tracked_parent" in table else named
    # What nobody has touched is believed first.
    mentions = [
        pd.DataFrame(at[rows], who[rows]) for rows in (~judged, judged) for at, who in ((cells, ids), (stated, tracked))
    ]
    known = pd.concat([mentions[0], mentions[2], mentions[1], mentions[3]]).drop(index=-1, errors="ignore").dropna()
    known = known[~known.index.duplicated()]
    own, new, old = (known.reindex(who).to_numpy() for who in (ids, named, tracked))
    elsewhere = pd.MultiIndex.from_arrays(stated.T).isin(pd.MultiIndex.from_frame(known)) & ~_same(stated, old)
    renamed, moved = named != tracked, ~np.isnan(stated[:, 0]) & ~_same(stated, old)

    taken = pd.MultiIndex.from_arrays(cells.T).isin(pd.MultiIndex.from_frame(known))
    mistaken = (
        (ids >= 0) & ~_same(cells, own) & (taken | (cells[:, 0] != own[:, 0]) | pd.Index(ids).duplicated(keep=False))
    )
    refuse_rows(table, "id", judged & mistaken, "that of the cell at the row's t, z, y and x")
    refuse_rows(table, "verdict", renamed & ~judged, "yes where the parent was changed")
    refuse_rows(table, "parent", renamed & (named >= 0) & np.isnan(new[:, 0]), "the id of a cell in this table")
    unclear = (renamed & moved & ~_same(stated, new)) if "tracked_parent" in table else elsewhere & (named >= 0)
    refuse_rows(table, "parent", judged & unclear, "the id of the cell at parent_t, parent_z, parent_y and parent_x")
    return np.where(renamed[:, None], new, stated)


# %% [markdown]
# ## Two lineages
#
# What was accepted is one lineage, and what was rejected another. The first is also sparse truth, so the same file can be trained on.


# %%
#| exporti
def _listed(cells: Floats, parents: Floats, **marks: Flags) -> Lineage:
    linked = ~np.isnan(parents[:, 0])
    nodes, rows = np.unique(np.concatenate([cells, parents[linked]]), axis=0, return_inverse=True)
    edges = np.unique(np.column_stack([rows[len(cells) :], rows[: len(cells)][linked]]), axis=0)
    flags = {name: np.isin(np.arange(len(nodes)), rows[: len(cells)][marked]) for name, marked in marks.items()}
    return replace(Lineage.from_ids(range(len(nodes)), nodes[:, 0], nodes[:, 1:], edges), node_data=flags)


def judged_places(table: pd.DataFrame, voxel: Voxel | None) -> tuple[Floats, Floats]:
    """t, z, y and x of each row's cell, and of the parent that is meant (NaN for none)."""
    cells = np.column_stack(places(table, voxel)).astype(np.float64)
    return cells, _meant_parents(table, cells, _parent_places(table, voxel), (table["verdict"] != "").to_numpy())


def from_verdicts(table: pd.DataFrame, voxel: Voxel | None) -> tuple[Lineage, Lineage]:
    """The verified cells and links, with the flags `starts` and `ends`; and the rejected ones, with the flag `false`."""
    (yes, no), (cells, parents) = verdicts(table), judged_places(table, voxel)
    event, alone = (
        (table["event"].str.lower() if "event" in table else pd.Series("", table.index)),
        np.isnan(parents[:, 0]),
    )
    hint = "yes or empty where a track starts or ends (to join it to a cell, fill in `parent`; to delete it, change `event` to cell)"
    refuse_rows(table, "verdict", no & alone & (event != "cell"), hint)
    starts, ends = (
        alone & event.isin(["starts", "link", "gap", "division"]).to_numpy(),
        alone & (event == "ends").to_numpy(),
    )
    verified = _listed(cells[yes], parents[yes], starts=starts[yes], ends=ends[yes])
    rejected = _listed(cells[no], parents[no], false=alone[no])
    return replace(verified, unit=unit_of(table, voxel)), rejected


# %% [markdown]
# The tracker gave cell 3 the parent 1. Someone has typed 2 over it, and left the coordinates as they were.

# %%
from cellmri.base.tables import read_table

rows = [["link", "yes", 3, 1, 0, 11, 2, 1, 0, 0, 10], ["link", "", 4, 1, 0, 31, 2, 2, 0, 0, 30]]
sheet = pd.DataFrame(
    rows,
    columns=["event", "verdict", "id", "t", "y", "x", "parent", "tracked_parent", "parent_t", "parent_y", "parent_x"],
)
verified, _ = from_verdicts(read_table(sheet), None)
assert verified.positions[verified.edges, 2].tolist() == [[30, 11]]
verified.to_frame()
