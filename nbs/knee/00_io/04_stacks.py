# %% [markdown]
# # Stacks
#
# A DICOM *series* is a filing convention. One series can hold eight echoes, nineteen time points, or a localiser in
# another plane; its file names carry no order, and its instance numbers run backwards a third of the time. What a model
# needs is a **stack**: parallel slices of one contrast, in order of depth, each knowing where it lies in the patient.

# %%
#| default_exp knee.io.stacks

# %%
#| exporti
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from cellmri.base.errors import InputError
from cellmri.knee.io.headers import Header, Slice
from cellmri.knee.io.pixels import decode
from cellmri.knee.io.series import PLANES, Plane, Role, Side, Sided, named_plane, not_for_reading, role_of, side_of

# %% [markdown]
# ## From an index to the patient
#
# Pixel $(i, j)$ of slice $k$ lies at
#
# $$P_k + i\,\mathbf d + j\,\mathbf a,$$
#
# where $P_k$ is the slice's first pixel, and $\mathbf d$ and $\mathbf a$ are one pixel's step down and across. The slice's
# depth is $\mathbf n \cdot P_k$. Each $P_k$ is kept as the file gives it, rather than fitted to a regular grid, so a
# missing slice or a tilted gantry moves nothing.


# %%
#| exporti
def _linear(at: NDArray[Any], knots: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float64]:
    """As `np.interp` for (knot, N) values, but going on straight past both ends."""
    k = (np.searchsorted(knots, at, side="right") - 1).clip(0, len(knots) - 2)
    share = 1 / (knots[k + 1] - knots[k])
    return np.asarray(
        values[k] * (share * (knots[k + 1] - at))[..., None] + values[k + 1] * (share * (at - knots[k]))[..., None]
    )


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices of one contrast in order of depth. Positions are LPS millimetres; pixels are read on demand."""

    slices: tuple[Slice, ...] = field(repr=False)
    origins_mm: NDArray[np.float64] = field(repr=False)  # (slice, 3)
    steps_mm: NDArray[np.float64] = field(repr=False)  # (3, 3): to the next slice, row and column
    role: Role
    sided: Sided = field(default=Sided("unknown", ""))
    problems: tuple[str, ...] = ()
    unused: str = ""  # why no model is shown this stack, if none is
    kept: dict[int, NDArray[np.float32]] | None = field(default=None, repr=False)  # if given, remembers decoded slices
    has_geometry: bool = True  # if not, positions are nominal: pixels of 1 mm, and no side
    load: Callable[[Slice], NDArray[np.float32]] = field(default=decode, repr=False)

    def _repr_html_(self) -> str:
        return stack_html(self)

    @property
    def header(self) -> Header:
        return self.slices[0].header

    @property
    def plane(self) -> Plane:
        """The plane that it lies in. Where nothing says, that is nominal, and `role.plane` is None."""
        return PLANES[int(np.abs(self.steps_mm[0]).argmax())]

    @property
    def body_part(self) -> str:
        """As the header names it, in lower case; empty if it does not."""
        return self.header.body_part

    @property
    def side(self) -> Side:
        return self.sided.side

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.slices), *self.header.shape)

    @cached_property
    def spacing_mm(self) -> NDArray[np.float64]:
        """The usual distance between slices, rows and columns."""
        return np.asarray(np.linalg.norm(self.steps_mm, axis=1))

    @property
    def depths_mm(self) -> NDArray[np.float64]:
        return np.asarray(self.origins_mm @ self.steps_mm[0] / self.spacing_mm[0])

    @property
    def centre_mm(self) -> NDArray[np.float64]:
        middle = (np.array(self.header.shape) - 1) / 2 @ self.steps_mm[1:]
        return np.asarray((self.origins_mm[0] + self.origins_mm[-1]) / 2 + middle)

    @cached_property
    def pixels(self) -> NDArray[np.float32]:
        """(slice, row, column) values after rescaling."""
        return self.read(range(len(self.slices)))

    def read(self, slices: Iterable[int]) -> NDArray[np.float32]:
        """As `pixels`, decoding only these slices."""
        return np.stack([self._slice_at(k) for k in slices])

    def _slice_at(self, k: int) -> NDArray[np.float32]:
        """One slice of `pixels`, which must not be changed."""
        kept = {} if self.kept is None else self.kept
        if k not in kept:
            kept[k] = self.load(self.slices[k])
        return kept[k]

    def strip(self, slices: Iterable[int], height: int) -> Image.Image:
        """These slices side by side, in true proportion."""
        values = np.hstack(list(self.read(slices)))
        low, high = np.quantile(values[::3, ::3], [0.01, 0.995])
        grey = (255 * np.clip((values - low) / (high - low or 1), 0, 1)).astype(np.uint8)
        height_mm, width_mm = grey.shape * self.spacing_mm[1:]
        return Image.fromarray(grey).resize((max(1, round(height * width_mm / height_mm)), height))

    def to_patient(self, indices: ArrayLike) -> NDArray[np.float64]:
        """(N, 3) slice, row and column indices, whole or not, as (N, 3) LPS millimetres."""
        at = np.asarray(indices, dtype=float)
        origins = np.vstack([self.origins_mm, self.origins_mm[-1] + self.steps_mm[0]])
        origin = _linear(at[..., 0], np.arange(len(origins)), origins)
        return np.asarray(origin + at[..., 1:] @ self.steps_mm[1:])

    def to_index(self, points_mm: ArrayLike) -> NDArray[np.float64]:
        """The inverse of `to_patient`. A point outside the stack gets indices outside its shape."""
        points = np.asarray(points_mm, dtype=float)
        depths = np.append(self.depths_mm, self.depths_mm[-1] + self.spacing_mm[0])
        k = _linear(points @ self.steps_mm[0] / self.spacing_mm[0], depths, np.arange(len(depths))[:, None])[..., 0]
        within = points - self.to_patient(k[..., None] * [1, 0, 0])
        return np.concatenate([k[..., None], within @ np.linalg.pinv(self.steps_mm[1:])], axis=-1)


# %% [markdown]
# ## Without geometry
#
# A picture or a bare array does not say where it lies. Its stack gets *nominal* positions: pixels of 1 mm and slices 4 mm apart, centred on the origin
# and lying the way that its plane is shown. So nothing downstream turns, mirrors or averages it. A picture of no known plane lies as a frontal radiograph does.

# %%
#| exporti
NO_GEOMETRY = Sided("unknown", "the file has no geometry, so nothing is mirrored")
_NOMINAL_STEPS_MM = {
    "sagittal": [(4, 0, 0), (0, 0, -1), (0, 1, 0)],
    "coronal": [(0, 4, 0), (0, 0, -1), (1, 0, 0)],
    "axial": [(0, 0, 4), (0, 1, 0), (1, 0, 0)],
}


def nominal_grid_mm(plane: Plane | None, shape: tuple[int, int, int]) -> NDArray[np.float64]:
    """(4, 3): the first voxel's position, then the steps to the next slice, row and column."""
    steps = np.array(_NOMINAL_STEPS_MM[plane or "coronal"], dtype=float)
    return np.vstack([-(np.array(shape) - 1) / 2 @ steps, steps])


def stack_on_grid(slices: Sequence[Slice], grid_mm: NDArray[np.float64] | None, flagged: bool | None) -> Stack:
    """Slices on a regular grid, or else on a nominal one in the plane that their description names."""
    header, plane = slices[0].header, named_plane(slices[0].header.description)
    grid = nominal_grid_mm(plane, (len(slices), *header.shape)) if grid_mm is None else grid_mm
    origins = grid[0] + np.arange(len(slices))[:, None] * grid[1]
    normal = np.cross(grid[2], grid[3]) / np.linalg.norm(np.cross(grid[2], grid[3]))
    steps = np.vstack([normal * (normal @ grid[1]), grid[2:]])  # The origins keep any shear.
    role = role_of(header, plane if grid_mm is None else normal, flagged)
    stack = Stack(
        tuple(slices),
        origins,
        steps,
        role,
        NO_GEOMETRY,
        unused=not_for_reading(header),
        has_geometry=grid_mm is not None,
    )
    return (
        stack
        if grid_mm is None
        else replace(stack, sided=side_of(header, stack.centre_mm[0] if grid[0].any() else None))
    )


# %% [markdown]
# ## A mask is not an image
#
# A segmentation may be saved as if it were a scan, under any name. Its pixels give it away: a few whole numbers in flat patches, where any real scan has noise.
# Looking starts in the middle, and stops at the first slice that is an image.


# %%
#| exporti
def looks_like_mask(stack: Stack) -> bool:
    outlined = False
    for k in np.roll(np.arange(len(stack.slices)), len(stack.slices) // 2).tolist():
        [image] = stack.read([k])
        if (image[:, 1:] != image[:, :-1]).mean() > 0.2 or len(values := np.unique(image)) > 40 or (values % 1).any():
            return False
        outlined |= len(values) > 1
    return outlined


# %% [markdown]
# ## How a stack shows itself
#
# A wrong plane, side or contrast is plain at a glance, and hard to see in a list of tags. So in a notebook a stack shows what we took it
# for, over five of its slices.


# %%
#| exporti
def stack_html(stack: Stack) -> str:
    count, sizes = len(stack.slices), " × ".join(f"{size:.2f}" for size in stack.spacing_mm)
    size = f"of {sizes} mm" if stack.has_geometry else "of unknown size"
    facts = [f"{' × '.join(map(str, stack.shape))} voxels {size}", *stack.problems, stack.unused]
    try:
        stack.strip(np.unique(np.linspace(0.1 * count, 0.9 * count, 5).astype(int)), 120).save(
            drawn := BytesIO(), "JPEG"
        )
        picture = f'<img alt="Slices of the stack" src="data:image/jpeg;base64,{b64encode(drawn.getvalue()).decode()}">'
    except InputError as error:
        picture = f"<p>{escape(str(error))}</p>"
    return f"<p><strong>Stack: {stack.role}, side {stack.side}</strong><br>{escape('; '.join(filter(None, facts)))}</p>{picture}"


# %% [markdown]
# The first echo of a **real** knee.

# %%
from cellmri.knee.dicom import read_stacks
from cellmri.knee.phantom import example_knee

stack = read_stacks(example_knee())[0]
assert np.allclose(stack.to_index(stack.to_patient([[2.5, 10, 20]])), [[2.5, 10, 20]]) and not looks_like_mask(stack)
assert "<img" in stack_html(stack)
stack
