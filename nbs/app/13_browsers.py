# %% [markdown]
# # Browsing in JupyterLab
#
# A doubtful division is settled by stepping back and forth across it, and a doubtful finding by paging through the slices. These two browsers do
# that with sliders. They read only the frame or slice on show, so the size of the data does not matter.
#
# Each is a function that draws one picture, and a few controls that call it. The sliders need a live kernel, so this page shows only the pictures.

# %%
#| default_exp app.browsers

# %%
#| exporti
from collections.abc import Callable, Mapping
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cellmri.base.errors import InputError, first_few, missing_extra
from cellmri.base.figures import figure
from cellmri.cells.lineage import Lineage
from cellmri.cells.movies import Movie, in_image
from cellmri.cells.plots import plot_tracks
from cellmri.knee.dicom import Study, read_studies
from cellmri.knee.io.stacks import Stack


# %%
#| exporti
def _widgets() -> Any:
    try:
        import ipywidgets
    except ImportError:
        raise missing_extra("Browsing", "lab") from None
    return ipywidgets


def _slider(description: str, count: int) -> Any:
    return _widgets().IntSlider(count // 2, 0, count - 1, description=description, continuous_update=False)


def _browser(draw: Callable[..., Figure], **controls: Any) -> Any:
    """The controls, over the picture that `draw` makes of their values."""
    widgets = _widgets()
    picture, trouble = (
        widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"}),
        widgets.Label(),
    )

    def redraw(*_: object) -> None:
        try:
            draw(**{name: control.value for name, control in controls.items()}).savefig(
                drawn := BytesIO(), format="png"
            )
            picture.value, trouble.value = drawn.getvalue(), ""
        except InputError as error:  # Raised from a slider, it would be seen by nobody.
            picture.value, trouble.value = b"", str(error)

    for control in controls.values():
        control.observe(redraw, "value")
    redraw()
    return widgets.VBox([widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"}), trouble, picture])


# %% [markdown]
# ## Movies
#
# One slice is shown with the cells whose centres are near it, and their whole trails, wherever those wander in depth.


# %%
#| exporti
def _near(lineage: Lineage, t: int, z_um: float, reach_um: float, tail: int) -> Lineage:
    keep = (lineage.frames == t) & (np.abs(lineage.positions[:, 0] - z_um) <= reach_um)
    for _ in range(tail):
        keep[lineage.edges[keep[lineage.edges[:, 1]], 0]] = True
    return lineage.keep_nodes(keep)


def _draw_frame(
    movie: Movie, lineage: Lineage, truth: Lineage | None, t: int, z: int | None, reach_um: float
) -> Figure:
    if z is None:
        return plot_tracks(lineage, movie, t=t, truth=truth, title=movie.name)
    plane = replace(movie, read=lambda t, _: movie.read(t, (slice(z, z + 1), slice(None), slice(None))))
    place = t, z * movie.voxel_um[0], max(reach_um, movie.voxel_um[0] / 2)
    truth = None if truth is None else _near(truth, *place, tail=0)
    return plot_tracks(_near(lineage, *place, tail=5), plane, t=t, truth=truth, title=f"{movie.name}, slice {z}")


# %%
#| exporti
def browse_movie(
    movie: Movie, lineage: Lineage | None = None, *, truth: Lineage | None = None, reach_um: float = 3
) -> Any:
    """A widget that steps through frames and slices, with the tracks and the truth within `reach_um` of the slice."""
    tracks = Lineage.from_ids([], [], [], []) if lineage is None else in_image(lineage, movie)
    truth = None if truth is None else in_image(truth, movie)
    controls = {"t": _slider("frame", len(movie))}
    if movie.ndim == 3:
        controls |= {"z": _slider("slice", movie.shape[1]), "project": _widgets().Checkbox(description="all slices")}

    def draw(t: int, z: int = 0, project: bool = movie.ndim == 2) -> Figure:
        return _draw_frame(movie, tracks, truth, t, None if project else z, reach_um)

    return _browser(draw, **controls)


# %% [markdown]
# A **simulated** embryo with its true lineage. In JupyterLab, add a cell with just `browser`.

# %%
from IPython.display import Image

from cellmri.cells.simulate import Simulation, simulate_video

movie, lineage = simulate_video(Simulation(shape=(8, 12, 64, 96)), np.random.default_rng(0))
browser = browse_movie(movie, lineage)
(frame, *_), picture = browser.children[0].children, browser.children[-1]
before, frame.value = picture.value, 7
assert picture.value != before
Image(bytes(picture.value))

# %% [markdown]
# ## Knee studies
#
# A model attends to tokens, each of which is a patch of one window. We carry every token back to patient millimetres, and from there to the scanner's own
# slice and pixel, so attention is drawn on the images as a radiologist knows them. It shows what was used, and does not outline a lesion.

# %%
#| exporti
Attention = Mapping[str, tuple[float, NDArray[np.float64]]]  # By finding: its probability, and each token's share.


def _attention(study: Study, model: str | Path) -> tuple[Attention, NDArray[np.float64], NDArray[np.str_]]:
    """What the run's final model (or else its first fold's) attends to, with each token's place and series."""
    from cellmri.knee.preprocess.views import study_views
    from cellmri.knee.runs import KneeRun

    run = KneeRun(model)
    network = run.predictor(None if run.has_model(None) else run.folds[0]).network
    if (views := study_views(study, network.plan.views)) is None:
        raise InputError(f"{study.folder} has no stack that this model reads. See `cellmri knee inspect`.")
    output = network.read({"": views})
    shares, probabilities = output.attention[0].double().numpy(), output.logits[0].sigmoid().tolist()
    knee_mm, roles = output.tokens.position_mm[0].double().numpy(), views.role[output.tokens.window[0].numpy()]
    patient_mm = knee_mm * [-1 if views.side == "left" else 1, 1, 1] + views.centre_mm
    found = dict(zip(network.plan.findings, zip(probabilities, shares, strict=True), strict=True))
    return found, patient_mm, np.array(views.series)[roles % len(views.series)]


def _draw_slice(
    stack: Stack, k: int, title: str, places_mm: NDArray[np.float64], weights: NDArray[np.float64]
) -> Figure:
    """A slice, with a ring for each token in it whose area is its weight; and beside it, the weight of every slice."""
    pixels, (_, down, across), at = stack.read([k])[0], stack.spacing_mm, stack.to_index(places_mm)
    slices = np.clip(np.rint(at[:, 0]).astype(int), 0, len(stack.slices) - 1)
    with figure(1, 2, (7, 5), width_ratios=[4, 1]) as (drawn, (image, profile)):
        image.imshow(pixels, cmap="gray", vmax=np.quantile(pixels, 0.998), aspect=down / across)
        image.autoscale(False)
        here, sizes = slices == k, 300 * weights / weights.max(initial=1e-9)
        image.scatter(
            *at[here & (sizes > 15), :0:-1].T, s=sizes[here & (sizes > 15)], facecolors="none", edgecolors="C1"
        )
        image.set(title=f"{stack.role}, slice {k}\n{title}".strip(), xticks=[], yticks=[], frame_on=False)
        rows = np.arange(len(stack.slices))
        profile.barh(rows, np.bincount(slices, weights, len(rows)), color=np.where(rows == k, "C1", "0.7"))
        profile.axhline(k, color="C1", linewidth=0.5)
        profile.set(xlabel="share of attention", ylabel="slice", visible=bool(len(weights)))
    return drawn


# %%
#| exporti
def browse_study(path: str | Path, model: str | Path | None = None) -> Any:
    """A widget that pages through the stacks of the one study under `path`. With a knee run, it draws each finding's attention."""
    studies = [study for study in read_studies(path).studies if study.stacks]
    if len(studies) != 1:
        raise InputError(
            f"{path} holds {len(studies)} readable studies ({first_few(one.id for one in studies)}). Give the folder of one."
        )
    stacks, widgets = studies[0].stacks, _widgets()
    attention, places_mm, series = _attention(studies[0], model) if model else ({}, np.zeros((0, 3)), np.array([], str))
    names = [(f"{number + 1}: {stack.role}", number) for number, stack in enumerate(stacks)]
    controls = {
        "number": widgets.Dropdown(options=names, description="stack"),
        "k": _slider("slice", len(stacks[0].slices)),
    }
    controls["number"].observe(
        lambda change: setattr(controls["k"], "max", len(stacks[change.new].slices) - 1), "value"
    )
    if attention:
        controls["finding"] = widgets.Dropdown(options=list(attention), description="finding")

        def go_to_most_attended(*_: object) -> None:
            stack, shares = stacks[controls["number"].value], attention[controls["finding"].value][1]
            if (own := series == stack.header.series).any():
                controls["k"].value = round(stack.to_index(places_mm[own])[shares[own].argmax(), 0])

        controls["number"].observe(go_to_most_attended, "value")
        controls["finding"].observe(go_to_most_attended, "value")
        go_to_most_attended()

    def draw(number: int, k: int, finding: str = "") -> Figure:
        stack, (probability, shares) = stacks[number], attention.get(finding, (0, np.zeros(0)))
        own, title = series == stack.header.series, f"{finding}: p = {probability:.2f}" if finding else ""
        return _draw_slice(stack, k, title, places_mm[own], shares[own])

    return _browser(draw, **controls)


# %% [markdown]
# A real knee, without a model.

# %%
from cellmri.base.datasets import fetch_dataset

browser = browse_study(fetch_dataset("dicom/knee-multi-echo"))
assert len(browser.children[0].children[0].options) == 8  # One stack for each echo.
Image(bytes(browser.children[-1].value))
