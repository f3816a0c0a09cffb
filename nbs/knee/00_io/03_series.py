# %% [markdown]
# # What a stack shows
#
# A bone bruise glows on a fat-suppressed image and hides on a plain one; a meniscal tear is read in one plane and the
# kneecap in another. A model should be told which kind of picture it is looking at. That is a stack's **role**: its
# plane, whether fluid is bright, whether fat is suppressed, and whether it was acquired in 2D or 3D.
#
# Series names are missing in over half of real series and wrong in others, so the physics in the header speaks first,
# then the data set's own table, and the name only when both are silent. Every answer carries its evidence.

# %%
#| default_exp knee.io.series

# %%
#| exporti
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cellmri.knee.io.headers import Header

Plane = Literal["sagittal", "coronal", "axial"]
PLANES: tuple[Plane, ...] = ("sagittal", "coronal", "axial")
ROLE_WORDS = (*PLANES, "fluid", "structural", "fs", "nofs", "2d", "3d")

# %% [markdown]
# A role is written as a few words, such as `sagittal fluid fs 2d`. A recipe asks for stacks in the same words, and may
# leave some out: `sagittal nofs` takes any sagittal stack without fat suppression.


# %%
#| exporti
@dataclass(frozen=True)
class Role:
    """The kind of picture a stack is. `plane` and `fluid` are None where nothing says."""

    plane: Plane | None
    fluid: bool | None
    fat_suppressed: bool
    three_d: bool
    evidence: str = field(default="", compare=False)

    def __str__(self) -> str:
        weighting = {True: " fluid", False: " structural", None: ""}[self.fluid]
        words = f"{weighting} {'fs' if self.fat_suppressed else 'nofs'} {'3d' if self.three_d else '2d'}"
        return f"{self.plane or ''}{words}".strip()

    def matches(self, wanted: str) -> bool:
        """Whether this role has every word of `wanted`."""
        return set(wanted.split()) <= set(str(self).split())


# %% [markdown]
# ## Plane
#
# Patient space is LPS: $x$ runs to the patient's left, $y$ to the back and $z$ to the head. A stack belongs to the plane
# whose axis is nearest to its normal. Oblique stacks are kept, with their angle: some of the best views of the cruciate
# ligaments are tilted by 30 degrees or more. Only a stack with no geometry takes its plane from its name.


# %%
#| exporti
_PLANE_NAMES = dict(zip(PLANES, (r"sag|sagitt?al", r"cor|coronal", r"axi?|axial|tra|transvers(al|e)"), strict=True))


def named_plane(words: str) -> Plane | None:
    planes = [plane for plane, names in _PLANE_NAMES.items() if re.search(rf"\b(?:{names})\b", words)]
    return planes[0] if len(planes) == 1 else None


def _plane(normal: NDArray[np.float64] | Plane | None) -> tuple[Plane | None, str]:
    if normal is None or isinstance(normal, str):
        return normal, f"named {normal}" if normal else "no geometry and no plane in the name"
    cosines = np.abs(normal)
    axis = int(cosines.argmax())
    return PLANES[axis], f"normal {np.degrees(np.arccos(min(cosines[axis], 1))):.0f}° from {'xyz'[axis]}"


# %% [markdown]
# ## Fat suppression
#
# Fat is suppressed in four ways: a saturation pulse, water-only excitation, the water image of a Dixon pair, and an
# inversion timed to catch fat at zero (STIR). GE's `SAT_GEMS` sounds like a fifth, but is a spatial band that suppresses
# no fat. A scanner that lists its options and names none of these has answered the question, whatever the series is called.
#
# The competition's two flags both mean "fat-suppressed fluid", so a set flag says two things, and a clear flag only that
# they are not both true: a plain T2 has neither flag.

# %%
#| exporti
_FAT_OPTION = re.compile(r"S?FS|FS[AILS]_GEMS|FATSAT|SPIR|SPAIR|WE")
_FAT_NAME = re.compile(
    r"(?<!no )(?<!non )\b(?:(?:pdw?|t[12]w?|dp|tse|fse)?(?:fs|spair|spir)|fat ?sat|f?stir|tirm|we)\b"
)
_WATER_NAME = re.compile(r"^water\b|\b(m?dixon|ideal|flex)\b.*\b(w|water)$")
_FLUID_NAME = re.compile(r"\b(?:t2|pd|dp|iw|f?stir|tirm|dess|medic|merge)")


def _is_stir(header: Header) -> bool:
    spin_echo_inversion = "GR" not in header.sequence and ("IR" in header.sequence or not header.sequence)
    return spin_echo_inversion and 80 <= (header.ti_ms or 0) <= 260


def _fat_suppressed(header: Header, flagged: bool | None, fluid: bool | None) -> tuple[bool, str]:
    if _is_stir(header):
        return True, f"inversion at {header.ti_ms:g} ms nulls fat"
    if option := next(filter(_FAT_OPTION.fullmatch, header.options), None):
        return True, f"scan option {option}"
    if {"W", "WATER"} & set(header.image_type) or re.search(_WATER_NAME, header.description):
        return True, "Dixon water image"
    if flagged or (flagged is not None and fluid):
        return flagged, "series table"
    if header.options:
        return False, "no scan option suppresses fat"
    if word := _FAT_NAME.search(header.description):
        return True, f"named '{word[0]}'"
    return False, "no sign of fat suppression"


# %% [markdown]
# ## Fluid sensitivity
#
# In a spin echo, fluid is dark only when both the repetition and the echo time are short (T1 weighting). Proton density
# shades into T2 with no natural boundary, so both count as fluid-sensitive and the echo time stays in the header for
# whoever wants it. A gradient echo shows bright fluid when it is a steady state without spoiling, or has a low flip
# angle and a late echo.


# %%
#| exporti
def _fluid_sensitive(header: Header, flagged: bool | None) -> tuple[bool | None, str]:
    tr, te, sequence = header.tr_ms, header.te_ms, header.sequence
    if _is_stir(header):
        return True, "STIR"
    if "IR" in sequence and (header.ti_ms or 0) > 260:
        return False, f"inversion at {header.ti_ms:g} ms darkens fluid"
    if tr and te and ("GR" in sequence or tr < 100):
        steady = bool({"SS", "TRSS"} & set(sequence)) and "SP" not in sequence
        return steady or (te >= 9 and (header.flip_degrees or 90) <= 40), f"gradient echo, TR {tr:g} TE {te:g} ms"
    if tr and te:
        return tr >= 1500 or te >= 28, f"TR {tr:g} TE {te:g} ms"
    if flagged:
        return True, "series table"
    if re.search(r"\bt1", header.description):
        return False, "named 't1'"
    if word := _FLUID_NAME.search(header.description):
        return True, f"named '{word[0]}'"
    return None, "no timing and no name"


def role_of(header: Header, normal: NDArray[np.float64] | Plane | None, flagged: bool | None = None) -> Role:
    """The role of a stack, given its normal or else its named plane.

    `flagged` is the competition's "fat-suppressed fluid" flag, where a table gives one.
    """
    plane, by_normal = _plane(normal)
    fluid, by_timing = _fluid_sensitive(header, flagged)
    suppressed, by_options = _fat_suppressed(header, flagged, fluid)
    return Role(plane, fluid, suppressed, header.three_d, f"{by_normal}; {by_timing}; {by_options}")


# %% [markdown]
# Five headers as scanners write them. The second and third have names that would mislead.

# %%
import pandas as pd

headers = {
    "sagittal fluid fs 2d": Header(tr_ms=3000, te_ms=35, options=("FS",)),
    "sagittal fluid nofs 2d": Header(tr_ms=4000, te_ms=80, options=("SAT_GEMS",), description="sag t2 fs"),
    "sagittal structural nofs 2d": Header(tr_ms=550, te_ms=11, description="pd sag"),
    "sagittal fluid fs 3d": Header(tr_ms=14, te_ms=5, sequence=("GR", "SS"), options=("WE",), three_d=True),
    "sagittal nofs 2d": Header(),
}
roles = [role_of(header, normal=[0.98, 0.2, 0]) for header in headers.values()]
assert [str(role) for role in roles] == list(headers)
pd.DataFrame({"role": list(headers), "evidence": [role.evidence for role in roles]})

# %% [markdown]
# ## Pictures that are not for reading
#
# A localiser, a phase image, a fat-only Dixon image, a computed map or a CT has a plane like any other stack, and would take a real stack's
# place if allowed to. Worst is a segmentation: an outline of the lesion is the label itself. They are listed with the reason, and never shown to a model.
#
# A name such as "T2 map" is also given to the echoes that the map is computed from, so it counts only where the image is not marked as original.

# %%
#| exporti
LABEL_MASK = "a label mask, which would give the answer away"
_OTHER_PICTURES = ("CR", "DX", "MG", "RG", "OT", "SC", "")  # read only in a study that has no MR
_NOT_ANATOMY = {  # by a code of ImageType, or by the name
    "localiser": (r"LOCALIZER", r"loc|locali[sz]\w+|scout|survey"),
    LABEL_MASK: (r"SEGMENTATION|MASK", r"segmentations?|masks?|label ?maps?"),
    "not a magnitude image": (
        r"[PRI]|[PRI]_(FFE|SE|IR|PCA)|PHASE( MAP)?|REAL|IMAGINARY",
        r"(ph|imaginary|part (phase|real|imag))$",
    ),
    "fat fraction": (r"FF|PDFF|FAT[ _]?FRAC\w*", r"fat ?frac\w*|pdff|ff$"),
    "Dixon fat image": (r"F|FAT", r"^fat(?! ?(sat|sup))|(m?dixon|ideal|flex)\b.*\b(f|fat)$"),
    "a mosaic of many slices": (r"MOSAIC", r"mosaic"),
    "a screenshot": (r"SCREEN ?SAVE|SCREENSHOT|CSA REPORT", r"screen ?(save|shot)"),
    "computed map or projection": (
        r"E?ADC|FA|SUB|SUBTRACTION|.*MAP|(T2|R2)_STAR|(\w+[ _])?MIP\w*|PROJECTION IMAGE",
        r"(?!)",
    ),
}
_COMPUTED = r"\b(adc|mip|sub|maps?|[tr][12]\w*map)\b"


def not_for_reading(header: Header) -> str:
    """Why a stack should not be shown to a model; empty if it may be."""
    if header.modality not in ("MR", *_OTHER_PICTURES):
        return LABEL_MASK if header.modality == "SEG" else f"{header.modality}, not MR"
    if header.burned_in:
        return "text is burned into the pixels"
    for reason, (codes, names) in _NOT_ANATOMY.items():
        coded = header.modality not in ("CR", "DX") and any(re.fullmatch(codes, code) for code in header.image_type)
        if coded or re.search(rf"\b(?:{names})\b", header.description):
            return reason
    computed = "ORIGINAL" not in header.image_type and re.search(_COMPUTED, header.description)
    return "computed map or projection" if computed and (header.image_type or not header.te_ms) else ""


# %%
headers = {
    "Siemens magnitude": Header(image_type=("ORIGINAL", "PRIMARY", "M", "ND")),
    "Philips real": Header(image_type=("ORIGINAL", "PRIMARY", "R_FFE", "R", "FFE")),
    "GE Dixon": Header(image_type=("DERIVED", "PRIMARY"), description="fat sag pd ideal"),
    "outline": Header(modality="SEG"),
    "CT": Header(modality="CT"),
}
reasons = pd.Series({name: not_for_reading(header) for name, header in headers.items()})
assert list(reasons != "") == [False, True, True, True, True]
reasons.to_frame("left out as")

# %% [markdown]
# ## Left or right
#
# Four of the twelve findings come as a medial and a lateral twin, and medial is on the left of the picture in one knee
# and on the right in the other. Get the side wrong and the twins change places. Yet the laterality tag is empty in half
# of real studies, and sometimes contradicts the description.
#
# There are three kinds of evidence: the tag, the words in the descriptions, and where the stack lies in the patient. When they
# cannot settle it, the side stays `unknown`, and such a knee is never mirrored on a guess.

# %%
#| exporti
Side = Literal["left", "right", "unknown"]


@dataclass(frozen=True)
class Sided:
    """A side, its evidence, and whether a person stated it rather than its being inferred from position."""

    side: Side
    evidence: str
    stated: bool = False


# %% [markdown]
# ## Words and position
#
# Words are matched whole, in the languages of the competition's hospitals. Turkish for "right" is *sağ*; without its
# accent it is everyone's abbreviation of *sagittal*, so only the accented form counts. A text that names both sides,
# such as a slice order `L-R`, names neither.
#
# Abbreviations mean other things too: a "T/R coil", a "re-run", "R/O tear". The known ones are skipped, and since no such list is ever complete, an
# abbreviation never outweighs a clear position. A spine or a head has no side, wherever it lies.
#
# A knee lies to one side of the scanner's axis, and $x$ grows to the patient's left. The $x$ of the image *centre* is
# reported to be right 98.5% of the time if 20 mm around zero are left undecided; that of the corner, which is what the
# header stores, only 89%.

# %%
#| exporti
_DEAD_BAND_MM = 20
_WORDS: dict[Side, str] = {
    "left": r"left|izq\w*|sol|lijev\w+|αριστερ\w+|links|linke[rs]?\w*|ляв\w*|gauche",
    "right": r"right|derech[ao]|dch[ao]|sağ|desn\w+|δεξ\w+|rechts|rechte[rs]?\w*|д[ея]сн\w*|десен|droite?",
}
_ABBREVIATIONS: dict[Side, str] = {"left": "l|lt|li", "right": "r|rt|re"}
_NO_SIDE = re.compile(
    r"\b(t r|r o|r \d|l \d|l s|l spine|re (run|scan|do|peat|test|con|format|acq|shim|plan|try|start)\w*)\b"
)
_MIDLINE = re.compile(r"spine|head|brain|skull|neck|chest|abdomen|pelvis|prostate|heart|liver|sacrum")


def _named(header: Header, placed: Side) -> Side:
    for text in (_NO_SIDE.sub(" ", header.description), _NO_SIDE.sub(" ", header.context)):
        spelt, short = (
            {side for side, words in names.items() if re.search(rf"\b(?:{words})\b", text)}
            for names in (_WORDS, _ABBREVIATIONS)
        )
        if len(sides := spelt or short) == 1 and (spelt or placed in (*short, "unknown")):
            return sides.pop()
    return "unknown"


def side_of(header: Header, centre_x_mm: float | None) -> Sided:
    """The side of one stack. What is stated outranks position, which breaks a tie between tag and description."""
    if _MIDLINE.search(header.body_part) and not re.search("knee|extrem", header.context):
        return Sided("unknown", f"the {header.body_part} has no side")
    tags: dict[str, Side] = {"L": "left", "LEFT": "left", "R": "right", "RIGHT": "right"}
    x_mm = centre_x_mm or 0
    placed: Side = "unknown" if abs(x_mm) <= _DEAD_BAND_MM else "left" if x_mm > 0 else "right"
    tagged, named = tags.get(header.laterality, "unknown"), _named(header, placed)
    said = [
        f"{witness} says {side}" for witness, side in (("tag", tagged), ("description", named)) if side != "unknown"
    ]
    evidence = "; ".join([*said, "no position" if centre_x_mm is None else f"centre at x = {x_mm:+.0f} mm"])
    stated = {tagged, named} - {"unknown"}
    return Sided(stated.pop(), evidence, stated=True) if len(stated) == 1 else Sided(placed, evidence)


# %%
assert side_of(Header(), centre_x_mm=-88).side == "right"
assert side_of(Header(), centre_x_mm=12).side == "unknown"
assert side_of(Header(description="sag pd", context="sol diz"), centre_x_mm=0).side == "left"
assert side_of(Header(context="knee t r coil"), centre_x_mm=98).side == "left"
assert side_of(Header(laterality="R", context="left knee"), centre_x_mm=5).side == "unknown"
side_of(Header(laterality="R", context="left knee"), centre_x_mm=70)

# %% [markdown]
# ## One side for a study
#
# Stacks that cover the same place show the same knee, so they share their evidence: a tag on one series settles its
# untagged neighbours. Stacks more than a knee's width apart are different knees, which is how a study of both is
# recognised. If stacks in one place are *stated* to be of both sides, the patient was moved between them, and each keeps
# its own word.

# %%
#| exporti
_KNEE_WIDTH_MM = 70


def agree(sides: Sequence[Sided], centres_x_mm: Sequence[float]) -> list[Sided]:
    """The sides of a study's stacks, after each has heard the stacks that lie in the same place."""
    agreed = []
    for own, x in zip(sides, centres_x_mm, strict=True):
        near = [one for one, at in zip(sides, centres_x_mm, strict=True) if abs(at - x) < _KNEE_WIDTH_MM]
        heard = {one.side for one in near if one.stated} or {one.side for one in near} - {"unknown"}
        if own.stated or heard <= {own.side}:
            agreed.append(own)
        elif len(heard) == 1:
            agreed.append(Sided(heard.pop(), f"as the study's other stacks; {own.evidence}"))
        else:
            agreed.append(Sided("unknown", f"the study's stacks disagree; {own.evidence}"))
    return agreed


# %%
tagged, silent = side_of(Header(laterality="L"), 5), side_of(Header(), 5)
assert [one.side for one in agree([tagged, silent], [5, 5])] == ["left", "left"]

both = [side_of(Header(), x) for x in (-80, 80)]
assert [one.side for one in agree(both, [-80, 80])] == ["right", "left"]
