# %% [markdown]
# # Recipes and trackers
#
# A *recipe* is every setting of the pipeline, and a *tracker* is a recipe with whatever was fitted under it. A fold, a final prediction
# and a call in your own notebook all go through the one `Tracker` below, so the thing that was scored is the thing that you run.
#
# | `linker` | How links are chosen |
# |---|---|
# | `events` | Links, gaps, divisions and false detections in one programme. The default. |
# | `anchor` | An ILP over link probabilities, followed by a chain of repairs. |

# %%
#| default_exp cells.recipes

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit

from cellmri.base.settings import load_settings
from cellmri.cells.blobs import BlobSettings, detect_blobs
from cellmri.cells.dataset import PartSettings
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.anchor_ilp import IlpSettings, select_links
from cellmri.cells.linking.confidence import chances_of, marked
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import FitSettings, corrected
from cellmri.cells.linking.linker import LinkSettings, as_lineage, choose, event_costs, link_candidates
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import Rules
from cellmri.cells.movies import Movie, in_world
from cellmri.cells.nets.outputs import PRIOR, NetworkOutput, network_features
from cellmri.cells.nets.settings import (
    FIRST_INFER,
    FIRST_NETWORK,
    FIRST_TRAIN,
    InferSettings,
    NetworkSettings,
    TrainSettings,
)
from cellmri.cells.policies import Policy, apply_policies
from cellmri.cells.repair.edits import Center
from cellmri.cells.repair.pipeline import RepairSettings, repair_stages
from cellmri.cells.repair.steps import refine_positions
from cellmri.cells.trials import PolicySettings
from cellmri.evidence.provenance import Provenance

if TYPE_CHECKING:
    from cellmri.cells.nets.training import Networks

DEFAULT_RECIPE = "events"
Evidence = Detections | NetworkOutput


# %%
#| export
@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """How a run is scored, and so how its detections are matched to truth."""

    reach_um: Annotated[float, Field(gt=0)] = REACH_UM
    rules: Rules = "local"


@dataclass(frozen=True, kw_only=True)
class CellRecipe:
    """Every setting of cell tracking. In a settings file, `link.max_gap` is the field `max_gap` of `link`."""

    linker: Literal["events", "anchor"] = "events"
    fold_seed: Annotated[int, Field(ge=0)] = 0
    seed: Annotated[int, Field(ge=0)] = 0  # Of the networks.
    refine: bool = True  # The networks' coordinates, along the tracks.
    parts: PartSettings = PartSettings()
    network: NetworkSettings = NetworkSettings()
    train: TrainSettings = TrainSettings()
    infer: InferSettings = InferSettings()
    blobs: BlobSettings = BlobSettings()
    link: LinkSettings = LinkSettings()
    fit: FitSettings = FitSettings()
    ilp: IlpSettings = IlpSettings()
    repair: RepairSettings = RepairSettings()
    policy: PolicySettings = PolicySettings()
    score: ScoreSettings = ScoreSettings()


# What a stored run means by a setting that its file lacks.
UNSTATED = CellRecipe(
    blobs=BlobSettings(screen=False, polarity="bright"),
    link=LinkSettings(appearance=False, refractory=False),
    network=FIRST_NETWORK,
    train=FIRST_TRAIN,
    infer=FIRST_INFER,
)


def cell_recipe(
    name: str = DEFAULT_RECIPE, settings: str | Path | None = None, overrides: Sequence[str] = ()
) -> CellRecipe:
    """A named recipe: the built-in ones, then the file `settings`, then overrides such as `events.link.max_gap=1`."""
    return load_settings(CellRecipe(), "cells", name, settings, overrides)


# %% [markdown]
# ## Tracking
#
# A tracker keeps its working for those who want to know why: the lineage after each stage, and every link that was on offer.
# With networks, the first stage is their raw opinion: every link that they think more likely than not.


# %%
#| exporti
@dataclass(frozen=True)
class Tracking:
    """The lineage after each named stage, the `candidates` with their probabilities, and the costed `events`, if any."""

    stages: tuple[tuple[str, Lineage], ...]
    candidates: Lineage
    events: Events | None
    center: Center | None = None

    @property
    def lineage(self) -> Lineage:
        return self.stages[-1][1]

    def with_confidence(self) -> Lineage:
        """The last stage, with a `status` and a `confidence` on each node and edge."""
        if self.events is not None:
            return marked(self.lineage, *chances_of(self.events))
        links = pd.Series(self.candidates.edge_data["probability"], list(self.candidates.edges.T))
        return marked(self.lineage, links, self.candidates.node_data.get("score", np.zeros(0)))

    def edited(self, policies: Sequence[Policy]) -> "Tracking":
        """With one more stage for each enabled policy."""
        stages = list(self.stages)
        for policy in (policy for policy in policies if policy.enabled):
            lineage = apply_policies(stages[-1][1], [policy], candidates=self.candidates, center=self.center)
            stages.append((policy.kind, lineage))
        return replace(self, stages=tuple(stages))


def graph_stages(
    candidates: Lineage, events: Events | None, output: NetworkOutput | None, recipe: CellRecipe
) -> Tracking:
    """The stages of a recipe after detection: its linker, and its repairs."""
    stages, link, center = [], recipe.link, None
    if output is not None:
        raw = output.candidates()
        stages.append(("networks", raw.keep_edges(raw.edge_data["probability"] > 0.5)))
        center = None if output.centres is None else output.center_support
    if recipe.linker == "events":
        stages.append(("events", candidates if events is None else as_lineage(choose(events, link))))
    else:
        stages.append(("ilp", select_links(candidates, recipe.ilp, solver=link.solver, time_limit_s=link.time_limit_s)))
    if output is not None and recipe.refine:
        stages.append(("refine", refine_positions(stages[-1][1])))
    stages += repair_stages(stages[-1][1], recipe.repair, candidates=candidates, center=center)
    return Tracking(tuple(stages), candidates, events, center)


def decide(events: Events, recipe: CellRecipe, output: NetworkOutput | None = None) -> Tracking:
    """The graph stages of a recipe, from events with their costs."""
    return graph_stages(link_candidates(events), events, output, recipe)


# %% [markdown]
# A tracker works in two halves. The first gathers *evidence* from the pixels, and is slow: blobs if there are no networks, and otherwise their
# output. The second turns evidence into a lineage and never opens the movie, which is why a run can be replayed with other settings in seconds.
# torch is imported only when networks are loaded.


# %%
#| export
@dataclass(frozen=True)
class Tracker:
    """A recipe with what was fitted under it. `Tracker()` is the untrained tracker, which needs no labels and no tuning.

    With the `checkpoints` of networks, the costs of a movie's events are corrected by `network_weights`. Bare detections use `weights`.
    """

    recipe: CellRecipe = CellRecipe()
    weights: Mapping[str, float] = field(default_factory=dict, repr=False)
    provenance: Provenance = field(default=Provenance("untrained tracker"), repr=False)
    policies: tuple[Policy, ...] = field(default=(), repr=False)
    checkpoints: tuple[Path, ...] = ()
    network_weights: Mapping[str, float] = field(default_factory=dict, repr=False)

    @cached_property
    def _networks(self) -> "list[Networks]":
        from cellmri.cells.nets.training import load_networks

        return [load_networks(checkpoint) for checkpoint in self.checkpoints]

    def evidence(
        self,
        movie: Movie,
        scratch: Path | None = None,
        around: Lineage | None = None,
        say: Callable[[str], object] = len,
    ) -> Evidence:
        """What the pixels say. Finished frames wait in `scratch`. Networks look only `around` a lineage, if one is given."""
        if not self.checkpoints:
            return detect_blobs(movie, self.recipe.blobs, scratch=scratch, say=say)
        from cellmri.cells.nets.training import capture_around

        return capture_around(self._networks, movie, self.recipe.infer, scratch, around)

    def solve(self, evidence: Evidence) -> Tracking:
        """Every graph stage of the recipe, and then the policies."""
        return self._linked(evidence).edited(self.policies)

    def detect(self, movie: Movie) -> Detections:
        if isinstance(evidence := self.evidence(movie), Detections):
            return evidence
        found = evidence.above(self.recipe.infer.threshold).detections
        return replace(found, scores=expit(found.scores))

    def link(self, detections: Detections) -> Lineage:
        """The lineage of some detections. A node's id is its row among them; interpolated nodes have higher ids."""
        return self.solve(detections).with_confidence()

    def track(self, movie: Movie) -> Lineage:
        """The lineage of a movie, in its world coordinates, with a `status` and a `confidence` on each node and edge."""
        return in_world(self.solve(self.evidence(movie)).with_confidence(), movie)

    def _linked(self, source: Evidence) -> Tracking:
        recipe = self.recipe
        if isinstance(source, NetworkOutput):
            output = source.above(recipe.infer.threshold)
            if recipe.linker == "anchor" or not len(output.detections):
                return graph_stages(output.candidates(), None, output, recipe)
            events = event_costs(output.detections, recipe.link)
            events = corrected(events, self.network_weights or PRIOR, network_features(output, events))
            return decide(events, recipe, output)
        if not len(source):
            nothing = replace(
                Lineage.from_ids([], [], [], []), voxel_um=source.voxel_um, edge_data={"probability": np.zeros(0)}
            )
            return graph_stages(nothing, None, None, recipe)
        return decide(corrected(event_costs(source, recipe.link), self.weights), recipe)


# %% [markdown]
# From pixels to tracks, on the first frames of the **real** fly.

# %%
from cellmri.cells.examples import example_fly
from cellmri.cells.plots import plot_tracks

fly = example_fly()
movie, tracker = replace(fly, shape=(6, *fly.shape[1:])), Tracker()
evidence = tracker.evidence(movie)
tracking = tracker.solve(evidence)
assert len(tracking.lineage.edges) > 0.5 * len(evidence)
plot_tracks(tracking.lineage, movie, t=5, title=f"{evidence}")
