# %% [markdown]
# # Copies, found from the pixels
#
# A study that was exported twice has two sets of ids, and perhaps another size, window or encoding. With one copy in training and the other held out, the
# score measures memory, and no id shows it. So each image gets a *perceptual hash*: 1,024 bits that survive those changes, and that differ between two knees
# which look alike. The [benchmark](../../benchmarks/copies.ipynb) measures both halves of that claim.

# %%
#| default_exp evidence.cases.copies

# %%
#| exporti
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import scipy  # It loads each part when that is first used, and most commands hash no image.
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from cellmri.base.errors import first_few, warn

_SIDE, _BITS = 64, 1024
_LOWEST = np.argsort(np.hypot(*np.indices((_SIDE, _SIDE))), axis=None, kind="stable")[1 : _BITS + 1]

Hashes = NDArray[np.uint8]  # (image, 128)
Pairs = NDArray[np.intp]  # (pair, 2)

# %%
from io import BytesIO

from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure

if folder := find_dataset("knee-xray"):
    knees = [np.array(Image.open(file).convert("L")) for file in sorted(folder.glob("images/*.png"))[:200]]
else:
    textures = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(200, 160, 160)), (0, 2, 2))
    knees = list(np.clip(128 + 300 * textures, 0, 255).astype(np.uint8))


def exported_again(image):
    """Brighter, smaller, and through JPEG."""
    brighter = Image.fromarray((255 * (image / 255) ** 0.6).astype(np.uint8))
    brighter.resize((100, 100)).save(file := BytesIO(), "JPEG", quality=60)
    return np.array(Image.open(file))


# %% [markdown]
# ## The hash
#
# All knees share their coarse shape, so the usual hash of an 8 × 8 thumbnail cannot tell them apart. What belongs to one knee is its *detail*. We shrink
# the image to 64 × 64, subtract a blurred copy, and divide by the local contrast, which undoes any window or gamma. The bits are the signs of the
# lowest 1,024 cosine coefficients of what is left.


# %%
#| exporti
@lru_cache
def _blur(sigma: float) -> NDArray[np.float32]:
    """A Gaussian along one axis, as a matrix: on so small a picture, two products are quicker than a filter."""
    return np.asarray(scipy.ndimage.gaussian_filter(np.eye(_SIDE, dtype=np.float32), (sigma, 0)))


def _detail(image: ArrayLike) -> NDArray[np.float32]:
    planes = np.asarray(image, np.float32)
    plane = planes.reshape(-1, *planes.shape[-2:]).mean(axis=0)
    plane[~np.isfinite(plane)] = 0
    small = np.array(Image.fromarray(plane - plane.min()).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    if not (detail := small - _blur(2) @ small @ _blur(2).T).any():
        return np.zeros_like(small)
    return np.asarray(detail / (np.sqrt(_blur(3) @ detail**2 @ _blur(3).T) + detail.std() / 2))


def signature(images: Iterable[ArrayLike]) -> str:
    """The hashes of a case's images, as text. An array with more axes stands for its mean plane; a blank one has no hash."""
    signs = (scipy.fft.dctn(detail).flat[_LOWEST] > 0 for detail in map(_detail, images) if detail.any())
    return b64encode(b"".join(np.packbits(bits).tobytes() for bits in signs)).decode()


def middle(length: int) -> list[int]:
    """The central slice of a stack, or the central two, so that the order of the slices does not matter."""
    return sorted({(length - 1) // 2, length // 2})


# %% [markdown]
# The similarity of two hashes is $|1 - 2d/1024|$, where $d$ bits differ. It is near 0 for unrelated images, and 1 for the same image or its negative.


# %%
#| exporti
def hashes_in(text: str) -> Hashes:
    return np.frombuffer(b64decode(text), np.uint8).reshape(-1, _BITS // 8)


def similarity(a: Hashes, b: Hashes) -> NDArray[np.float64]:
    """Row by row, with broadcasting."""
    return np.asarray(np.abs(1 - 2 * np.bitwise_count(a.view(np.uint64) ^ b.view(np.uint64)).sum(axis=-1) / _BITS))


# %%
shown = {
    "A knee": knees[0],
    "Exported again": exported_again(knees[0]),
    "The other knee": knees[1],
    "The other knee, mirrored": knees[1][:, ::-1],
}
alike = similarity(hashes_in(signature(shown.values())), hashes_in(signature(knees[:1])))
assert alike[1] > 0.7 and alike[2:].max() < 0.5

with figure(2, 4, (9, 4.8)) as (drawn, panels):
    for (above, below), (title, image), value in zip(panels.T, shown.items(), alike, strict=True):
        above.imshow(image, cmap="gray", vmin=0, vmax=255)
        below.imshow(_detail(image), cmap="gray", vmin=-2, vmax=2)
        above.set(title=title)
        below.set(title=f"its detail: similarity {value:.2f}")
    for panel in panels.flat:
        panel.axis("off")
drawn

# %% [markdown]
# ## How similar is a copy?
#
# Two radiographs of strangers seldom pass 0.3, but renderings of one phantom do. So the bar depends on the collection. Let $c$ be an image's similarity to
# its look-alikes, the 97th percentile over a sample of the others. A copy must cover half the way from $c$ to 1. We hold $c$ between 0.2 and 0.6, so that
# an image is still recognised when most of the collection is copies of it.


# %%
#| exporti
def _bars(hashes: Hashes) -> NDArray[np.float64]:
    sample = hashes[:: len(hashes) // 256 + 1]
    place = max(2, len(sample) // 32)  # The first is the image itself, and the second may be its copy.
    if place >= len(sample):
        return np.full(len(hashes), 0.6)
    crowd = np.array([np.sort(similarity(one, sample))[-1 - place] for one in hashes])
    return np.asarray((1 + crowd.clip(0.2, 0.6)) / 2)


# %% [markdown]
# ## Without comparing all pairs
#
# Copies agree on at least 85% of their bits, as a rule, and strangers on little more than half. So we sort the hashes by $b$ bits drawn at random, and
# compare only those that agree on all $b$: locality-sensitive hashing. With $b = \log_2 n + 3$, chance meetings stay fewer than $n$ a round. A copy is met with
# probability $0.85^b$, so after $14 / 0.85^b$ rounds fewer than one in a million has been missed. Each bit is taken relative to the first, which a
# negative leaves unchanged.


# %%
#| exporti
def _candidates(hashes: Hashes) -> Iterator[Pairs]:
    bits, rng = np.unpackbits(hashes.T, axis=0), np.random.default_rng(0)
    width = len(hashes).bit_length() + 3
    for _ in range(int(14 / 0.85**width)):
        first, *others = rng.choice(_BITS, width + 1, replace=False)
        keys = (1 << np.arange(width)) @ (bits[others] ^ bits[first])
        order = np.argsort(keys)
        keys, meeting, step = keys[order], np.arange(len(keys)), 0
        while len(meeting := meeting[meeting + (step := step + 1) < len(keys)]):
            meeting = meeting[keys[meeting] == keys[meeting + step]]
            yield np.c_[order[meeting], order[meeting + step]]


def _same_images(hashes: Hashes) -> NDArray[np.int32]:
    """A label for each hash, which its copies share."""
    distinct, back = np.unique(hashes, axis=0, return_inverse=True)
    bars, found = _bars(distinct), [np.empty((0, 2), np.intp)]
    for pairs in _candidates(distinct):
        found.append(pairs[similarity(*distinct[pairs.T]) >= bars[pairs].max(axis=1)])
    return _components(np.concatenate(found), len(distinct))[back.ravel()]


def _components(pairs: Pairs, count: int) -> NDArray[np.int32]:
    edges = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return np.asarray(scipy.sparse.csgraph.connected_components(edges, directed=False)[1])


# %% [markdown]
# ## From images to cases
#
# A study has several stacks, and a second export may hold only some of them. Two cases are copies if they share at least half of the images of the smaller.
# One test pattern that the scanner adds to everyone's five series therefore joins nobody.


# %%
#| exporti
@lru_cache(32)
def _same_cases(signatures: tuple[str, ...]) -> NDArray[np.int32]:
    hashes = [hashes_in(text) for text in signatures]
    owner = np.repeat(np.arange(len(hashes)), list(map(len, hashes)))
    if not len(owner):
        return np.arange(len(hashes), dtype=np.int32)
    holds = scipy.sparse.coo_array((np.ones(len(owner)), (owner, _same_images(np.concatenate(hashes))))).tocsr().sign()
    shared, sizes = (holds @ holds.T).tocoo(), holds.sum(axis=1)
    enough = 2 * shared.data >= np.minimum(sizes[shared.row], sizes[shared.col])
    return _components(np.c_[shared.row, shared.col][enough], len(hashes))


def copy_groups(signatures: Iterable[str]) -> list[str]:
    """For each case a label that it shares with its copies, or an empty one if it has none."""
    cases = pd.Series(list(signatures), dtype=str)
    distinct = tuple(sorted(set(cases)))
    labels = cases.map(dict(zip(distinct, _same_cases(distinct), strict=True)))
    return list(labels.astype(str).where(labels.duplicated(keep=False) & (cases != ""), ""))


def copied_from(signatures: Sequence[str], others: Sequence[str]) -> list[bool]:
    """Whether each case has a copy among the others."""
    labels = copy_groups([*signatures, *others])
    theirs = set(labels[len(signatures) :]) - {""}
    return [label in theirs for label in labels[: len(signatures)]]


def list_copies(signatures: "pd.Series[str]") -> pd.DataFrame:
    """A row for each case that has a copy, with the first id of its set as `copy_of`. `signatures` is indexed by id."""
    ids = signatures.index.to_series().sort_index().rename(signatures.index.name or "case")
    labels = pd.Series(copy_groups(signatures), signatures.index)[ids.index]
    return ids.to_frame().assign(copy_of=ids.groupby(labels).transform("first"))[labels != ""].reset_index(drop=True)


def warn_of_copies(signatures: "pd.Series[str]", source: object) -> None:
    if len(copies := list_copies(signatures)):
        sets = copies.groupby("copy_of")[copies.columns[0]].agg(" = ".join)
        warn(f"{source} holds the same images under several names: {first_few(sets)}. Each set counts as one case.")


# %% [markdown]
# Among 200 knees, of 100 patients, we hide three copies.

# %%
images = {f"knee {number:03}": image for number, image in enumerate(knees)}
images |= {"new 1": exported_again(knees[7]), "new 2": 4095 - 16.0 * knees[8], "new 3": knees[8][::2, ::2]}
copies = list_copies(pd.Series({name: signature([image]) for name, image in images.items()}))
assert copies["copy_of"].tolist() == ["knee 007", "knee 008", "knee 007", "knee 008", "knee 008"]
copies
