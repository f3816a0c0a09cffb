# %% [markdown]
# # `link`
#
# People who have a detector or a segmenter of their own need only the second half of [`track`](02_track.ipynb).
#
# The linker may judge a detection false. Since node ids are row numbers, what it dropped is simply the rows that the lineage lacks, and `link` always says so.
# Label images have an origin of their own: they are linked in the image's coordinates, and returned in the world's.

# %%
#| default_exp cells.tracking.link

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import writing
from cellmri.base.tables import write_table
from cellmri.cells.detections import Detections, detect_labels, detection_table, read_detections
from cellmri.cells.formats import output_format, video_name, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.masks import check_masks_name, open_masks, with_measurements, write_masks, write_outlined_challenge
from cellmri.cells.movies import Movie, in_image, is_movie, open_movie
from cellmri.cells.proofreading.constraints import Curation
from cellmri.cells.recipes import Tracker
from cellmri.cells.runs import CellRun
from cellmri.cells.tracking.one_movie import link_curated
from cellmri.cells.tracking.track import Name, Tracks, as_tracks, chosen_tracker, given_curation

if TYPE_CHECKING:
    pass


# %%
#| exporti
def _linked(tracker: Tracker, found: Detections, curation: Curation | None, name: str) -> Lineage:
    if tracker.recipe.link.keep_all and (tracker.recipe.linker != "events" or "prune" in tracker.recipe.repair.steps):
        raise InputError("--keep-all needs the `events` linker, and no `prune` among the repairs.")
    if curation and found.outlines:
        curation = Curation(in_image(curation.verified, found.outlines), in_image(curation.rejected, found.outlines))
    lineage = link_curated(tracker, found, curation) if curation else tracker.link(found)
    if not len(lineage.edges) and len(np.unique(found.frames)) > 1:
        raise InputError(
            f"{name}: none of the {len(found):,} detections could be linked to another. "
            "Check that t counts frames (0, 1, 2 and so on), and that the coordinates are in one unit."
        )
    return with_measurements(lineage, found) if found.outlines else replace(lineage, unit=found.unit)


def _dropped(source: Any, found: Detections, lineage: Lineage) -> pd.DataFrame:
    """The user's own rows, where there is a table of them."""
    lost = np.setdiff1d(np.arange(len(found)), lineage.ids)
    own = len(lost) and not found.outlines and isinstance(source, Name | pd.DataFrame)
    return (detection_table(source) if own else found.to_frame()).iloc[lost].assign(detection=lost)


# %%
#| export
def link(
    detections: Any,
    out: Name | None = None,
    *,
    movie: Any = None,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    keep_all: bool | None = None,
    format: str | None = None,
    dropped: Name | None = None,
    masks_out: Name | None = None,
    keep: Any = None,
    tag: str | None = None,
    model: Name | CellRun | Tracker | None = None,
    ensemble: bool = False,
    recipe: str | None = None,
    settings: Name | None = None,
    overrides: Sequence[str] = (),
    solver: str | None = None,
    time_limit: float | None = None,
    overwrite: bool = False,
    say: Callable[[str], object] = print,
    **reading: Any,
) -> Tracks:
    """Link your own detections: a table `t,z,y,x` with an optional `score`, or label images, as a file, a DataFrame or an array.

    The arguments are the options of `cells link`; `reading` takes `pixels`, `axes` and `position`. A node's id is its row in the table.
    """
    if not isinstance(detections, Name | Detections) and not hasattr(detections, "shape"):
        raise InputError(f"Detections are a file, a DataFrame or an array, not a {type(detections).__name__}.")
    changes = {"solver": solver, "time_limit_s": time_limit, "keep_all": keep_all}
    tracker = chosen_tracker(model, ensemble, recipe, settings, overrides, link=changes)
    name = video_name(Path(detections)) if isinstance(detections, Name) else "detections"
    are_masks = is_movie(detections) and len(getattr(detections, "shape", ())) != 2
    shown: Movie | None
    with writing(out, dropped, masks_out, inputs=[detections, movie, keep, model, settings], overwrite=overwrite):
        format = output_format(Path(out), 1, format)[0] if out else None
        if masks_out and not are_masks:
            raise InputError(f"--masks-out paints label images, but {name} is a table.")
        if masks_out:
            check_masks_name(masks_out)
        if are_masks:
            masks, channels = open_masks(detections, movie, voxel, channel, **reading)
            found, shown = detect_labels(masks, channels), (channels or [masks])[0]
        else:
            found = read_detections(detections, voxel)
            found = replace(found, unit="pixel") if reading.get("pixels") else found
            shown = None if movie is None else open_movie(movie, voxel, channel, **reading)
        lineage = _linked(tracker, found, given_curation(keep, voxel, tag), name)
        tracks = as_tracks(lineage, movie=shown, dropped=_dropped(detections, found, lineage))
        if out and found.outlines and format == "ctc":
            write_outlined_challenge(tracks, found.outlines, Path(out))
        elif out:
            write_lineages({name: tracks}, out, format, shapes={name: shown.shape} if shown else {})
        if masks_out:
            write_masks(tracks, found.outlines, masks_out)
        if dropped:
            write_table(tracks.dropped, dropped)
    if len(lost := tracks.dropped["detection"]):
        how = "--dropped lists them; --keep-all keeps them."
        say(f"Dropped {len(lost):,} of {len(found):,} detections as false: {first_few(lost)}. {how}")
    return tracks


# %% [markdown]
# The centroids of a watershed in the **real** worm (Cao et al. 2019), as a bare table. Each row is either a node or listed as dropped, and with `keep_all`
# each is a node.

# %%
from cellmri.cells.examples import example

cells = example(range(60, 68)).baseline.to_frame()[["t", "z", "y", "x"]]
linked, rows = link(cells), set(range(len(cells)))
assert rows - set(linked.ids) == set(linked.dropped["detection"]) and rows <= set(link(cells, keep_all=True).ids)
linked
