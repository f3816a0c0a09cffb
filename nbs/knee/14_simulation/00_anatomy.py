# %% [markdown]
# # A knee made of a few shapes
#
# No public knee MRI with labels may be shipped with this project, and a pipeline needs data whose answers are known. So
# we build a phantom: a **simulated** knee, from a few dozen ellipsoids and rods. It is a cartoon, good for finding
# faults in geometry, labels and training, and it says nothing about accuracy on patients.
#
# The knee is drawn once, in the *knee frame*: millimetres from the middle of the joint, with $x$ medial, $y$ posterior
# and $z$ superior. For a right knee those are the patient's own axes; a left knee is its mirror image in $x$.

# %%
#| default_exp knee.simulation.anatomy

# %%
#| exporti
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellmri.knee.findings import FINDINGS

Grid = NDArray[np.float32]
Box = NDArray[np.float64]  # (2, 3): the low and the high corner, in millimetres
Tissue = IntEnum("Tissue", "AIR FAT MUSCLE MARROW CORTEX CARTILAGE FIBRE FLUID OEDEMA TEAR SYNOVIUM", start=0)
REACH_MM = 80  # the volume has one voxel a millimetre, from -80 to 80 on each axis

# %% [markdown]
# ## Shapes
#
# A shape is a test of which points are inside it, with a box around it so that painting touches few voxels. A blob is
# $\sum_i |(p_i - c_i) / r_i|^n \le 1$: an ellipsoid for $n = 2$, and squarer above. A rod is every point within a radius
# of a line segment. A meniscus is a crescent, thick at its rim and thin toward the middle of the joint.


# %%
#| exporti
class Shape(NamedTuple):
    box: Box
    inside: Callable[[Grid, Grid, Grid], NDArray[np.bool_]]


def blob(centre: Sequence[float], radii: Sequence[float], power: float = 2) -> Shape:
    def inside(*axes: Grid) -> NDArray[np.bool_]:
        return np.asarray(sum(np.abs((p - c) / r) ** power for p, c, r in zip(axes, centre, radii, strict=True)) <= 1)

    return Shape(np.array([np.subtract(centre, radii), np.add(centre, radii)], dtype=float), inside)


def rod(start: Sequence[float], end: Sequence[float], radius: float) -> Shape:
    run = np.subtract(end, start)

    def inside(*axes: Grid) -> NDArray[np.bool_]:
        offsets = [p - s for p, s in zip(axes, start, strict=True)]
        along = np.clip(sum(o * r for o, r in zip(offsets, run, strict=True)) / (run @ run), 0, 1)
        return np.asarray(sum((o - along * r) ** 2 for o, r in zip(offsets, run, strict=True)) <= radius**2)

    return Shape(np.array([np.minimum(start, end) - radius, np.maximum(start, end) + radius], dtype=float), inside)


def _crescent(centre_x: float) -> Shape:
    def inside(x: Grid, y: Grid, z: Grid) -> NDArray[np.bool_]:
        rim = np.hypot((x - centre_x) / 17, (y - 4) / 24)
        return np.asarray((rim <= 1) & (np.abs(z - 1) <= 11 * (rim - 0.45)) & (np.abs(x) > 9))

    return Shape(np.array([[centre_x - 17, -20, -6], [centre_x + 17, 28, 8]]), inside)


def paint(volume: NDArray[np.uint8], shape: Shape, tissue: Tissue, over: Collection[Tissue] = ()) -> Box | None:
    """Fill a shape with a tissue, only `over` certain others if given. Returns the box of what was painted."""
    low, high = (np.round(shape.box).astype(int) + np.array([[0], [1]]) + REACH_MM).clip(0, 2 * REACH_MM + 1)
    part = volume[tuple(map(slice, low, high))]
    x, y, z = np.ix_(*(np.arange(a, b, dtype=np.float32) - REACH_MM for a, b in zip(low, high, strict=True)))
    painted = shape.inside(x, y, z) & (np.isin(part, list(over)) if over else True)
    part[painted] = tissue
    if not painted.any():
        return None
    spans = [np.flatnonzero(painted.any(axis=others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
    return np.asarray(np.transpose(spans) + low - REACH_MM + [[-0.5], [0.5]])


# %% [markdown]
# ## The healthy knee
#
# Later shapes cover earlier ones: first the soft tissue, then cartilage, then each bone as a dark cortex filled with
# marrow, then menisci and ligaments. The fibula marks the lateral side, as it does for a radiologist.


# %%
#| exporti
def _bones(inset: float) -> list[Shape]:
    def less(*radii: float) -> list[float]:
        return [radius - inset for radius in radii]

    femur = [rod((0, 0, 45), (0, 2, 90), 16 - inset), blob((0, 0, 35), less(33, 21, 19))]
    femur += [blob((x, 5, 23), less(16, 27, 19), 2.4) for x in (-21, 21)] + [blob((0, -13, 30), less(21, 13, 16))]
    tibia = [blob((0, 3, -17), less(37, 26, 13), 3.5), blob((0, 1, -30), less(27, 21, 22))]
    tibia += [rod((0, 0, -40), (0, -2, -90), 15 - inset)]
    fibula = [blob((-33, 20, -36), less(9, 9, 10)), rod((-33, 20, -40), (-30, 20, -90), 6 - inset)]
    return [*femur, *tibia, *fibula, blob((0, -42, 30), less(20, 9, 19))]


@cache
def healthy_knee() -> NDArray[np.uint8]:
    """Tissue codes on the knee frame's grid, indexed (x, y, z). Read-only: copy it to add lesions."""
    layers = [
        (Tissue.FAT, [blob((0, 0, 0), (58, 62, 400))]),
        (Tissue.MUSCLE, [blob((0, 8, 85), (48, 46, 62)), blob((0, 24, -65), (44, 31, 70))]),
        (Tissue.MUSCLE, [rod((x, 42, 60), (0.8 * x, 40, -20), 10) for x in (-22, 22)]),
        (Tissue.FLUID, [blob((0, -23, 54), (16, 2, 12))]),
        (Tissue.CARTILAGE, [blob((x, 5, 20), (16, 30, 20), 2.4) for x in (-21, 21)]),
        (Tissue.CARTILAGE, [blob((x, 4, -5), (16, 23, 5), 3) for x in (-20, 20)]),
        (Tissue.CARTILAGE, [blob((0, -16, 29), (19, 14, 16)), blob((0, -37, 30), (18, 8, 16))]),
        (Tissue.CORTEX, _bones(inset=0)),
        (Tissue.MARROW, _bones(inset=1.5)),
        (Tissue.FAT, [blob((0, 10, 10), (7, 24, 15))]),  # the notch between the condyles
        (Tissue.FIBRE, [_crescent(-21), _crescent(21)]),
        (Tissue.FIBRE, [rod((-4, 16, 21), (1, -10, -3), 4.5), rod((5, 6, 19), (2, 27, -8), 3.5)]),  # ACL, PCL
        (Tissue.FIBRE, [rod((39, 4, 30), (39, 2, -30), 2.5), rod((-39, 8, 28), (-38, 19, -27), 2.5)]),  # MCL, LCL
        (Tissue.FIBRE, [rod((x, -45, 12), (x, -24, -42), 3) for x in range(-9, 10, 3)]),  # patellar tendon
        (Tissue.FIBRE, [rod((x, -44, 48), (x, -38, 90), 3.5) for x in range(-9, 10, 3)]),  # quadriceps tendon
    ]
    volume = np.zeros((2 * REACH_MM + 1,) * 3, dtype=np.uint8)
    for tissue, shapes in layers:
        for shape in shapes:
            paint(volume, shape, tissue)
    volume[[0, -1]] = volume[:, [0, -1]] = Tissue.AIR
    volume.flags.writeable = False
    return volume


# %% [markdown]
# Each finding has a *region*, where it is looked for whether or not it is there. Those boxes are the phantom's known
# anatomy.

# %%
#| exporti
REGIONS: dict[str, Box] = {
    finding: np.array(corners, dtype=float)
    for finding, corners in {
        "ACL": [(-14, -15, -8), (12, 21, 26)],
        "MCL": [(30, -12, -33), (52, 18, 36)],
        "Medial Meniscus": [(4, -20, -9), (40, 32, 11)],
        "Lateral Meniscus": [(-40, -20, -9), (-4, 32, 11)],
        "Medial OA": [(4, -22, -18), (46, 30, 20)],
        "Lateral OA": [(-46, -22, -18), (-4, 30, 20)],
        "PF OA": [(-22, -52, 10), (22, -14, 50)],
        "Effusion": [(-36, -42, 28), (36, -10, 74)],
        "Synovitis": [(-30, -42, -16), (30, -14, 16)],
        "Baker's": [(2, 26, -24), (38, 60, 32)],
        "Contusion": [(-38, -26, -34), (38, 33, 50)],
        "Fracture": [(-38, -24, -48), (38, 30, -3)],
    }.items()
}

# %%
from cellmri.base.figures import figure

knee = healthy_knee()
assert knee[REACH_MM - 33, REACH_MM + 20, REACH_MM - 36] == Tissue.MARROW  # the fibula is lateral...
assert knee[REACH_MM + 33, REACH_MM + 20, REACH_MM - 36] != Tissue.MARROW  # ...and has no medial twin

cuts = {
    "sagittal, medial": knee[REACH_MM + 21].T,
    "sagittal, midline": knee[REACH_MM - 1].T,
    "coronal": knee[:, REACH_MM + 6].T,
    "axial": knee[:, ::-1, REACH_MM + 28].T,
}
with figure(1, 4, (11, 3.2)) as (drawn, panels):
    for panel, (title, cut) in zip(panels, cuts.items(), strict=True):
        panel.imshow(cut, origin="lower", cmap="cubehelix", vmax=len(Tissue) - 3, interpolation="nearest")
        panel.set(title=title)
        panel.axis("off")
    drawn.suptitle("Tissues of the simulated knee")
drawn

# %% [markdown]
# ## Twelve findings, by degrees
#
# The competition's rubric is a set of thresholds: a *small* effusion is negative, and so is a meniscus with signal that
# does not reach its surface. A phantom whose findings were simply present or absent could not show what goes wrong
# between a report and a label. So each **simulated** finding has a grade:
#
# | Grade | Meaning | Under the rubric |
# |---|---|---|
# | 0 | absent | negative |
# | 1 | mild: visible, but below the threshold | negative |
# | 2 | moderate | positive |
# | 3 | severe | positive |
#
# Lesions are drawn larger than life, so that they survive the coarse images that a laptop can train on. They are not
# easy for all that: mild ones look like small positives, neighbours share a look, and medial and lateral twins differ
# only in where they are.

# %%
#| exporti


POSITIVE_GRADE = 2
Strokes = list[tuple[Shape, Tissue, tuple[Tissue, ...]]]  # each: where, what, and over which tissues
_SOFT = (Tissue.FAT, Tissue.MUSCLE)
_BONE = (Tissue.MARROW, Tissue.OEDEMA)

# %% [markdown]
# Each lesion is a few strokes whose size grows with a number $s$ between 0 and 1, at a place that varies from knee to knee.
# A torn ligament is interrupted by bright signal. Osteoarthritis replaces cartilage by fluid, with a cyst in the bone
# beneath and a spur at the margin. A contusion is oedema in the marrow; a fracture is oedema with a dark line through it.


# %%
#| exporti
def _acl(s: float, rng: np.random.Generator) -> Strokes:
    centre = np.array([-1.5, 3, 9]) + rng.uniform(-0.15, 0.15) * np.array([5, -26, -24])
    return [(blob(centre.tolist(), (3 + 6 * s, 2 + 9 * s, 2 + 9 * s)), Tissue.TEAR, (Tissue.FIBRE, Tissue.FAT))]


def _mcl(s: float, rng: np.random.Generator) -> Strokes:
    swelling = blob((41, 3, rng.uniform(0, 10)), (2 + 6 * s, 4 + 10 * s, 7 + 18 * s))
    return [(swelling, Tissue.TEAR, (*_SOFT, Tissue.FIBRE) if s > 0.4 else _SOFT)]


def _meniscus(medial: int, s: float, rng: np.random.Generator) -> Strokes:
    horn = (medial * rng.uniform(19, 25), rng.uniform(21, 24), 1)
    reaches = (Tissue.FIBRE, Tissue.CARTILAGE, Tissue.FAT) if s > 0.4 else (Tissue.FIBRE,)
    return [(blob(horn, (4 + 9 * s, 2 + 6 * s, 1 + 5 * s)), Tissue.FLUID if s > 0.4 else Tissue.TEAR, reaches)]


def _osteoarthritis(medial: int, s: float, rng: np.random.Generator) -> Strokes:
    x, y = medial * rng.uniform(19, 24), rng.uniform(-4, 2)
    return [
        (blob((x, y, 1), (3 + 9 * s, 3 + 11 * s, 4)), Tissue.FLUID, (Tissue.CARTILAGE,)),
        (blob((x, y, 9), (1 + 8 * s, 1 + 9 * s, 1 + 6 * s)), Tissue.TEAR, _BONE),
        (blob((medial * 37, y, -8), (1 + 6 * s, 2 + 8 * s, 3)), Tissue.MARROW, (Tissue.FAT, Tissue.CORTEX)),
    ]


def _patellofemoral(s: float, rng: np.random.Generator) -> Strokes:
    x, z = rng.uniform(-6, 6), rng.uniform(26, 33)
    return [
        (blob((x, -31, z), (3 + 9 * s, 4, 3 + 9 * s)), Tissue.FLUID, (Tissue.CARTILAGE,)),
        (blob((x, -39, z), (1 + 9 * s, 1 + 5 * s, 1 + 9 * s)), Tissue.TEAR, _BONE),
    ]


def _effusion(s: float, rng: np.random.Generator) -> Strokes:
    return [(blob((0, -25, rng.uniform(48, 53)), (16 + 18 * s, 2 + 11 * s, 10 + 9 * s)), Tissue.FLUID, _SOFT)]


def _synovitis(s: float, rng: np.random.Generator) -> Strokes:
    fronds = rng.uniform((-18, -32, -6), (18, -24, 7), size=(7, 3))
    return [(blob(frond, [1.5 + 6 * s] * 3), Tissue.SYNOVIUM, (Tissue.FAT,)) for frond in fronds.tolist()]


def _bakers_cyst(s: float, rng: np.random.Generator) -> Strokes:
    centre = rng.uniform((16, 42, -2), (22, 46, 10)).tolist()
    return [(blob(centre, (2 + 10 * s, 2 + 9 * s, 3 + 17 * s)), Tissue.FLUID, _SOFT)]


def _contusion(s: float, rng: np.random.Generator) -> Strokes:
    centre = (rng.choice([-22, -22, 22]), rng.uniform(-2, 14), rng.uniform(25, 31))
    return [(blob(centre, [3 + 14 * s] * 3), Tissue.OEDEMA, (Tissue.MARROW,))]


def _fracture(s: float, rng: np.random.Generator) -> Strokes:
    x, y = rng.choice([-1, 1]) * rng.uniform(10, 20), rng.uniform(-2, 8)
    oedema = (blob((x, y, -19), (3 + 12 * s, 3 + 14 * s, 3 + 12 * s)), Tissue.OEDEMA, (Tissue.MARROW,))
    line = [rod((x + 3, y + dy, -5), (x - 4, y + dy, -12 - 24 * s), 1.6) for dy in range(-12, 13, 2)]
    return [oedema] + [(part, Tissue.CORTEX, _BONE) for part in line if s > 0.4]


# %% [markdown]
# A grade fixes a range of sizes. Those of mild and moderate overlap, as borderline cases do, so no reader can be perfect.
# Painting returns the box of the voxels that really changed, so the lesion boxes are exact by construction.

# %%
#| exporti
_SIZES = {1: (0.1, 0.6), 2: (0.35, 0.75), 3: (0.7, 1.0)}
_STROKES: dict[str, Callable[[float, np.random.Generator], Strokes]] = {
    "ACL": _acl,
    "MCL": _mcl,
    "Medial Meniscus": partial(_meniscus, 1),
    "Lateral Meniscus": partial(_meniscus, -1),
    "Medial OA": partial(_osteoarthritis, 1),
    "Lateral OA": partial(_osteoarthritis, -1),
    "PF OA": _patellofemoral,
    "Effusion": _effusion,
    "Synovitis": _synovitis,
    "Baker's": _bakers_cyst,
    "Contusion": _contusion,
    "Fracture": _fracture,
}


def injured_knee(grades: Mapping[str, int], rng: np.random.Generator) -> tuple[NDArray[np.uint8], dict[str, Box]]:
    """A knee's tissue codes with findings of these grades, and each lesion's box in the knee frame."""
    volume, boxes = healthy_knee().copy(), {}
    for finding in FINDINGS:
        if grade := grades.get(finding, 0):
            strokes = _STROKES[finding](rng.uniform(*_SIZES[grade]), rng)
            if painted := [box for stroke in strokes if (box := paint(volume, *stroke)) is not None]:
                boxes[finding] = np.array([np.min(painted, axis=(0, 1)), np.max(painted, axis=(0, 1))])
    return volume, boxes


# %% [markdown]
# Every lesion lies in its finding's region and grows with its grade. Below, each is cut through its own middle: mild in
# the upper row, severe in the lower.

# %%
from cellmri.base.figures import figure

with figure(2, 12, (15, 3.1)) as (drawn, panels):
    for column, finding in zip(panels.T, FINDINGS, strict=True):
        changed = []
        for panel, grade in zip(column, (1, 3), strict=True):
            volume, boxes = injured_knee({finding: grade}, np.random.default_rng(0))
            middle = boxes[finding].mean(axis=0)
            assert (REGIONS[finding][0] < middle).all() and (middle < REGIONS[finding][1]).all()
            lesion = volume != healthy_knee()
            changed.append(lesion.sum())
            cut = np.s_[:, REACH_MM + int(middle[1])] if finding in ("MCL", "Fracture") else REACH_MM + int(middle[0])
            panel.imshow(healthy_knee()[cut].T, origin="lower", cmap="gray", vmax=8)
            panel.imshow(np.where(lesion[cut].T, 1, np.nan), origin="lower", cmap="autumn")
            panel.axis("off")
        assert 0 < changed[0] < changed[1]
        column[0].set_title(finding, fontsize=8)
    drawn.suptitle("Simulated lesions")
drawn
