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
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from io import BytesIO

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy.interpolate import make_interp_spline

from cellmri.base.errors import InputError
from cellmri.knee.io.headers import Header, Slice, decode
from cellmri.knee.io.series import PLANES, Plane, Role, Side, Sided, not_for_reading, role_of, side_of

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
#| export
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

    @property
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

    def to_patient(self, indices: ArrayLike) -> NDArray[np.float64]:
        """(N, 3) slice, row and column indices, whole or not, as (N, 3) LPS millimetres."""
        at = np.asarray(indices, dtype=float)
        origins = np.vstack([self.origins_mm, self.origins_mm[-1] + self.steps_mm[0]])
        origin = make_interp_spline(np.arange(len(origins)), origins, k=1)(at[..., 0])
        return np.asarray(origin + at[..., 1:] @ self.steps_mm[1:])

    def to_index(self, points_mm: ArrayLike) -> NDArray[np.float64]:
        """The inverse of `to_patient`. A point outside the stack gets indices outside its shape."""
        points = np.asarray(points_mm, dtype=float)
        depths = np.append(self.depths_mm, self.depths_mm[-1] + self.spacing_mm[0])
        k = make_interp_spline(depths, np.arange(len(depths)), k=1)(points @ self.steps_mm[0] / self.spacing_mm[0])
        within = points - self.to_patient(k[..., None] * [1, 0, 0])
        return np.concatenate([k[..., None], within @ np.linalg.pinv(self.steps_mm[1:])], axis=-1)


# %% [markdown]
# ## Splitting a series
#
# Three cuts turn a series into stacks. Slices part when their headers differ; then when their orientation or pixel size
# differs by more than rounding; and last, when a position comes round again, the second visit starts a second stack,
# since that is how time points look when no tag numbers them. A sagittal series over both knees is also parted between them.
#
# Two things in a header may drift *within* an honest stack: some scanners report the timing and flip angle they achieved
# for each slice. Those are compared coarsely, and the echo number catches the echoes that are close together.

# %%
#| exporti
_SAME_PLACE_MM = 0.05


def _contrast(header: Header) -> Header:
    return header._replace(
        tr_ms=None, flip_degrees=None, frequency_mhz=None, te_ms=round(header.te_ms or 0), laterality=""
    )


def _normal(one: Slice) -> NDArray[np.float64]:
    normal = np.cross(one.orientation[:3], one.orientation[3:])
    return np.asarray(normal / np.linalg.norm(normal))


def _parallel(slices: Iterable[Slice]) -> list[list[Slice]]:
    """Groups with one orientation and pixel size, to within rounding noise."""
    groups: dict[tuple[float, ...], list[Slice]] = {}
    for one in slices:
        grid = one.orientation + one.spacing_mm
        known = (seen for seen in groups if max(abs(a - b) for a, b in zip(seen, grid, strict=True)) < 0.005)
        groups.setdefault(next(known, grid), []).append(one)
    return list(groups.values())


def _in_time(one: Slice) -> tuple[object, ...]:
    return one.when, one.instance, one.frame, one.uid


def _knees(slices: list[Slice]) -> list[list[Slice]]:
    """Parallel slices, parted at the midline if they are two sagittal slabs with a gap between them."""
    right, left = ([one for one in slices if (one.origin_mm[0] > 0) == side] for side in (False, True))
    if abs(_normal(slices[0])[0]) < 0.9 or min(len(right), len(left)) < 4:
        return [slices]
    gap = min(one.origin_mm[0] for one in left) - max(one.origin_mm[0] for one in right)
    return [right, left] if gap > 30 else [slices]


def _visits(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Parallel slices in order of depth: the first visit to each position, then the second, and so on."""
    depths = np.array([one.origin_mm for one in slices]) @ _normal(slices[0])
    order = np.argsort(depths)
    visits: dict[int, list[Slice]] = defaultdict(list)
    for place in np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE_MM) + 1):
        for visit, one in enumerate(sorted((slices[k] for k in place), key=_in_time)):
            visits[visit].append(one)
    return list(visits.values())


# %% [markdown]
# What cannot be mended is said. A step well over the usual one means that slices are missing; smaller differences are
# uneven steps; and origins that slide sideways mean that the stack is sheared, as by a tilted gantry.


# %%
#| exporti
def _geometry_problems(origins_mm: NDArray[np.float64], normal: NDArray[np.float64]) -> Iterable[str]:
    if len(origins_mm) < 2:
        return
    steps = np.diff(origins_mm @ normal)
    usual = np.quantile(steps, 0.5, method="lower")
    if np.ptp(steps) > 0.1 * usual + _SAME_PLACE_MM:
        missing = int((np.round(steps / usual) - 1).clip(0).sum())
        yield f"uneven steps of {steps.min():.2f} to {steps.max():.2f} mm" + f", {missing} missing" * (missing > 0)
    travel = origins_mm[-1] - origins_mm[0]
    if (tilt := np.degrees(np.arccos(min(travel @ normal / np.linalg.norm(travel), 1)))) > 2:
        yield f"slices are sheared by {tilt:.0f}°"


def _stack(slices: Sequence[Slice], flagged: bool | None, problems: Iterable[str]) -> Stack:
    first, origins = slices[0], np.array([one.origin_mm for one in slices])
    normal = _normal(first)
    step = np.quantile(np.diff(origins @ normal), 0.5, method="lower") if len(slices) > 1 else 1.0
    down, across = np.array(first.orientation[3:]), np.array(first.orientation[:3])
    stack = Stack(
        slices=tuple(slices),
        origins_mm=origins,
        steps_mm=np.array([normal * step, down * first.spacing_mm[0], across * first.spacing_mm[1]]),
        role=role_of(first.header, normal, flagged),
        problems=(*problems, *_geometry_problems(origins, normal)),
        unused=not_for_reading(first.header),
    )
    return replace(stack, sided=side_of(first.header, stack.centre_mm[0]))


def _incidental(slices: int, longest: int, planes: int) -> str:
    """Why a stack is only a by-product of its series, if it is. `longest` and `planes` describe that series."""
    if planes == 3 and longest < 11:
        return "localiser"
    few = longest >= 3 * slices and (slices <= 3 or planes > 1)
    return "a few stray slices of a longer series" if few else ""


def split_into_stacks(slices: Iterable[Slice], flags: Mapping[str, bool]) -> list[Stack]:
    """The stacks in some slices. `flags` holds the competition's flag for each series UID that has one."""
    by_series: dict[str, dict[Header, list[Slice]]] = defaultdict(lambda: defaultdict(list))
    for one in slices:
        by_series[one.header.series][_contrast(one.header)].append(one)
    stacks = []
    for series, by_contrast in by_series.items():
        parallel = [group for same in by_contrast.values() for group in _parallel(same)]
        groups = [_visits(knee) for group in parallel for knee in _knees(group)]
        planes = {int(np.abs(_normal(group[0])).argmax()) for group in parallel}
        mixed = len(_parallel(visits[0][0] for visits in groups)) > 1
        longest = max(len(visits[0]) for visits in groups)
        for visits in groups:
            for number, visit in enumerate(visits, start=1):
                notes = ["split from a series with mixed orientations or pixel sizes"] * mixed
                notes += [f"positions repeat: pass {number} of {len(visits)}"] * (len(visits) > 1)
                stack = _stack(visit, flags.get(series), notes)
                stacks.append(replace(stack, unused=stack.unused or _incidental(len(visit), longest, len(planes))))
    return sorted(stacks, key=_order)


def _order(stack: Stack) -> tuple[int, str, int, float, int, int]:
    header, instance = stack.header, min(one.instance for one in stack.slices)
    return header.series_number, header.series, header.time_point, header.te_ms or 0, header.echo, instance


# %% [markdown]
# Here is one series with two interleaved echoes. Its slices arrive out of order, and the one at 12 mm is lost.

# %%
from pathlib import Path

from cellmri.knee.io.headers import Encoding


def sagittal(x_mm: float, te_ms: float, series: int = 1) -> Slice:
    header = Header(series=f"1.{series}", series_number=series, tr_ms=2500, te_ms=te_ms, shape=(100, 100))
    return Slice(Path(), 0, "", 0, (x_mm, -50, 50), (0, 1, 0, 0, 0, -1), (1, 1), 1, 0, header, Encoding("", 0, ()))


early, late = split_into_stacks([sagittal(x, te) for x in (8, 0, 16, 4) for te in (60, 20)], flags={})
assert (early.header.te_ms, late.header.te_ms, early.shape) == (20, 60, (4, 100, 100))
assert early.to_patient([[0, 0, 0], [1, 10, 20]]).tolist() == [[16, -50, 50], [8, -30, 40]]
assert np.allclose(early.to_index([[12, -30, 40]]), [[0.5, 10, 20]])
early.problems

# %% [markdown]
# ## Repeats
#
# When a patient moves, the technologist runs the sequence again, and both runs are archived. A repeat is *another
# series* with the same contrast, timing and orientation in the same place. The later one is kept, as it is the one that
# was accepted, unless the earlier has more slices. Echoes and time points differ in their headers or share a series, and
# so are never taken for repeats.


# %%
#| exporti
def _repeats(one: Stack, other: Stack) -> bool:
    a, b = one.header, other.header
    settings = ("te_ms", "ti_ms", "echo", "time_point", "b_value", "contrast_agent", "image_type", "shape")
    return (
        a.series != b.series
        and (one.role, one.side) == (other.role, other.side)
        and a.te_ms is not None  # without a timing, nothing shows that the contrast is the same
        and all(getattr(a, name) == getattr(b, name) for name in settings)
        and abs((a.tr_ms or 0) - (b.tr_ms or 0)) <= 0.1 * (a.tr_ms or 0)
        and bool(np.allclose(one.steps_mm[1:], other.steps_mm[1:], atol=0.1 * one.spacing_mm[1]))
        and bool(np.linalg.norm(one.centre_mm - other.centre_mm) < 15)
    )


def without_repeats(stacks: Sequence[Stack]) -> tuple[list[Stack], list[tuple[Stack, Stack]]]:
    """The stacks to keep, and each repeated acquisition beside the stack that replaces it."""
    kept: list[Stack] = []
    dropped = []
    for stack in sorted(stacks, key=lambda s: (not s.unused, len(s.slices), _order(s)), reverse=True):
        if better := next((other for other in kept if _repeats(stack, other)), None):
            dropped.append((stack, better))
        else:
            kept.append(stack)
    return sorted(kept, key=_order), dropped


# %%
again = split_into_stacks([sagittal(x, te_ms=20, series=2) for x in (1, 5, 9, 13, 17)], flags={})
kept, dropped = without_repeats([early, late, *again])
assert kept == [late, *again] and dropped == [(early, *again)]

# %% [markdown]
# ## How a stack shows itself
#
# A wrong plane, side or contrast is plain at a glance, and hard to see in a list of tags. So in a notebook a stack shows what we took it
# for, over five of its slices.

# %%
#| exporti


_HEIGHT = 120


# %%
#| exporti
def _strip(slices: NDArray[np.float32], pixel_mm: NDArray[np.float64]) -> str:
    """The slices side by side, in true proportion, as a picture that needs no file."""
    strip, (low, high) = np.hstack(list(slices)), np.quantile(slices, [0.01, 0.995])
    grey = (255 * np.clip((strip - low) / (high - low or 1), 0, 1)).astype(np.uint8)
    height_mm, width_mm = grey.shape * pixel_mm
    Image.fromarray(grey).resize((max(1, round(_HEIGHT * width_mm / height_mm)), _HEIGHT)).save(
        picture := BytesIO(), "JPEG"
    )
    return f'<img alt="Slices of the stack" src="data:image/jpeg;base64,{b64encode(picture.getvalue()).decode()}">'


def stack_html(stack: Stack) -> str:
    count, sizes = len(stack.slices), " × ".join(f"{size:.2f}" for size in stack.spacing_mm)
    size = f"of {sizes} mm" if stack.has_geometry else "of unknown size"
    facts = [f"{' × '.join(map(str, stack.shape))} voxels {size}", *stack.problems, stack.unused]
    try:
        picture = _strip(
            stack.read(np.unique(np.linspace(0.1 * count, 0.9 * count, 5).astype(int))), stack.spacing_mm[1:]
        )
    except InputError as error:
        picture = f"<p>{escape(str(error))}</p>"
    return f"<p><strong>Stack: {stack.role}, side {stack.side}</strong><br>{escape('; '.join(filter(None, facts)))}</p>{picture}"


# %% [markdown]
# The first echo of a real knee.

# %%
from cellmri.base.datasets import fetch_dataset
from cellmri.knee.dicom import read_stacks

stack = read_stacks(fetch_dataset("dicom/knee-multi-echo"))[0]
assert "sagittal" in stack_html(stack) and "<img" in stack_html(stack)
stack
