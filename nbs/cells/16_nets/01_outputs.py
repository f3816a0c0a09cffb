# %% [markdown]
# # What the networks say about a movie
#
# Running the networks takes minutes or hours, and everything after them takes seconds. So what they said about a movie is kept, raw, and the graph
# stages can be replayed on it as often as we like. None of this needs torch.

# %%
#| default_exp cells.nets.outputs

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy.special import expit, logit

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import atomic, fingerprint, read_record, sha256, write_record
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Floats, Ints, Lineage
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.neighbours import FrameIndex

# %% [markdown]
# ## What is kept
#
# Each detection $j$ chooses its parent among a few candidates $i$ in the frame before, or chooses to have none:
#
# $$p_{ij} = \frac{e^{s_{ij}}}{e^{s_{\varnothing j}} + \sum_k e^{s_{kj}}}$$
#
# We keep the logits $s$, not the probabilities. If a replay raises the detection threshold and a candidate goes, the others then share its chance.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class NetworkOutput:
    """What the networks said about one movie. The scores of `detections` and of the Center model's `centres` are logits.

    `links` (parent, child) and `divisions` (mother, daughter, daughter) hold rows of `detections`.
    """

    detections: Detections
    orphan_logits: Floats
    links: Ints
    link_logits: Floats
    divisions: Ints
    division_logits: Floats
    centres: Detections | None
    step_um: float

    def __repr__(self) -> str:
        return f"NetworkOutput({len(self.detections):,} detections, {len(self.links):,} links, {len(self.divisions):,} divisions)"

    def above(self, threshold: float) -> "NetworkOutput":
        """Only the detections with at least this probability, and the events among them."""
        keep = self.detections.scores >= logit(threshold)
        rows, links, divisions = np.cumsum(keep) - 1, keep[self.links].all(axis=1), keep[self.divisions].all(axis=1)
        rest = replace(self, detections=self.detections[keep], orphan_logits=self.orphan_logits[keep])
        rest = replace(rest, links=rows[self.links[links]], link_logits=self.link_logits[links])
        return replace(rest, divisions=rows[self.divisions[divisions]], division_logits=self.division_logits[divisions])

    @cached_property
    def log_chances(self) -> tuple[Floats, Floats]:
        """The log probability of each link, and of each detection having no parent."""
        totals = self.orphan_logits.copy()
        np.logaddexp.at(totals, self.links[:, 1], self.link_logits)
        return self.link_logits - totals[self.links[:, 1]], self.orphan_logits - totals

    def candidates(self) -> Lineage:
        """Every detection with its `score`, and every link with its `probability`."""
        found = self.detections
        graph = Lineage(np.arange(len(found)), found.frames, found.positions, self.links, found.voxel_um)
        chances = {"probability": np.exp(self.log_chances[0])}
        return replace(graph, node_data={"score": expit(found.scores)}, edge_data=chances)

    def center_support(self, frames: Ints, positions: Floats) -> Floats:
        """The height of the Center model's best peak within half a cell of each place, or 0."""
        if self.centres is None or not len(self.centres):
            return np.zeros(len(frames))
        rows, distances = FrameIndex(self.centres.frames, self.centres.positions).nearest(frames, positions, 3)
        return np.asarray(np.where(distances <= 2 * self.step_um, expit(self.centres.scores[rows]), 0).max(axis=1))


# %% [markdown]
# The last detection could have come from either of the others, until a higher threshold removes the doubtful one.

# %%
found = Detections.from_arrays([0, 0, 1], [(0, 0), (0, 6), (0, 3)], logit([0.99, 0.6, 0.99]))
links, no_divisions = np.array([[0, 2], [1, 2]]), np.zeros((0, 3), dtype=int)
output = NetworkOutput(found, np.zeros(3), links, np.log([4.5, 4.5]), no_divisions, np.zeros(0), found, 1.0)
assert np.allclose(output.candidates().edge_data["probability"], [0.45, 0.45])
assert np.allclose(output.above(0.9).candidates().edge_data["probability"], [4.5 / 5.5])
assert np.allclose(output.center_support(np.array([0, 1]), np.array([[0, 0, 5.0], [0, 0, 6.0]])), [0.6, 0])

# %% [markdown]
# ## Whose output is this?
#
# Once there are several folds, seeds and epochs, a folder's name proves nothing. A manifest records what made the outputs and the hash of each
# file. Loading checks those hashes, and everything that the reader expects: the fold, the split, the weights, the epoch, the method, the inference
# settings and the list of videos.

# %%
#| exporti
_ARRAYS = ("orphan_logits", "links", "link_logits", "divisions", "division_logits")
_COLUMNS = ("frames", "positions", "scores")


def _arrays(output: NetworkOutput) -> dict[str, NDArray[Any]]:
    arrays = {name: getattr(output, name) for name in _ARRAYS}
    for part in ("detections", "centres"):
        if (found := getattr(output, part)) is not None:
            arrays |= {f"{part}.{column}": getattr(found, column) for column in _COLUMNS}
    arrays |= {f"features.{name}": values for name, values in output.detections.features.items()}
    return {name: np.ascontiguousarray(values) for name, values in arrays.items()}


def _read_output(path: Path, entry: Mapping[str, Any]) -> NetworkOutput:
    if not path.is_file() or sha256(path) != entry["sha256"]:
        raise InputError(f"{path} is missing, or has changed since it was stored. Restore it, or run the fold again.")
    arrays, voxel = load_file(path), entry["voxel_um"] and tuple(entry["voxel_um"])

    def points(part: str) -> Detections:
        frames, positions, scores = (arrays[f"{part}.{column}"] for column in _COLUMNS)
        return Detections(frames, positions, scores, voxel)

    centres = points("centres") if "centres.frames" in arrays else None
    stored = {name: arrays[name] for name in _ARRAYS}
    features = {name.partition(".")[2]: values for name, values in arrays.items() if name.startswith("features.")}
    return NetworkOutput(
        replace(points("detections"), features=features), **stored, centres=centres, step_um=entry["step_um"]
    )


def write_outputs(outputs: Mapping[str, NetworkOutput], folder: Path, made_by: Mapping[str, Any]) -> None:
    """Write the outputs of some videos, with a manifest that records `made_by`."""
    with atomic(folder) as draft:
        draft.mkdir()
        files = {}
        for video, output in outputs.items():
            save_file(_arrays(output), path := draft / f"{video}.safetensors")
            files[video] = {"sha256": sha256(path), "voxel_um": output.detections.voxel_um, "step_um": output.step_um}
        write_record(draft / "manifest.json", "captures", {**made_by, "videos": sorted(outputs), "files": files})


def read_outputs(folder: Path, expected: Mapping[str, Any]) -> dict[str, NetworkOutput]:
    """The outputs in a folder, if they are intact and their manifest holds the `expected` values."""
    manifest = read_record(folder / "manifest.json", "captures")
    if wrong := [key for key, value in expected.items() if fingerprint(manifest.get(key)) != fingerprint(value)]:
        raise InputError(
            f"{folder} was made with another {first_few(wrong)} than this run's. Restore it, or run the fold again."
        )
    return {video: _read_output(folder / f"{video}.safetensors", entry) for video, entry in manifest["files"].items()}


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
folder = Path(scratch.name) / "captures"
write_outputs({"a_1": output}, folder, {"fold": 0, "epoch": 100})
assert np.array_equal(read_outputs(folder, {"fold": 0, "videos": ["a_1"]})["a_1"].link_logits, output.link_logits)

# %% [markdown]
# ## From logits to costs
#
# A network's logit is not yet a cost. The division scorer was trained on balanced batches, the link scorer with a focal loss, and both repeat some of what the
# geometric costs already know. So the logits do not replace those costs. They join the features of the linear correction, whose fit to the annotations
# decides what a unit of each is worth in the programme. That fit is the calibration.
#
# The scorer knows its few annotated divisions by heart, and the fit sees no others. Those that it has never met score lower, so wherever there is a scorer,
# every division starts with a discount.

# %%
#| exporti


SUREST = 6.0  # No logit counts for more than this, in either direction.
PRIOR = {"link: scorer": -0.2, "division: link scorer": -0.2, "division: scorer": -0.6, "division: scored": -3.0}

# %% [markdown]
# A link's feature is the log odds of this parent against none, because having no parent is what the link saves its target from. A link
# across a gap agrees that there is none in the frame before, and gets 0. An event that was too far-fetched to be scored gets the lowest
# logit. A division with a missed cell has no image patches of its own, but its mother's best logit still says whether she looked like
# dividing.


# %%
#| exporti
def _looked_up(rows: Ints, known_rows: Ints, logits: Floats) -> Floats:
    places = pd.MultiIndex.from_arrays(list(known_rows.T)).get_indexer(pd.MultiIndex.from_arrays(list(rows.T)))
    return np.asarray(np.append(logits, -SUREST)[places].clip(-SUREST, SUREST))


def _division_logits(output: NetworkOutput, rows: Ints) -> Floats:
    if not len(output.divisions):
        return np.zeros(len(rows))
    best = np.full(len(output.detections), -SUREST)
    np.maximum.at(best, output.divisions[:, 0], output.division_logits)
    own = _looked_up(np.column_stack([rows[:, 0], np.sort(rows[:, 1:])]), output.divisions, output.division_logits)
    direct = (np.diff(output.detections.frames[rows]) == [1, 0]).all(axis=1)
    return np.where(direct, own, best[rows[:, 0]].clip(max=0))


def network_features(output: NetworkOutput, events: Events) -> dict[str, Floats]:
    """A value for each of the events of the output's detections."""
    frames, rows = output.detections.frames, events.rows
    odds, parenthood = output.link_logits - output.orphan_logits[output.links[:, 1]], np.zeros(len(rows))
    for child in (1, 2):
        direct = (rows[:, child] >= 0) & (frames[rows[:, child]] == frames[rows[:, 0]] + 1)
        parenthood[direct] += _looked_up(rows[direct][:, [0, child]], output.links, odds)
    from_image = np.zeros(len(rows))
    from_image[events.is_division] = _division_logits(output, rows[events.is_division])
    return {
        "link: scorer": parenthood * events.is_link,
        "division: link scorer": parenthood * events.is_division,
        "division: scorer": from_image,
        "division: scored": events.is_division * float(len(output.divisions) > 0),
        "false: detector": output.detections.scores[rows[:, 0]].clip(-SUREST, SUREST) * events.is_false,
    }


# %% [markdown]
# By geometry, the cell at 20 may well have divided. The division scorer has seen the image, and its word settles it either way.

# %%
from cellmri.cells.linking.learned_costs import corrected
from cellmri.cells.linking.linker import LinkSettings, choose, event_costs

found = Detections.from_arrays([0, 0, 1, 1, 1], [(0, 20), (0, 60), (0, 14), (0, 27), (0, 61)])
links, events = np.array([[0, 2], [0, 3], [1, 4]]), event_costs(found, LinkSettings())
output = NetworkOutput(found, np.zeros(5), links, np.zeros(3), np.array([[0, 2, 3]]), np.zeros(1), None, 1.0)
for verdict in (-6.0, 6.0):
    features = network_features(replace(output, division_logits=np.array([verdict])), events)
    chosen = choose(corrected(events, {"division: scorer": -2}, features), LinkSettings())
    assert chosen.is_division.sum() == (verdict > 0)
    print(f"Division logit {verdict:+.0f}: {chosen.is_division.sum()} division chosen")
