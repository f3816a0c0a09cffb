# %% [markdown]
# # Proofreading, one decision at a time
#
# A morning of clicks is the dearest data in the project. So each decision is on disk before the screen changes, in the same [table of
# verdicts](../../cells/01_io/10_verdicts.ipynb) that `--keep` and `cells train` read. This page is proofreading without a screen: the
# [viewer](../15_viewer.ipynb) calls it, and so can a script.

# %%
#| default_exp app.proofreading.decisions

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.tables import write_table
from cellmri.cells.detections import Detections
from cellmri.cells.gallery import Gallery
from cellmri.cells.io.tables import cell_table
from cellmri.cells.io.verdicts import VERDICT_COLUMNS, from_verdicts, judged_places, verdicts
from cellmri.cells.lineage import Flags, Floats, Lineage, detected_nodes, tracks_of
from cellmri.cells.linking.confidence import detected_ends
from cellmri.cells.movies import Movie, in_image
from cellmri.cells.proofreading.constraints import Curation, constraints_on
from cellmri.cells.proofreading.review import doubtful_events, expected_errors

_PARENT = [f"parent_{axis}" for axis in "tzyx"]
_COLUMNS = ["event", "verdict", *"tzyx", *_PARENT, "unit", "step", "withdrawn"]
Said = tuple[str, str, Floats, Floats | None]  # The event, the verdict, and t, z, y, x of the cell and of its parent.

# %% [markdown]
# ## The log
#
# Each decision adds rows under one `step`. People change their minds, so a new row withdraws the older ones that it contradicts: their verdict moves to
# `withdrawn`, with the step that did it. Undoing removes the last step's rows and restores what they withdrew, and so works after a restart too. The file
# is read afresh each time, in case a spreadsheet has touched it. It never counts as one of cellmri's own outputs, so no command will replace it.


# %%
#| exporti
def _contradicted(table: pd.DataFrame, said: Sequence[Said]) -> Flags:
    (yes, no), (cells, parents) = verdicts(table), judged_places(table, None)
    linked, ends, gone = (
        ~np.isnan(parents[:, 0]),
        (table["event"] == "ends").to_numpy(),
        np.zeros(len(table), dtype=bool),
    )
    origin = linked | ~table["event"].isin(["ends", "cell"]).to_numpy()

    def at(places: Floats, place: Floats) -> Flags:
        return np.asarray((np.abs(places - place) < 1e-3).all(axis=1))

    for event, verdict, cell, parent in said:
        here = at(cells, cell)
        if event == "cell":
            gone |= (here | at(parents, cell)) & yes if verdict == "no" else here & no & ~linked
        elif event == "ends":
            gone |= at(parents, cell) & yes
        elif verdict == "no" and parent is not None:
            gone |= here & at(parents, parent) & yes
        else:
            gone |= here & ((yes & origin) | (no & ~linked))
        if verdict == "yes" and parent is not None:
            gone |= (here & at(parents, parent)) | (at(cells, parent) & ~linked & (no | ends))
            sisters = np.flatnonzero(at(parents, parent) & yes & ~here)
            gone[sisters if event == "division" else sisters[:-1]] = True
    return gone & (yes | no)


@dataclass(frozen=True)
class VerdictLog:
    path: Path
    unit: str = "micrometer"

    def table(self) -> pd.DataFrame:
        table = cell_table(
            self.path if self.path.exists() else pd.DataFrame(columns=_COLUMNS), [*VERDICT_COLUMNS, *_COLUMNS[-2:]]
        )
        if "verdict" not in table or "parent_t" not in table:
            raise InputError(f"{self.path} is not a table of corrections. Name a new file, or one from `cells review`.")
        return table.assign(**{name: "" for name in _COLUMNS if name not in table})

    def curation(self) -> Curation:
        return Curation(*from_verdicts(self.table(), None))

    def _save(self, table: pd.DataFrame) -> None:
        with atomic(self.path, internal=True) as draft:
            write_table(table.fillna(""), draft)

    def record(self, said: Sequence[Said]) -> None:
        table = self.table()
        step, gone = _last_step(table) + 1, _contradicted(table, said)
        table.loc[gone, "withdrawn"], table.loc[gone, "verdict"] = table["verdict"][gone] + f" until {step}", ""
        rows = [
            [
                event,
                verdict,
                *(f"{value:.10g}" for value in cell),
                *([""] * 4 if parent is None else (f"{value:.10g}" for value in parent)),
                self.unit,
                str(step),
                "",
            ]
            for event, verdict, cell, parent in said
        ]
        self._save(pd.concat([table, pd.DataFrame(rows, columns=_COLUMNS)]))

    def undo(self) -> None:
        if not (step := _last_step(table := self.table())):
            raise InputError("There is nothing to undo.")
        back = table["withdrawn"].str.endswith(f" until {step}")
        table.loc[back, "verdict"], table.loc[back, "withdrawn"] = table["withdrawn"][back].str.split().str[0], ""
        self._save(table[pd.to_numeric(table["step"], errors="coerce") != step])


def _last_step(table: pd.DataFrame) -> int:
    return int(np.nanmax([0, *pd.to_numeric(table["step"], errors="coerce")]))


# %% [markdown]
# ## Corrections, pasted on
#
# Solving takes seconds or minutes, and a click must show at once. So until the next solve, the verdicts are simply laid over the last solution. Each node
# also learns whether its way in and its way out are `settled`, which takes those events off the list of doubts.
#
# The ends of tracks come last on that list. If a track should go on, then some cell in the next frame has the wrong parent or none, and that question is
# already being asked.


# %%
#| exporti
def _reach_um(lineage: Lineage, grid: Movie | None) -> float:
    """A third of the spacing of the cells."""
    if not len(lineage):
        return 1.0
    gallery = Gallery(lineage, grid)
    return float(np.median([gallery.spacing(row) for row in range(0, len(lineage), len(lineage) // 20 + 1)])) / 3


def pasted(base: Lineage, curation: Curation, reach_um: float) -> Lineage:
    limits = constraints_on(Detections.from_arrays(base.frames, base.positions), curation, reach_um)
    count, added = len(limits.detections), len(limits.detections) - len(base)
    above = np.append(detected_ends(base, detected_nodes(base))[0], -1)[base.parents]
    parent, origin = (np.pad(rows, (0, added), constant_values=-1) for rows in (base.parents, above))
    mothers, cut = limits.forbidden[(limits.forbidden >= 0).all(axis=1)].T
    cut = np.append(cut[(origin[cut] == mothers) | (parent[cut] == mothers)], limits.starts)
    parent[cut], parent[np.isin(parent, limits.ends)] = -1, -1
    mothers, children = limits.fixed.T
    verified, full = np.isin(np.arange(count), children), np.flatnonzero(np.bincount(mothers) > 1)
    parent[np.isin(parent, full) & ~verified] = -1
    parent[children] = np.where((origin[children] == mothers) & (parent[children] >= 0), parent[children], mothers)

    rows, linked = np.arange(count), np.flatnonzero(parent >= 0)
    marks = {"settled_in": verified | np.isin(rows, cut), "settled_out": np.isin(rows, [*mothers, *limits.ends])}
    marks["status"] = np.where(
        np.isin(rows, limits.curated),
        "curated",
        np.append(base.node_data.get("status", ["detected"] * len(base)), [""] * added),
    )
    ids = np.append(base.ids, base.ids.max(initial=-1) + 1 + np.arange(added))
    nodes = replace(
        base, ids=ids, frames=limits.detections.frames, positions=limits.detections.positions, node_data=marks
    )
    return replace(nodes, edges=np.column_stack([parent[linked], linked]), edge_data={}).keep_nodes(
        ~np.isin(rows, limits.false)
    )


def placed_links(lineage: Lineage) -> pd.MultiIndex:
    """Each node with its parent, by place."""
    places = np.column_stack([lineage.frames, lineage.positions.round(3)])
    return pd.MultiIndex.from_arrays(np.hstack([places, np.vstack([places, -np.ones(4)])[lineage.parents]]).T)


# %% [markdown]
# ## The decisions
#
# A cell is named by its place: its frame, then z, y and x from the movie's first voxel. A place at which there is no cell yet gets one.


# %%
#| exporti
class Decisions:
    """A solution, the log, and what is `shown`: the one with the other pasted on."""

    def __init__(self, log: VerdictLog, solution: Lineage, movie: Movie | None, masks: Movie | None) -> None:
        self.log, self.movie, self.masks, self.grid = log, movie, masks, movie or masks
        self.changed = np.zeros(0, dtype=np.int64)
        self._adopt(solution)

    def _in_image(self, lineage: Lineage) -> Lineage:
        return in_image(lineage, self.grid) if self.grid else lineage

    def _adopt(self, solution: Lineage) -> None:
        self.solution, self._base = solution, self._in_image(solution)
        self._events, self.reach_um = doubtful_events(self._base, self.masks), _reach_um(self._base, self.grid)
        self._refresh()

    def _refresh(self) -> None:
        said = self.log.curation()
        self.shown = pasted(
            self._base, Curation(self._in_image(said.verified), self._in_image(said.rejected)), self.reach_um
        )
        self.gallery, index = Gallery(self.shown, self.movie, self.masks), pd.Index(self.shown.ids)
        cells, parents = (index.get_indexer(self._events[name].fillna(-(2**62))) for name in ("id", "parent"))
        settled = [np.append(self.shown.node_data[f"settled_{way}"], True)[cells] for way in ("out", "in")]
        done = np.where(self._events["event"] == "ends", *settled) | ((parents < 0) & self._events["parent"].notna())
        doubts = self._events.assign(row=cells, parent_row=parents)[~done]
        self.doubts = doubts.sort_values("event", key=lambda events: events == "ends", kind="stable")

    @property
    def errors_left(self) -> float:
        """How many of the cells that have no verdict yet probably have the wrong parent, or lack theirs."""
        return expected_errors(self.doubts)

    def place(self, row: int) -> Floats:
        return np.append(self.shown.frames[row], self.shown.positions[row])

    def say(self, *said: Said) -> None:
        if any(parent is not None and parent[0] >= cell[0] for _, _, cell, parent in said):
            raise InputError("A parent must be in an earlier frame than its child.")
        shift = np.append(0, self.grid.origin_um if self.grid else [0, 0, 0])
        self.log.record(
            [
                (event, verdict, cell + shift, None if parent is None else parent + shift)
                for event, verdict, cell, parent in said
            ]
        )
        try:
            self._refresh()
        except InputError:
            self.undo()
            raise

    def undo(self) -> None:
        self.log.undo()
        self._refresh()

    def set_parent(self, cell: Floats, parent: Floats | None) -> None:
        self.say(("starts" if parent is None else "link", "yes", cell, parent))

    def divide(self, mother: Floats, first: Floats, second: Floats) -> None:
        if np.array_equal(first, second):
            raise InputError("A division needs two different daughters.")
        self.say(("division", "yes", first, mother), ("division", "yes", second, mother))

    def accept(self, row: int, parent: int, event: str = "link") -> None:
        """A link, both halves of a division, or the start or end of a track."""
        if parent < 0:
            self.say(("ends" if event == "ends" else "starts", "yes", self.place(row), None))
        elif len(daughters := self.gallery.children(parent)) == 2 and row in daughters:
            self.divide(*map(self.place, (parent, *daughters)))
        else:
            self.set_parent(self.place(row), self.place(parent))

    def reject(self, row: int, parent: int) -> None:
        if parent < 0:
            raise InputError("There is no link to reject. Give the cell a parent, follow it on, or delete its track.")
        self.say(("link", "no", self.place(row), self.place(parent)))

    def delete_track(self, row: int) -> None:
        tracks = tracks_of(self.shown)[0]
        self.say(*(("cell", "no", self.place(one), None) for one in np.flatnonzero(tracks == tracks[row]).tolist()))


# %% [markdown]
# In the **real** worm (Cao et al. 2019), we reject the most doubtful link of a crude tracker, and think better of it. The cell loses its parent at once,
# and gets it back.

# %%
from tempfile import TemporaryDirectory

from cellmri.cells.examples import example

scratch, worm = TemporaryDirectory(), example(range(60, 68))
log = VerdictLog(Path(scratch.name, "corrections.csv"), "micrometer")
session = Decisions(log, worm.baseline, worm.movie, None)
row, parent = session.doubts.query("parent_row >= 0")[["row", "parent_row"]].iloc[0]
session.reject(row, parent)
written, orphaned = pd.read_csv(log.path), session.shown.parents[row] == -1
session.undo()
assert orphaned and session.shown.parents[row] == parent
written
