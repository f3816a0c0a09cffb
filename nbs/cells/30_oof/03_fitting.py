# %% [markdown]
# # Fitting one tracker
#
# The fit is handed the training videos and nothing else. Held-out truth is not opened until all folds are done. Networks come first, if the
# recipe has any, because the event costs are fitted to what those networks find.

# %%
#| default_exp cells.oof.fitting

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from cellmri.base.errors import InputError
from cellmri.base.files import atomic, write_record
from cellmri.base.workers import map_tasks
from cellmri.cells.blobs import detect_blobs
from cellmri.cells.dataset import Video, cases_of, rejoined
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.learned_costs import (
    TrainingExample,
    event_losses,
    fit_costs,
    match_detections,
    training_example,
)
from cellmri.cells.linking.linker import event_costs
from cellmri.cells.nets.outputs import PRIOR, NetworkOutput, network_features
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.oof.folder import RunData
from cellmri.cells.oof.networks import choose_epoch, forget_training, train_checkpoint
from cellmri.cells.recipes import Tracker
from cellmri.evidence.provenance import Exposure, Provenance, Use, to_json
from cellmri.evidence.seeds import seed_of

# %% [markdown]
# ## Detections that folds share
#
# Blobs depend on no label, so sharing them between folds leaks nothing. Folds may run at the same time: the first to need a movie takes a lock
# and detects, and the others wait and read its file.


# %%
#| exporti
def shared_detections(cells: RunData, video: Video) -> Detections:
    """The video's own detections or, if it is a movie, its blobs."""
    if isinstance(source := video.source(), Detections):
        return source
    path = cells.run.path / "detections" / f"{video.source_name}.parquet"
    with FileLock(path.with_name(f".{video.source_name}.lock")):
        if not path.exists():
            with atomic(path) as draft:
                detect_blobs(source, cells.recipe.blobs).to_frame().to_parquet(draft)
    table = pd.read_parquet(path)
    features = {name: table[name].to_numpy() for name in table.columns.drop([*"tzyx", "score"])}
    found = Detections.from_arrays(table["t"], table[list("zyx")], table["score"])
    return replace(found, voxel_um=source.voxel_um, features=features)


# %% [markdown]
# ## What a video teaches
#
# With networks, a tracker has two sets of costs. One uses their logits and serves for movies. The other does without, so that the same model can link
# a table of detections. Truth that hardly touches any detection is in other units or frames, and would teach nonsense.


# %%
#| exporti
def _check_overlap(video: Video, truth: Lineage, detections: Detections, reach_um: float) -> None:
    matched = np.count_nonzero(match_detections(detections, truth, reach_um) >= 0)
    if matched < 0.1 * len(truth) and len(truth) >= 100:
        raise InputError(
            f"{video.truth_path}: only {matched:,} of its {len(truth):,} cells lie within {reach_um:g} µm of a detection in "
            f"{video.source_path.name}. Check that both are in the same units (--voxel), axes and frame numbers."
        )


def _examples(cells: RunData, tracker: Tracker, video: Video) -> list[TrainingExample]:
    """An example for the bare costs and then, with networks, one for the costs that use them. Or nothing."""
    truth, recipe = video.truth(), cells.recipe
    if not len(truth.edges):
        return []
    found = (
        tracker.evidence(video.frames_of(), around=truth) if tracker.checkpoints else shared_detections(cells, video)
    )
    found = found.above(recipe.infer.threshold) if isinstance(found, NetworkOutput) else found
    if not len(detections := found.detections if isinstance(found, NetworkOutput) else found):
        return []
    _check_overlap(video, truth, detections, recipe.score.reach_um)
    events = event_costs(detections, recipe.link)
    losses = event_losses(events, truth, recipe.score.reach_um, cells.dense)
    examples = [training_example(events, losses, recipe.link)]
    if isinstance(found, NetworkOutput):
        examples.append(training_example(events, losses, recipe.link, network_features(found, events), PRIOR))
    return examples


# %% [markdown]
# ## The fit
#
# A tracker records the videos that shaped it, and how. That record is what later grades its score, so it is made from the very list of videos that
# the fit is given. The `anchor` linker takes the networks' probabilities as they are, and has no costs to fit.


# %%
#| exporti
def _provenance(cells: RunData, fold: int | None, videos: Sequence[Video]) -> Provenance:
    train, dataset = cells.recipe.train, Path(cells.run.data).name
    uses: list[Use] = ["training"] if train.epochs or cells.recipe.fit.rounds else []
    uses += ["epoch choice"] if train.epochs and train.choose_from else []
    exposures = tuple(Exposure.to(cases_of(videos), how, dataset, "lineage") for how in uses)
    return Provenance(f"{cells.run.path.name}/{cells.run.step(fold).name}", exposures)


def fit_tracker(cells: RunData, fold: int | None) -> None:
    """Fit and store the tracker of a fold, or with None the final one."""
    recipe, folder, videos = cells.recipe, cells.run.step(fold).folder, cells.training(fold)
    tracker = Tracker(recipe, provenance=_provenance(cells, fold, videos))
    record: dict[str, Any] = {"provenance": to_json(tracker.provenance)}
    if recipe.train.epochs:
        recipe = replace(recipe, seed=seed_of(recipe.seed, fold))
        epoch = choose_epoch(videos, recipe, folder, cells.unit, cells.dense, tracker.provenance)
        checkpoint = train_checkpoint(videos, recipe, folder, epoch, tracker.provenance)
        forget_training(folder)
        tracker = replace(tracker, checkpoints=(checkpoint,))
        record |= {"epoch": epoch, "weights_sha256": read_manifest(checkpoint)["sha256"]}
    uses_costs = recipe.fit.rounds and not (tracker.checkpoints and recipe.linker == "anchor")
    examples = map_tasks(
        partial(_examples, cells, tracker), rejoined(videos) if uses_costs else [], "Reading annotations"
    )
    record["weights"] = fit_costs([both[0] for both in examples if both], recipe.link, recipe.fit)
    if tracker.checkpoints:
        record["network_weights"] = fit_costs([both[1] for both in examples if both], recipe.link, recipe.fit, PRIOR)
    write_record(folder / "tracker.json", "tracker", record)


# %% [markdown]
# Here is what such a fit learns on the [real worm](../25_examples.ipynb), from a segmentation's centroids and half of the true families.

# %%
from cellmri.cells.examples import example
from cellmri.cells.plots import plot_weights

worm, recipe = example(), Tracker().recipe
events = event_costs(worm.centroids, recipe.link)
losses = event_losses(events, worm.truth.keep_nodes(worm.truth.components % 2 == 0), worm.reach_um, dense=False)
weights = fit_costs([training_example(events, losses, recipe.link)], recipe.link, recipe.fit)
assert (losses < 0).any() and weights["link: cost"] == 0
plot_weights({name: weights[name] for name in sorted(weights, key=lambda name: -abs(weights[name]))[:12]})
