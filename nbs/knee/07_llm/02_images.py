# %% [markdown]
# # Showing a study to a reader
#
# A model can only report what it was shown. Too few slices miss a small lesion, and too many on one sheet shrink it out of sight. There are three
# fixed ways to choose here: an overview of every stack, a few key slices, or a close packet for one group of findings.
#
# What leaves this notebook is pixels, and words of our own. No identifier, date or description from a header is ever drawn or written.
# A stack whose header says that text is burnt into it is not shown.

# %%
#| default_exp knee.llm.images

# %%
#| exporti
import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import product
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cellmri.knee.dicom import Study
from cellmri.knee.io.series import PLANES, Role
from cellmri.knee.llm.replies import Box, Share
from cellmri.knee.preprocess.views import choose_stacks
from cellmri.knee.preprocess.windows import Sampling, stack_windows

WHOLE = (0.0, 0.0, 1.0, 1.0)

# %% [markdown]
# ## The album
#
# The slices come from the same code as the network's [views](../02_preprocess/00_windows.ipynb), so every knee is shown as a right knee, and the reader
# can be told once which way is medial. Stacks get letters and slices get numbers. Each slice keeps its place in the patient, so that a box that the reader
# draws can be turned into millimetres.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Slide:
    """One slice as shown. `frame_mm` holds its centre, its full height and its full width in LPS."""

    name: str
    role: Role
    series: str
    pixels: NDArray[np.uint8]
    frame_mm: NDArray[np.float64]

    def to_patient(self, x: float, y: float) -> NDArray[np.float64]:
        """The point at these shares of the width and the height."""
        return np.asarray(np.array([1, y - 0.5, x - 0.5]) @ self.frame_mm)

    def locate(self, point_mm: NDArray[np.float64]) -> tuple[float, float, float]:
        """A point's shares of the width and the height, and its distance from the slice in millimetres."""
        centre, down, across = self.frame_mm
        x, y = (float((point_mm - centre) @ edge / (edge @ edge)) + 0.5 for edge in (across, down))
        return x, y, float(np.linalg.norm(point_mm - self.to_patient(x, y)))

    def corners_mm(self, box: Sequence[float]) -> NDArray[np.float64]:
        return np.array([self.to_patient(x, y) for x, y in product(box[::2], box[1::2])])


@dataclass(frozen=True)
class Album:
    """The slices of a study, by the letter of their stack."""

    stacks: dict[str, list[Slide]]
    side_known: bool
    tile_pixels: int

    @property
    def slides(self) -> dict[str, Slide]:
        return {slide.name: slide for stack in self.stacks.values() for slide in stack}

    def __str__(self) -> str:
        listed = [f"{letter}1 to {stack[-1].name}: {_in_words(stack[0].role)}" for letter, stack in self.stacks.items()]
        sides = "Sagittal slices run from lateral to medial. On coronal and axial slices, medial is on the right."
        unknown = "It is not known which knee this is: find the lateral side by the fibula."
        ways = "Sagittal slices have anterior on the left. Coronal ones run front to back, and axial ones upward."
        return "\n".join(["The stacks of this study:", *listed, ways, sides if self.side_known else unknown])


def _in_words(role: Role) -> str:
    weighting = {True: ", fluid-sensitive", False: ", not fluid-sensitive", None: ""}[role.fluid]
    return f"{role.plane}{weighting}{', fat-suppressed' * role.fat_suppressed}"


def album_of(study: Study, tile_pixels: int = 256) -> Album:
    """Every slice of the best stack for each role, kept at twice the size of a tile so that a crop shows more."""
    roles = [f"{plane} {kind}" for kind in ("fluid fs", "nofs", "structural") for plane in PLANES]
    settings = Sampling(crop_mm=160, pixels=2 * tile_pixels, span=(0, 1), windows=1000)
    stacks, clean = {}, [stack for stack in study.stacks if not stack.header.burned_in]
    for letter, stack in zip(ascii_uppercase, choose_stacks(clean, roles).values(), strict=False):
        views = stack_windows(stack, settings)
        stacks[letter] = [
            Slide(f"{letter}{number}", stack.role, stack.header.series, views.slabs[window[1]], frame)
            for number, (window, frame) in enumerate(zip(views.windows, views.frames_mm, strict=True), start=1)
        ]
    return Album(stacks, study.side != "unknown", tile_pixels)


# %% [markdown]
# ## A sheet
#
# A sheet is a grid of slices with their names written on them. It may show a part of each slice, and a part of the range of grey.


# %%
#| exporti
class Montage(NamedTuple):
    caption: str
    slices: tuple[str, ...]
    image: Image.Image

    @property
    def url(self) -> str:
        picture = BytesIO()
        self.image.save(picture, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"


def montage(
    slides: Sequence[Slide], tile: int, crop: Sequence[float] = WHOLE, window: Sequence[float] = (0, 1)
) -> Montage:
    """`crop` is left, top, right and bottom, and `window` is black and white, all as shares."""
    columns = int(np.ceil(np.sqrt(len(slides)))) if len(slides) > 3 else len(slides)
    shape = np.array([crop[2] - crop[0], crop[3] - crop[1]])
    width, height = np.maximum(tile * shape / shape.max(), 16).round().astype(int).tolist()
    sheet = Image.new("L", (columns * width, -(-len(slides) // columns) * height))
    greys = np.interp(np.arange(256) / 255, window, (0, 255)).round().astype(np.uint8)
    for number, slide in enumerate(slides):
        left, top, right, bottom = (share * len(slide.pixels) for share in crop)
        part = Image.fromarray(greys[slide.pixels]).resize((width, height), box=(left, top, right, bottom))
        ImageDraw.Draw(part).text((3, 2), slide.name, 255, font_size=max(tile // 16, 10), stroke_width=2, stroke_fill=0)
        sheet.paste(part, (number % columns * width, number // columns * height))
    names = tuple(slide.name for slide in slides)
    cropped = "" if tuple(crop) == WHOLE else f", cropped to {[round(share, 2) for share in crop]}"
    return Montage(f"Slices {', '.join(names)}{cropped}", names, sheet)


def _spread(stack: Sequence[Slide], count: int, span: tuple[float, float]) -> list[Slide]:
    return [stack[at] for at in np.unique((np.linspace(*span, count) * (len(stack) - 1)).round().astype(int))]


def overview(album: Album) -> list[Montage]:
    """Up to sixteen slices of each stack."""
    return [montage(_spread(stack, 16, (0.05, 0.95)), album.tile_pixels) for stack in album.stacks.values()]


def _best(album: Album, role: str) -> list[Slide]:
    """The first stack in this role or, failing that, in its plane."""
    stacks = list(album.stacks.values())
    return next((stack for words in (role, role.split()[0]) for stack in stacks if stack[0].role.matches(words)), [])


def key_slices(album: Album) -> list[Montage]:
    """Four slices in each plane, fluid-sensitive where there are any."""
    stacks = filter(None, (_best(album, f"{plane} fluid") for plane in PLANES))
    return [montage(_spread(stack, 4, (0.25, 0.75)), album.tile_pixels) for stack in stacks]


# %% [markdown]
# ## Packets
#
# A radiologist looks for a meniscal tear close to the joint line, and for fluid above the kneecap. A packet does the same for the `group` of a
# finding: each row is a role, a span of its depth, and a crop. A group that is not listed gets the overview.

# %%
#| exporti
_JOINT, _CENTRE, _FRONT = (0.15, 0.3, 0.85, 0.7), (0.2, 0.2, 0.8, 0.8), (0.2, 0.05, 0.8, 0.6)
_PACKETS = {
    "ligaments": [("sagittal fluid", (0.35, 0.65), _CENTRE), ("coronal fluid", (0.3, 0.7), (0.1, 0.1, 0.9, 0.9))],
    "menisci": [
        ("sagittal fluid", (0.1, 0.42), _JOINT),
        ("sagittal fluid", (0.58, 0.9), _JOINT),
        ("coronal fluid", (0.3, 0.8), _JOINT),
    ],
    "cartilage": [
        ("coronal fluid", (0.3, 0.8), _JOINT),
        ("sagittal fluid", (0.15, 0.85), _CENTRE),
        ("axial fluid", (0.5, 0.9), _FRONT),
    ],
    "fluid": [("sagittal fluid", (0.15, 0.85), WHOLE), ("axial fluid", (0.25, 0.95), WHOLE)],
    "marrow": [
        ("coronal fluid fs", (0.2, 0.8), WHOLE),
        ("sagittal fluid fs", (0.15, 0.85), WHOLE),
        ("sagittal nofs", (0.15, 0.85), WHOLE),
    ],
}


def packet(album: Album, group: str) -> list[Montage]:
    chosen = [(_best(album, role), span, crop) for role, span, crop in _PACKETS.get(group, [])]
    sheets = [montage(_spread(stack, 9, span), album.tile_pixels, crop) for stack, span, crop in chosen if stack]
    return list({sheet.caption: sheet for sheet in sheets}.values()) or overview(album)


# %% [markdown]
# The first sheet of the packet for the menisci, on a **real** knee.

# %%
from tempfile import TemporaryDirectory

from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import write_phantom

with TemporaryDirectory() as folder:
    real = find_dataset("dicom/knee-multi-echo")
    source = real or write_phantom(folder, studies=1, test_studies=0) / "train_series"
    [study] = read_studies(source).studies
    album = album_of(study, tile_pixels=192)
slide = album.slides["A3"]
assert np.allclose(slide.locate(slide.to_patient(0.2, 0.7)), (0.2, 0.7, 0), atol=0.01) and study.id not in str(album)
print(album)

with figure(size=(6, 5)) as (drawn, panel):
    panel.imshow(packet(album, "menisci")[0].image, cmap="gray")
    panel.axis("off")
drawn

# %% [markdown]
# ## A viewer that the model drives
#
# No fixed choice of slices suits every knee. A reader that has seen the overview can ask for more, as a radiologist would: the slices on either side,
# a closer look, another window, the same place in another stack. Each look is paid for again in every later call of the conversation, so there
# is a budget, both of calls and of sheets. There are two tools, and their descriptions are what the model reads.


# %%
#| exporti
class _Show(BaseModel):
    """Show a slice large, with its neighbours, a crop and a window if you wish."""

    model_config = ConfigDict(extra="forbid")
    slice: str = Field(description="A name such as B7. Slices that the overview skipped can be shown too.")
    neighbours: int = Field(0, ge=0, le=4, description="How many slices to add on each side.")
    crop: Box | None = Field(None, description="Left, top, right, bottom, as shares of the whole slice.")
    window: list[Share] | None = Field(
        None, min_length=2, max_length=2, description="The greys to show as black and white."
    )


class _SamePlace(BaseModel):
    """Show the surroundings of a point in another stack. Check the anatomy: the patient may have moved."""

    model_config = ConfigDict(extra="forbid")
    slice: str = Field(description="The slice on which you see the point.")
    x: Share = Field(description="From the left, as a share of the whole slice.")
    y: Share = Field(description="From the top, as a share of the whole slice.")
    stack: str = Field(description="The letter of the other stack.")


_TOOLS: Mapping[str, type[_Show] | type[_SamePlace]] = {"show": _Show, "same_place": _SamePlace}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": tool.model_json_schema()},
    }
    for name, tool in _TOOLS.items()
]

# %% [markdown]
# ## The viewer
#
# A call that makes no sense is answered in words, and still counts, so a confused model cannot loop for ever. "The same place" goes through patient
# millimetres, and so holds for oblique stacks.


# %%
#| exporti
class Viewer:
    """Answers a model's tool calls about one album, until `calls` or `sheets` run out."""

    def __init__(self, album: Album, calls: int, sheets: int) -> None:
        self.album, self.calls, self.sheets = album, calls, sheets

    @property
    def spent(self) -> bool:
        return self.calls <= 0 or self.sheets <= 0

    def __call__(self, name: str, arguments: Any) -> tuple[str, Montage | None]:
        """What to tell the model, and the sheet to show it, if any."""
        if self.spent:
            return "The budget is spent. Give your answer now.", None
        self.calls -= 1
        try:
            said, sheet = self._look(name, arguments)
            self.sheets -= 1
        except ValidationError as errors:
            said, sheet = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors.errors()), None
        except ValueError as error:
            said, sheet = str(error), None
        return f"{said}. Left: {self.calls} calls and {self.sheets} sheets.", sheet

    def _look(self, name: str, arguments: Any) -> tuple[str, Montage]:
        if name not in _TOOLS:
            raise ValueError(f"The tools are {' and '.join(_TOOLS)}")
        tool = _TOOLS[name]
        asked = tool.model_validate_json(arguments) if isinstance(arguments, str) else tool.model_validate(arguments)
        if (slide := self.album.slides.get(asked.slice)) is None:
            raise ValueError(f"There is no slice {asked.slice}")
        if isinstance(asked, _SamePlace):
            return self._same_place(slide, asked)
        if asked.window and asked.window[0] >= asked.window[1]:
            raise ValueError("The window's black must be below its white")
        slides, tile = self._around(slide, asked.neighbours), self.album.tile_pixels
        sheet = montage(slides, tile * (2 if len(slides) <= 3 else 1), asked.crop or WHOLE, asked.window or (0, 1))
        return "The sheet follows", sheet

    def _around(self, slide: Slide, neighbours: int) -> list[Slide]:
        stack = self.album.stacks[slide.name[0]]
        at = stack.index(slide)
        return stack[max(at - neighbours, 0) : at + neighbours + 1]

    def _same_place(self, slide: Slide, asked: _SamePlace) -> tuple[str, Montage]:
        if asked.stack not in self.album.stacks:
            raise ValueError(f"The stacks are {', '.join(self.album.stacks)}")
        point = slide.to_patient(asked.x, asked.y)
        nearest = min(self.album.stacks[asked.stack], key=lambda other: other.locate(point)[2])
        x, y, distance_mm = nearest.locate(point)
        if distance_mm > 8 or not (0 <= x <= 1 and 0 <= y <= 1):
            raise ValueError(f"Stack {asked.stack} does not cover that point")
        left, top = (min(max(share - 0.2, 0), 0.6) for share in (x, y))
        sheet = montage(self._around(nearest, 1), self.album.tile_pixels, (left, top, left + 0.4, top + 0.4))
        return f"The point is on {nearest.name} at x {x:.2f}, y {y:.2f}", sheet


# %% [markdown]
# A simulated knee has a Baker's cyst at a known place. We point at it on a sagittal slice, and ask for the same place in an axial stack.

# %%
import pandas as pd

with TemporaryDirectory() as folder:
    data = write_phantom(folder, studies=2, test_studies=0, pixels=96, seed=1)
    boxes = pd.read_csv(data / "boxes.csv").query('kind == "lesion" and finding == "Baker\'s"').set_index("study")
    largest = (boxes["z_max"] - boxes["z_min"]).idxmax()
    album = album_of(read_studies(data / "train_series" / largest).studies[0], tile_pixels=128)
cyst_mm = boxes.loc[largest].iloc[2:].to_numpy(float).reshape(2, 3).mean(axis=0)
letters = {stack[0].role.plane: letter for letter, stack in reversed(album.stacks.items())}
start = min(album.stacks[letters["sagittal"]], key=lambda slide: slide.locate(cyst_mm)[2])
x, y, _ = start.locate(cyst_mm)

viewer = Viewer(album, calls=5, sheets=2)
_, sagittal = viewer("show", {"slice": start.name})
said, axial = viewer("same_place", {"slice": start.name, "x": x, "y": y, "stack": letters["axial"]})
assert axial.image.getpixel((axial.image.width // 2, axial.image.height // 2)) > 200  # Fluid is bright.
assert viewer("show", {"slice": start.name}) == ("The budget is spent. Give your answer now.", None)

with figure(1, 2, (9, 2.5), width_ratios=[1, 3]) as (drawn, panels):
    for panel, sheet in zip(panels, (sagittal, axial), strict=True):
        panel.imshow(sheet.image, cmap="gray")
        panel.axis("off")
    panels[0].plot(x * sagittal.image.width, y * sagittal.image.height, "r+")
    panels[1].set_title(said)
drawn
