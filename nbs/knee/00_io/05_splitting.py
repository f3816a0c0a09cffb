# %% [markdown]
# # From series to stacks
#
# Slices arrive in no order, and their series UID says less than it should: one series may hold several stacks, and one stack may be spread over many series.
# This notebook sorts them by what their headers and positions say. Where those cannot tell two stacks apart, their pixels decide.

# %%
#| default_exp knee.io.splitting

# %%
#| exporti
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cellmri.knee.io.headers import Header, Slice, Unreadable
from cellmri.knee.io.pixels import decode
from cellmri.knee.io.series import LABEL_MASK, not_for_reading, role_of, side_of
from cellmri.knee.io.stacks import Stack, looks_like_mask, stack_on_grid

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


@lru_cache(maxsize=256)
def _normal_to(orientation: tuple[float, ...]) -> NDArray[np.float64]:
    normal = np.cross(orientation[:3], orientation[3:])
    return np.asarray(normal / np.linalg.norm(normal))


def _normal(one: Slice) -> NDArray[np.float64]:
    return _normal_to(one.orientation)


def _parallel(slices: Iterable[Slice]) -> list[list[Slice]]:
    """Groups with one orientation and pixel size, to within rounding noise."""
    groups: dict[tuple[float, ...], list[Slice]] = {}
    for one in slices:
        grid = one.orientation + one.spacing_mm
        known = (seen for seen in groups if max(abs(a - b) for a, b in zip(seen, grid, strict=True)) < 0.005)
        groups.setdefault(grid if grid in groups else next(known, grid), []).append(one)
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


# %% [markdown]
# Visits to one position are told apart by their times and numbers. If the numbers do not then step evenly through each stack, they are no guide, as when the
# water and fat images of a Dixon pair carry the same tags. Each slice then joins the stack whose last slice it resembles, unless its number says
# otherwise and the pixels hardly prefer either.


# %%
#| exporti
def _thumbnail(one: Slice) -> NDArray[np.float32]:
    return np.asarray(Image.fromarray(decode(one)).resize((16, 16), Image.Resampling.BOX))


def _by_likeness(places: list[list[Slice]]) -> list[list[Slice]]:
    from scipy.optimize import linear_sum_assignment  # Slow to import, and seldom needed.

    last = np.array([_thumbnail(one) for one in max(places, key=len)])
    visits: list[list[Slice]] = [[] for _ in last]
    for place in places:
        seen = np.array([_thumbnail(one) for one in place])
        distances = ((seen[:, None] - last) ** 2).mean(
            axis=(2, 3)
        )  # Squared, so a change of anatomy favours no pairing.
        own, joined = linear_sum_assignment(distances)
        gain, numbered = (distances[own, own] - distances[own, joined]).sum(), len({_in_time(one)[:3] for one in place})
        joined = own if numbered == len(last) and gain < 2 * last.var(axis=0).mean() else joined
        last[joined] = seen
        for one, visit in zip(place, joined, strict=True):
            visits[visit].append(one)
    return visits


def _visits(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Parallel slices in order of depth: the first visit to each position, then the second, and so on."""
    depths = np.array([one.origin_mm for one in slices]) @ _normal(slices[0])
    order = np.argsort(depths)
    if (apart := np.diff(depths[order]) > _SAME_PLACE_MM).all():
        return [[slices[k] for k in order]]
    parts = np.split(order, np.flatnonzero(apart) + 1)
    places = [sorted((slices[k] for k in part), key=_in_time) for part in parts]
    visits = [[place[visit] for place in places if visit < len(place)] for visit in range(max(map(len, places)))]
    tied = any(len({_in_time(one)[:3] for one in place}) < len(place) for place in places)
    uneven = any(len(set(np.diff([one.instance + one.frame for one in visit]))) > 1 for visit in visits)
    if len(places) > 1 and (tied or uneven or len(visits[-1]) < len(places)):
        with suppress(Unreadable):  # It is reported when the stack is used.
            return _by_likeness(places)
    return visits


# %% [markdown]
# Some anonymisers give every file a series UID of its own, and some scanners change the UID part of the way through. Such pieces have one header otherwise, and
# share no instance number and no position. They are joined under the first UID.


# %%
#| exporti
def _by_series(slices: Iterable[Slice]) -> dict[str, dict[Header, list[Slice]]]:
    """The slices of each series, by contrast."""
    by_header: dict[Header, list[Slice]] = defaultdict(list)
    for one in slices:
        by_header[one.header].append(one)
    sizes: Counter[str] = Counter()
    for header, own in by_header.items():
        sizes[header.series] += len(own)
    alike: dict[Header, dict[str, list[Slice]]] = defaultdict(lambda: defaultdict(list))
    for header, own in by_header.items():
        alike[_contrast(header)._replace(series="")][header.series] += own
    by_series: dict[str, dict[Header, list[Slice]]] = defaultdict(dict)
    for contrast, pieces in alike.items():
        every, first = [one for piece in pieces.values() for one in piece], min(pieces)
        apart = len({one.instance for one in every}) == len({one.origin_mm for one in every}) == len(every)
        if len(pieces) > 1 and (apart or all(sizes[series] == 1 for series in pieces)):
            pieces = {first: [one._replace(header=one.header._replace(series=first)) for one in every]}
        for series, piece in pieces.items():
            by_series[series][contrast] = piece
    return by_series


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


def _unless_mask(stack: Stack) -> Stack:
    """Only what may not have come straight from a scanner is looked at."""
    with suppress(Unreadable):
        if (
            not stack.unused
            and ("DERIVED" in stack.header.image_type or not stack.header.te_ms)
            and looks_like_mask(stack)
        ):
            return replace(stack, unused=LABEL_MASK)
    return stack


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
    return _unless_mask(replace(stack, sided=side_of(first.header, stack.centre_mm[0])))


def _incidental(slices: int, longest: int, planes: int) -> str:
    """Why a stack is only a by-product of its series, if it is. `longest` and `planes` describe that series."""
    if planes == 3 and longest < 11:
        return "localiser"
    few = longest >= 3 * slices and (slices <= 3 or planes > 1)
    return "a few stray slices of a longer series" if few else ""


def split_into_stacks(slices: Iterable[Slice], flags: Mapping[str, bool]) -> list[Stack]:
    """The stacks in some slices. `flags` holds the competition's flag for each series UID that has one."""
    stacks = []
    for series, by_contrast in _by_series(slices).items():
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


def unplaced_stacks(slices: Iterable[Slice], flags: Mapping[str, bool]) -> list[Stack]:
    """Stacks without geometry, in order of instance number, for a study whose headers give no positions."""
    series = [(own, flags.get(uid)) for uid, by_contrast in _by_series(slices).items() for own in by_contrast.values()]
    stacks = [stack_on_grid(sorted(own, key=lambda one: (one.instance, one.frame)), None, flag) for own, flag in series]
    return sorted(map(_unless_mask, stacks), key=_order)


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
#
# Headers alone cannot prove a repeat, since echoes and Dixon images are sometimes filed with equal tags. So a repeat must also have a number and a time
# of its own, and look the same. Twins that fail this are both kept, and the doubt is named.


# %%
#| exporti
def _same_tags(one: Stack, other: Stack) -> bool:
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


def _repeats(one: Stack, other: Stack) -> bool:
    if not _same_tags(one, other):
        return False
    try:
        a, b = (_thumbnail(stack.slices[len(stack.slices) // 2]) for stack in (one, other))
    except Unreadable:
        return True
    numbers, times = zip(
        *((s.header.series_number, min(k.when[2] for k in s.slices)) for s in (one, other)), strict=True
    )
    one_run = any(first and first == second for first, second in (numbers, times))
    levels = np.quantile([a, b], [0.25, 0.5, 0.75, 0.9], axis=(1, 2))
    as_bright = np.abs(np.diff(levels)).max() <= 0.15 * np.abs(levels).max()
    as_shaped = np.abs(a - b).mean() <= 3 * np.abs(np.diff([a, b], axis=2)).mean()
    return np.array_equal(a, b) or bool(as_bright and as_shaped and not one_run)


def without_repeats(stacks: Sequence[Stack]) -> tuple[list[Stack], list[tuple[Stack, Stack]]]:
    """The stacks to keep, and each repeated acquisition beside the stack that replaces it."""
    kept: list[Stack] = []
    dropped = []
    for stack in sorted(stacks, key=lambda s: (not s.unused, len(s.slices), _order(s)), reverse=True):
        if better := next((other for other in kept if _repeats(stack, other)), None):
            dropped.append((stack, better))
        else:
            kept.append(stack)
    twins = {one: other for pair in combinations(kept, 2) if _same_tags(*pair) for one, other in (pair, pair[::-1])}
    doubt = "other pixels than series {} under the same tags: an echo or a Dixon image that the headers do not name"
    named = {
        one: replace(one, problems=(*one.problems, doubt.format(other.header.series_number)))
        for one, other in twins.items()
    }
    return sorted((named.get(stack, stack) for stack in kept), key=_order), dropped


# %% [markdown]
# The **real** knee's first and last echoes, with every tag that tells them apart wiped, and with UIDs that alternate. Numbers alone would mix them (top).
# Their pixels do not (bottom).

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_stacks
from cellmri.knee.phantom import example_knee

first, *_, last = read_stacks(example_knee())
pair = [first.slices, last.slices if last.plane == first.plane else ()]
same = {"header": first.header, "instance": 0, "when": (0, 0, "")}
wiped = [one._replace(uid=str((k + echo) % 2), **same) for echo, own in enumerate(pair) for k, one in enumerate(own)]
stacks = split_into_stacks(wiped, flags={})
assert {one.file for one in stacks[0].slices} in [{one.file for one in own} for own in pair]

by_number = [min((one for one in wiped if one.origin_mm == at.origin_mm), key=_in_time) for at in first.slices]
with figure(2, 1, (11, 4.2)) as (drawn, panels):
    for panel, slices, title in zip(panels, (by_number, stacks[0].slices), ("by numbers", "by pixels"), strict=True):
        panel.imshow(np.hstack([decode(one) for one in slices[4:11]]), cmap="gray", vmax=0.6 * first.pixels.max())
        panel.set(title=title)
        panel.axis("off")
drawn
