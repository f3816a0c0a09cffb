# %% [markdown]
# # Where to look first
#
# Nobody proofreads a million links. But most errors are where the tracker itself was in doubt, so a list with the most doubtful events on
# top finds them without any truth. It works on anyone's lineage: we take its nodes as detections, price what else could have happened,
# and ask how well each of its events stands up.

# %%
#| default_exp cells.proofreading.review

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellmri.base.files import write_text, writing
from cellmri.base.tables import write_table
from cellmri.cells.detections import Detections
from cellmri.cells.formats import LineageLike, read_lineage
from cellmri.cells.gallery import Gallery, gallery_html
from cellmri.cells.lineage import Flags, Ints, Lineage, detected_nodes
from cellmri.cells.linking.confidence import chances_of, detected_ends
from cellmri.cells.linking.linker import LinkSettings, event_costs
from cellmri.cells.masks import open_images
from cellmri.cells.movies import Movie, in_image

# %% [markdown]
# An event is a link between two detected cells (across a `gap`, if nodes were interpolated between them, and a `division` if the cell
# forks on the way), or a track that `starts` or `ends` in mid-movie. Where the lineage brings its own link confidences they are used,
# since its tracker saw more than we can: the image, and the detections that it dropped.


# %%
#| exporti
def _links(lineage: Lineage, detected: Flags, chances: pd.Series) -> pd.DataFrame:
    arriving = np.flatnonzero(detected[lineage.edges[:, 1]])
    last, cells = lineage.edges[arriving].T
    parents = detected_ends(lineage, detected)[0][last]
    sure = chances.reindex(pd.MultiIndex.from_arrays([parents, cells]), fill_value=0.0).to_numpy()
    own = lineage.edge_data.get("confidence", np.full(len(lineage.edges), np.nan))[arriving]
    forks = np.bincount(parents[parents >= 0], minlength=len(lineage))[parents] > 1
    kinds = np.select([forks, lineage.frames[cells] - lineage.frames[parents] > 1], ["division", "gap"], "link")
    table = pd.DataFrame(
        {"event": kinds, "confidence": np.where(np.isnan(own), sure, own), "cell": cells, "from": parents}
    )
    return table[parents >= 0]


def _loose_ends(lineage: Lineage, detected: Flags, chances: pd.Series, links: pd.DataFrame) -> list[pd.DataFrame]:
    """A track's end is in doubt only as far as the cell that could continue it is in doubt of its own parent."""
    free = np.ones(len(lineage))
    free[links["cell"]] = 1 - links["confidence"]
    chances = chances.clip(upper=free[chances.index.get_level_values(1)])
    loose = {
        "starts": (1, (lineage.parent_counts == 0) & (lineage.frames > lineage.frames.min())),
        "ends": (0, (lineage.child_counts == 0) & (lineage.frames < lineage.frames.max())),
    }
    tables = []
    for kind, (end, flags) in loose.items():
        cells = np.flatnonzero(flags & detected)
        linked = chances.groupby(level=end).sum().reindex(cells, fill_value=0.0).to_numpy()
        tables.append(pd.DataFrame({"event": kind, "confidence": (1 - linked).clip(0), "cell": cells, "from": -1}))
    return tables


def _described(lineage: Lineage, rows: Ints, name: str, prefix: str) -> pd.DataFrame:
    table = pd.DataFrame({name: lineage.ids[rows], f"{prefix}t": lineage.frames[rows]}, dtype="Int64")
    table[[prefix + axis for axis in "zyx"]] = lineage.positions[rows].round(4)
    return table.where(pd.Series(rows >= 0), axis=0)


def detections_of(lineage: Lineage, masks: Movie | None = None) -> Detections:
    """Its detected nodes, with what was measured on them."""
    nodes = lineage.keep_nodes(detected_nodes(lineage))
    features = {
        name: values for name, values in nodes.node_data.items() if name in ("size", "intensity", "elongation", "label")
    }
    outlined = masks is not None and {"size", "elongation", "label"} <= set(features)
    found = replace(Detections.from_arrays(nodes.frames, nodes.positions), voxel_um=lineage.voxel_um, unit=lineage.unit)
    return replace(found, features=features | {"mask_frame": nodes.frames}, outlines=masks if outlined else None)


def doubtful_events(lineage: Lineage, masks: Movie | None = None) -> pd.DataFrame:
    """Every event, the most doubtful first."""
    rows = np.flatnonzero(detected := detected_nodes(lineage))
    events = pd.DataFrame({"event": "", "confidence": 0.0, "cell": rows[:0], "from": rows[:0]})
    if len(rows):
        chances = chances_of(
            event_costs(detections_of(in_image(lineage, masks) if masks else lineage, masks), LinkSettings())
        )[0]
        chances.index = pd.MultiIndex.from_arrays([rows[chances.index.get_level_values(end)] for end in (0, 1)])
        links = _links(lineage, detected, chances)
        events = pd.concat([links, *_loose_ends(lineage, detected, chances, links)])
    events = events.sort_values("confidence", kind="stable", ignore_index=True)
    cells, parents = (
        _described(lineage, events[end].to_numpy(), *names)
        for end, names in (("cell", ("id", "")), ("from", ("parent", "parent_")))
    )
    table = pd.concat([events[["event", "confidence"]].assign(verdict=""), cells, parents], axis=1)
    return table.assign(tracked_parent=table["parent"], unit=lineage.unit)


# %% [markdown]
# If confidences are chances, their shortfalls add up to the number of cells whose parent is wrong. A track that ends too soon is among those already, as
# the cell that should have continued it. The [benchmark](../../benchmarks/linking_masks.ipynb) sets this estimate beside the count.


# %%
#| exporti
def expected_errors(events: pd.DataFrame) -> float:
    return float((1 - events["confidence"][events["event"] != "ends"]).sum())


# %%
#| export
@dataclass(frozen=True, repr=False)
class Review:
    """A lineage's `events`, the most doubtful first, each with an empty `verdict` for you to fill in."""

    events: pd.DataFrame
    gallery: Gallery
    top: int = 15

    @property
    def expected_errors(self) -> float:
        return expected_errors(self.events)

    def to_frame(self) -> pd.DataFrame:
        return self.events.copy()

    def _summary(self) -> str:
        doubtful = (self.events["confidence"] < 0.9).sum()
        return f"{len(self.events):,} events, of which {doubtful:,} have a confidence under 0.9. About {self.expected_errors:,.0f} may be wrong."

    def __repr__(self) -> str:
        shown = self.events[["event", "confidence", "id", "t", "z", "y", "x", "parent"]].head(self.top)
        table = shown.to_string(index=False, float_format="%.2f").replace("<NA>", "    ")
        return f"{table}\n{self._summary()}" if len(shown) else self._summary()

    def _repr_html_(self, count: int | None = None) -> str:
        return f"<p>{escape(self._summary())}</p>{gallery_html(self.gallery, self.events.head(self.top if count is None else count))}"

    def write(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The table; and beside it, as .html, pictures of the first hundred events (or the `top`, if that is more)."""
        table, page = _review_files(path)
        with writing(table, page, overwrite=overwrite):
            if table:
                write_table(self.events.round({"confidence": 6}), table)
            head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>Doubtful events</title><body style="font-family:sans-serif">'
            write_text(page, f"{head}<h1>Doubtful events</h1>{self._repr_html_(max(self.top, 100))}</body></html>")


def review(
    lineage: LineageLike,
    movie: Any = None,
    *,
    masks: Any = None,
    out: str | Path | None = None,
    top: int = 15,
    voxel: Sequence[float] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Review:
    """Rank any tracker's links, divisions and loose ends. With a `movie` or `masks` (and the options of `open_movie`), they come with pictures."""
    with writing(*(_review_files(out) if out else ()), inputs=[lineage, movie, masks], overwrite=overwrite):
        found = read_lineage(lineage, voxel)
        image, outlines = open_images(found, movie, masks, voxel, **options)
        grid = image or outlines
        result = Review(
            doubtful_events(found, outlines), Gallery(in_image(found, grid) if grid else found, image, outlines), top
        )
        if out:
            result.write(out)
    return result


# %%
#| exporti
def _review_files(out: str | Path) -> tuple[Path | None, Path]:
    page = Path(out).with_suffix(".html")
    return None if page == Path(out) else Path(out), page


# %% [markdown]
# Some other tracker has swapped two cells in frame 3. Those two links come first.

# %%
from cellmri.cells.lineage import sketch

swapped = sketch("0:10 1:11 2:10 3:31 4:30", "0:30 1:31 2:30 3:11 4:10", "0:50 1:51 2:50 3:51 4:50")
doubts = review(swapped).to_frame()
assert doubts["t"][:2].tolist() == [3, 3] and doubts["confidence"][1] < 0.1 < 0.8 < doubts["confidence"][2]
doubts.head(4).round(3)

# %% [markdown]
# In the **real** worm embryo (Cao et al. 2019), these are the worst links of a tracker that joins each cell to its nearest predecessor.

# %%
from cellmri.cells.examples import example

worm = example(range(60, 70))
review(worm.baseline, worm.movie, top=3)
