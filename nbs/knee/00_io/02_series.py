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
#| export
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
# ligaments are tilted by 30 degrees or more.


# %%
#| exporti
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
_FLUID_NAME = re.compile(r"\b(?:t2|pd|dp|iw|f?stir|tirm|dess|medic|merge)")


def _is_stir(header: Header) -> bool:
    spin_echo_inversion = "GR" not in header.sequence and ("IR" in header.sequence or not header.sequence)
    return spin_echo_inversion and 80 <= (header.ti_ms or 0) <= 260


def _fat_suppressed(header: Header, flagged: bool | None, fluid: bool | None) -> tuple[bool, str]:
    if _is_stir(header):
        return True, f"inversion at {header.ti_ms:g} ms nulls fat"
    if option := next(filter(_FAT_OPTION.fullmatch, header.options), None):
        return True, f"scan option {option}"
    if {"W", "WATER"} & set(header.image_type):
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
# A localiser, a phase image, a fat-only Dixon image or a computed map has a plane and a timing like any other stack, and
# would take a real stack's place if allowed to. They are listed, and never shown to a model.

# %%
#| exporti
LABEL_MASK = "a label mask, which would give the answer away"
_NOT_ANATOMY = {
    "localiser": {"LOCALIZER"},
    "not a magnitude image": {"P", "PHASE", "REAL", "IMAGINARY"},
    "Dixon fat image": {"F", "FAT"},
    "computed map or projection": {"ADC", "T2 MAP", "T2_MAP", "T1 MAP", "T1_MAP", "MIP", "PROJECTION IMAGE"},
}


def not_for_reading(header: Header) -> str:
    """Why a stack should not be shown to a model; empty if it may be."""
    if re.search(r"\b(?:loc|locali[sz]\w+|scout|survey)\b", header.description):
        return "localiser"
    if header.burned_in:
        return "text is burned into the pixels"
    return next((reason for reason, codes in _NOT_ANATOMY.items() if codes & set(header.image_type)), "")


# %%
assert not_for_reading(Header(image_type=("DERIVED", "PRIMARY", "DIXON", "FAT"))) == "Dixon fat image"
assert not_for_reading(Header(image_type=("ORIGINAL", "PRIMARY", "M", "ND"))) == ""

# %% [markdown]
# ## Left or right
#
# Four of the twelve findings come as a medial and a lateral twin, and medial is on the left of the picture in one knee
# and on the right in the other. Get the side wrong and the twins change places. Yet the laterality tag is empty in half
# of real studies, and sometimes contradicts the description.
#
# There are three witnesses: the tag, the words in the descriptions, and where the stack lies in the patient. When they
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
# ## The witnesses
#
# Words are matched whole, in the languages of the competition's hospitals. Turkish for "right" is *sağ*; without its
# accent it is everyone's abbreviation of *sagittal*, so only the accented form counts. A text that names both sides,
# such as a slice order `L-R`, names neither.
#
# A knee lies to one side of the scanner's axis, and $x$ grows to the patient's left. The $x$ of the image *centre* is
# reported to be right 98.5% of the time if 20 mm around zero are left undecided; that of the corner, which is what the
# header stores, only 89%.

# %%
#| exporti
_DEAD_BAND_MM = 20
_WORDS: dict[Side, str] = {
    "left": r"l|lt|left|izq\w*|sol|lijev\w+|αριστερ\w+|li|links|linke[rs]?\w*|ляв\w*|gauche",
    "right": r"r|rt|right|derech[ao]|dch[ao]|sağ|desn\w+|δεξ\w+|re|rechts|rechte[rs]?\w*|д[ея]сн\w*|десен|droite?",
}


def _named(text: str) -> Side:
    sides = [side for side, words in _WORDS.items() if re.search(rf"\b(?:{words})\b", text)]
    return sides[0] if len(sides) == 1 else "unknown"


def side_of(header: Header, centre_x_mm: float | None) -> Sided:
    """The side of one stack. What is stated outranks position, which breaks a tie between tag and description."""
    tags: dict[str, Side] = {"L": "left", "LEFT": "left", "R": "right", "RIGHT": "right"}
    tagged = tags.get(header.laterality, "unknown")
    named = _named(header.description) if _named(header.description) != "unknown" else _named(header.context)
    x_mm = centre_x_mm or 0
    placed: Side = "unknown" if abs(x_mm) <= _DEAD_BAND_MM else "left" if x_mm > 0 else "right"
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
assert side_of(Header(laterality="R", context="left knee"), centre_x_mm=5).side == "unknown"
side_of(Header(laterality="R", context="left knee"), centre_x_mm=70)

# %% [markdown]
# ## A study agrees with itself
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
