# %% [markdown]
# # Simulated embryos
#
# Here the tissue and the microscope become a data set that looks like the competition's: several videos of each embryo, and truth for only a few
# cells. The complete truth is kept apart, because a simulation can tell us what a sparse score cannot.

# %%
#| default_exp cells.simulate

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import zarr

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.workers import map_tasks
from cellmri.cells.io.geff import write_geff
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.lineage import Lineage, Voxel, checked_voxel
from cellmri.cells.movies import WHOLE, Movie, is_zarr
from cellmri.cells.simulation.microscope import Optics, render
from cellmri.cells.simulation.tissue import Tissue, grow_tissue


# %%
#| export
@dataclass(frozen=True, kw_only=True)
class Simulation:
    """Videos of `shape` (frames, z, y, x; one plane for 2D), with truth for the share `annotated` of their nodes.

    `spread` is how much embryos differ from each other, as the standard deviation of log speed, light and so on.
    """

    shape: tuple[int, int, int, int] = (30, 24, 96, 96)
    voxel_um: Voxel = (1.625, 0.8125, 0.8125)
    annotated: float = 0.03
    spread: float = 0.2
    tissue: Tissue = Tissue()
    optics: Optics = Optics()

    def __post_init__(self) -> None:
        checked_voxel(self.voxel_um)
        if len(self.shape) != 4 or min(self.shape) < 1 or not 0 <= self.annotated <= 1:
            raise InputError("A simulation needs a shape (frames, z, y, x), and an annotated share from 0 to 1.")


# %% [markdown]
# ## One video
#
# The movie also shows the edges of nuclei whose centres are just outside it; truth holds only those inside. Given a real lineage, we move it
# into a field that fits it, and keep its motion and its divisions.


# %%
#| export
def simulate_video(
    simulation: Simulation, rng: np.random.Generator, *, lineage: Lineage | None = None
) -> tuple[Movie, Lineage]:
    """A movie, drawn on demand, and its complete lineage. A given `lineage` replaces the simulated tissue and shape."""
    voxel, shape = np.array(simulation.voxel_um), simulation.shape
    if lineage is None:
        field_um = (np.array(shape[1:]) * voxel)[int(shape[1] == 1) :]
        lineage = grow_tissue(simulation.tissue, shape[0], field_um, rng)
    elif not len(lineage):
        raise InputError("The lineage to draw has no nodes. Give one that has.")
    else:
        margin = simulation.optics.diameter_um * np.array([np.ptp(lineage.positions[:, 0]) > 0, 1, 1])
        positions = lineage.positions - lineage.positions.min(axis=0) + margin
        lineage = replace(lineage, frames=lineage.frames - lineage.frames.min(), positions=positions)
        z, y, x = (np.ceil((positions.max(axis=0) + margin) / voxel).astype(int) + 1).tolist()
        shape = (int(lineage.frames.max()) + 1, z, y, x)
    nearest = np.rint(lineage.positions / voxel)
    inside = lineage.keep_nodes(((nearest >= 0) & (nearest < shape[1:])).all(axis=1))
    movie = render(lineage, shape, simulation.voxel_um, simulation.optics, rng)
    return movie, replace(inside, voxel_um=simulation.voxel_um, estimated_nodes=float(len(inside)))


# %%
from cellmri.base.figures import figure

movie, complete = simulate_video(Simulation(), np.random.default_rng(0))
frame, cells = movie.frame(10), complete.positions[complete.frames == 10]
assert frame[:6].mean() - 100 > 1.5 * (frame[-6:].mean() - 100)

with figure(1, 2, size=(8, 4)) as (drawn, panels):
    for panel, plane in zip(panels, (4, 19), strict=True):
        near = cells[abs(cells[:, 0] - plane * 1.625) < 2.5]
        panel.imshow(frame[plane], cmap="gray", vmin=90, vmax=260, extent=(-0.4, 77.6, 77.6, -0.4))
        panel.plot(near[:, 2], near[:, 1], "+", color="C1")
        panel.set(xlabel="x (µm)", ylabel="y (µm)", title=f"{plane * 1.625:.0f} µm deep")
drawn

# %% [markdown]
# ## Sparse truth
#
# An annotator picks a cell and follows it for a while, and both daughters if it divides. We do the same until the share is reached. The starts
# are drawn evenly from all nodes, so dim cells and divisions are as common in the truth as in the movie.


# %%
#| exporti
def annotate_sparsely(lineage: Lineage, share: float, rng: np.random.Generator, *, frames: int = 15) -> Lineage:
    """About `share` of the nodes, as stretches of up to `frames` frames from random cells through their descendants."""
    kept, (sources, targets) = np.full(len(lineage), share >= 1), lineage.edges.T
    for start in rng.permutation(len(lineage)):
        if kept.sum() >= share * len(lineage):
            break
        front = np.array([start])
        for _ in range(frames):
            kept[front] = True
            front = targets[np.isin(sources, front)]
    return replace(lineage.keep_nodes(kept), estimated_nodes=lineage.estimated_nodes or float(len(lineage)))


# %%
sparse = annotate_sparsely(complete, 0.03, np.random.default_rng(0))
assert 0.03 <= len(sparse) / len(complete) < 0.04 and sparse.estimated_nodes == len(complete)
complete, sparse

# %% [markdown]
# ## A data set
#
# Embryos differ in the size of their cells, their speed, their brightness and their murkiness, and the videos of one embryo share all that. So a
# model that is scored on an embryo that it was trained on looks better than it is, just as with real data.


# %%
#| exporti
def _embryo(simulation: Simulation, rng: np.random.Generator) -> Simulation:
    deviations = simulation.spread * rng.normal(size=6).clip(-2, 2)
    size, flow, wander, light, murk, debris = np.exp(deviations * [0.3, 1, 0.6, 1.5, 1, 2])
    tissue, optics = simulation.tissue, simulation.optics
    tissue = replace(tissue, spacing_um=tissue.spacing_um * size, sisters_um=tissue.sisters_um * size)
    tissue = replace(tissue, flow_um=tissue.flow_um * flow, wander_um=tissue.wander_um * wander)
    optics = replace(optics, diameter_um=optics.diameter_um * size, photons=optics.photons * light)
    optics = replace(optics, deep_share=optics.deep_share**murk, haze=optics.haze * murk, debris=optics.debris * debris)
    return replace(simulation, tissue=tissue, optics=optics)


# %%
#| exporti
def simulate_embryos(
    out: str | Path,
    simulation: Simulation = Simulation(),
    *,
    embryos: int = 2,
    videos: int = 2,
    test_embryos: int = 0,
    seed: int = 0,
    lineages: Mapping[str, Lineage] | None = None,
) -> Path:
    """Write `train/NAME.zarr` with sparse `train/NAME.geff`, `test/NAME.zarr`, and every cell in `complete/NAME.geff`.

    Each embryo has `videos` videos. `lineages`, by video name, are drawn in place of the simulated training embryos.
    Returns the `train` folder.
    """
    out = Path(out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} already exists and is not empty. Choose a new folder for the simulation.")
    names = [f"embryo{embryo}_{video}" for embryo in range(embryos + test_embryos) for video in range(videos)]
    parts = dict.fromkeys(lineages or names[: embryos * videos], "train")
    parts |= dict.fromkeys(names[embryos * videos :], "test")
    families = list(dict.fromkeys(name.partition("_")[0] for name in parts))

    def write(name: str) -> None:
        embryo = _embryo(simulation, np.random.default_rng([seed, 0, families.index(name.partition("_")[0])]))
        rng = np.random.default_rng([seed, 1, *name.encode()])
        movie, complete = simulate_video(embryo, rng, lineage=(lineages or {}).get(name))
        store = draft / parts[name] / f"{name}.zarr"
        write_ome_zarr(store, lambda t: movie.read(t, WHOLE), movie.shape, movie.voxel_um)
        zarr.open_group(store, mode="r+").attrs["cellmri_simulated"] = True
        write_geff(complete, draft / "complete" / f"{name}.geff", in_voxels=True)
        if parts[name] == "train":
            sparse = annotate_sparsely(complete, simulation.annotated, rng)
            write_geff(sparse, draft / "train" / f"{name}.geff", in_voxels=True)

    with atomic(out) as draft:
        draft.mkdir()
        map_tasks(write, parts, "Simulating")
    return out / "train"


# %% [markdown]
# Each store is marked as simulated, so that a run's report can say so.


# %%
#| exporti
def is_simulated(path: Path) -> bool:
    return is_zarr(path) and bool(zarr.open(path, mode="r").attrs.get("cellmri_simulated"))


# %%
from tempfile import TemporaryDirectory

from cellmri.cells.formats import read_lineages
from cellmri.cells.movies import open_movies

scratch = TemporaryDirectory()
train = simulate_embryos(Path(scratch.name) / "dish", Simulation(shape=(6, 1, 64, 64), annotated=0.2), videos=1)
assert list(open_movies(train)) == list(read_lineages(train)) == ["embryo0_0", "embryo1_0"]
assert open_movies(train)["embryo0_0"].ndim == 2

write_ome_zarr(Path(scratch.name) / "own.zarr", lambda t: 0, (1, 1, 4, 4), (1, 1, 1))
assert is_simulated(train / "embryo0_0.zarr") and not is_simulated(Path(scratch.name) / "own.zarr")
