# %% [markdown]
# # Solving again, and learning
#
# [Decisions](00_decisions.ipynb) change only the cells that they name. `solve` turns them into constraints, so their consequences reach the cells that nobody
# looked at. `train` first fits a tracker to the verified links, so that the same kind of mistake is not made elsewhere.

# %%
#| default_exp app.proofreading.proofreader

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cellmri.app.cells_oof import train
from cellmri.app.proofreading.decisions import (
    Decisions,
    VerdictLog,
    placed_links,
)
from cellmri.base.errors import InputError
from cellmri.base.files import cache_folder, fingerprint
from cellmri.cells.detections import Detections, detect_labels
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage
from cellmri.cells.masks import open_images, write_label_tiff
from cellmri.cells.movies import in_world
from cellmri.cells.proofreading.review import detections_of
from cellmri.cells.tracking.link import link
from cellmri.cells.tracking.track import track


# %%
#| exporti
class Proofreader(Decisions):
    """Corrections to a `lineage`, kept in the file `corrections`. Without a lineage, `masks` are linked, and a bare `movie` starts empty.

    `model` is a trained run, and the other options are those of `open_movie`.
    """

    def __init__(
        self,
        corrections: str | Path,
        lineage: Any = None,
        *,
        movie: Any = None,
        masks: Any = None,
        model: Any = None,
        voxel: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        given = None if lineage is None else read_lineage(lineage, voxel)
        self.movie, self.masks = open_images(
            given,
            getattr(lineage, "movie", None) if movie is None and masks is None else movie,
            masks,
            voxel,
            **options,
        )
        grid, self._given, self.model = self.movie or self.masks, given, model
        if grid is None and given is None:
            raise InputError("Proofreading needs a lineage, a movie or masks.")
        self.log = VerdictLog(
            Path(corrections).absolute(), grid.unit if grid else given.unit if given else "micrometer"
        )
        start = given if given is not None else self._solved() if self.masks else Lineage.from_ids([], [], [], [])
        super().__init__(self.log, start, self.movie, self.masks)

    @cached_property
    def _detections(self) -> Detections | None:
        if self.masks:
            return detect_labels(self.masks, self.movie)
        return detections_of(self._given) if self._given else None

    def _solved(self) -> Lineage:
        if self._detections is None or (self.model is not None and self.movie and not self.masks):
            found = track(self.movie, keep=self.log.curation(), model=self.model)
            assert isinstance(found, Lineage)
            return found
        linked = link(self._detections, keep=self.log.curation(), model=self.model, say=lambda _: None)
        if self._given and not self.masks:
            return replace(linked, origin_um=self._given.origin_um, interval_s=self._given.interval_s)
        return linked

    @property
    def lineage(self) -> Lineage:
        """The last solution, if nothing was decided since; and otherwise that with the newer verdicts pasted on."""
        if placed_links(self.shown).equals(placed_links(self._base)):
            return self.solution
        shown = replace(self.shown, node_data={"status": self.shown.node_data["status"]})
        return in_world(shown, self.grid) if self.grid else shown

    def solve(self) -> Lineage:
        """Link again around the corrections. `changed` then holds the ids of the cells whose parent is new."""
        before = placed_links(self.shown)
        self._adopt(self._solved())
        self.changed = self.shown.ids[~placed_links(self.shown).isin(before)]
        return self.solution

    def train(self, out: str | Path, **options: Any) -> Lineage:
        """Fit a tracker to the verified links, as the run `out`, and solve with it. The options are those of `cellmri.train`."""
        source: Any = self.movie or self._detections
        if self.masks:
            source = cache_folder() / "masks" / fingerprint(str(Path(out).absolute()))[:16] / "masks.detections.tif"
            write_label_tiff(self.masks, source)
        self.model = train((source, self.log.curation().verified), out, pixels=self.log.unit == "pixel", **options)
        return self.solve()


# %% [markdown]
# A tracker that takes the nearest predecessor makes mistakes in the **real** worm (Cao et al. 2019). We reject its most doubtful link.
# Solving then finds that cell another parent, and mends much else besides.

# %%
from tempfile import TemporaryDirectory

from cellmri.cells.examples import example

scratch, worm = TemporaryDirectory(), example(range(60, 68))
session = Proofreader(Path(scratch.name, "corrections.csv"), worm.baseline, movie=worm.movie)
row, parent = session.doubts.query("parent_row >= 0")[["row", "parent_row"]].iloc[0]
session.reject(row, parent)
session.solve()
assert len(session.changed) > 1
print(f"{len(session.changed)} cells have a new parent. About {session.errors_left:.0f} errors are left.")
