# %% [markdown]
# # Fitting and calibrating a policy
#
# Truth turns proposals into training examples: the exact change that each would make to the score is worked out once. One set of videos then fits the
# scorer, and another picks its thresholds. The policy has no way of forcing itself on. If no thresholds meet the requirements, it stays disabled.

# %%
#| default_exp cells.calibrating

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from cellmri.base.settings import Count, Share
from cellmri.cells.errors.counterfactuals import DELTAS, count_changes, score_changes
from cellmri.cells.errors.incremental_score import Recounter
from cellmri.cells.lineage import Floats, Ints, Lineage
from cellmri.cells.matching.dense import edge_keys
from cellmri.cells.metric import Row, Rules, Score, audit, count_row
from cellmri.cells.policies import Policy, propose, selected
from cellmri.cells.promotion import score_change
from cellmri.cells.repair.edits import Center, apply_edits, rows_in
from cellmri.evidence.provenance import Provenance


# %%
#| export
@dataclass(frozen=True, eq=False)
class HeldOutVideo:
    """A tracker's `lineage` for a video that it was not trained on. `groups` names its embryo and, last, the video itself."""

    groups: Mapping[str, str]
    lineage: Lineage
    truth: Lineage
    candidates: Lineage | None = None
    center: Center | None = field(default=None, repr=False)
    provenance: Provenance = field(default=Provenance("tracker", basis="unknown"), repr=False)

    @property
    def name(self) -> str:
        return list(self.groups.values())[-1]


@dataclass(frozen=True, kw_only=True)
class CalibrationSettings:
    """What the edits that truth can judge must achieve on the calibration videos, beyond a gain as a whole."""

    min_edits: Count = 5
    min_precision: Share = 0.5  # The share that help.
    max_harmful: Share = 0.35  # The share that hurt.
    min_better_share: Share = 0.6  # Of the videos whose score changes.


# %% [markdown]
# ## Scored proposals
#
# An edit is *judged* if it starts at a labelled cell or changes any count. The rest are neither right nor wrong, and teach nothing.


# %%
#| exporti
@dataclass(frozen=True)
class Scoring:
    """The rules that videos are scored by."""

    reach_um: float
    rules: Rules
    dense: bool

    def of(self, rows: Sequence[Row]) -> Score:
        return Score(pd.DataFrame(rows), self.rules, self.reach_um)


@dataclass(frozen=True, eq=False)
class ScoredProposals:
    """A video's proposals with their score deltas, its counts before any edit, and how many of its nodes are labelled."""

    video: HeldOutVideo
    proposals: pd.DataFrame
    deltas: pd.DataFrame
    counts: Row
    labelled: int

    def carry_out(self, rows: Ints, scoring: Scoring) -> tuple[Lineage, Row]:
        """The lineage with those proposals made, and its counts from scratch."""
        if not len(rows):
            return self.video.lineage, self.counts
        after = apply_edits(self.video.lineage, self.proposals.iloc[rows], candidates=self.video.candidates)
        found = audit(after, self.video.truth, scoring.reach_um, scoring.rules)
        return after, count_row(self.video.name, found, scoring.dense)


def score_proposals(policy: Policy, video: HeldOutVideo, scoring: Scoring) -> ScoredProposals:
    proposals = propose(policy.operator, video.lineage, video.candidates, video.center)
    recounter = Recounter(video.lineage, video.truth, scoring.reach_um, scoring.rules)
    base, changes = recounter.base, count_changes(recounter, proposals)
    has_child = np.append(base.truth.child_counts, 0) > 0
    cells = np.column_stack(
        [np.append(base.match, -1)[rows_in(base.pred.ids, proposals[end].to_numpy())] for end in ("source", "target")]
    )
    in_truth = np.isin(edge_keys(cells, len(base.truth)), edge_keys(base.truth.edges, len(base.truth)))
    deltas = proposals.assign(
        video=video.name,
        labelled=has_child[cells[:, 0]],
        judged=has_child[cells[:, 0]] | changes[:, :-1].any(axis=1),
        true_edge=in_truth & (cells >= 0).all(axis=1),
        **dict(zip(DELTAS, changes.T, strict=True)),
    )
    return ScoredProposals(
        video, proposals, deltas, count_row(video.name, base, scoring.dense), int(has_child[base.match].sum())
    )


# %% [markdown]
# ## Thresholds
#
# $$\phi^* = \arg\max_\phi \; S\big(\mathcal D_\text{calibration};\, R_\phi(\hat G)\big)$$
#
# Summed deltas put the thresholds in order, cheaply. Since edits do not add up, the leader's edits are then made and scored as a whole, and
# it is accepted only if that holds up.


# %%
#| exporti
def _shortfall(worth: Floats, settings: CalibrationSettings) -> str | None:
    """What is wrong with judged edits of this worth."""
    if len(worth) < max(1, settings.min_edits):
        return f"it makes {len(worth)} edits that truth can judge, of {max(1, settings.min_edits)} needed"
    if (precision := np.mean(worth > 0)) < settings.min_precision:
        return f"only {precision:.0%} of its edits help"
    if (harmful := np.mean(worth < 0)) > settings.max_harmful:
        return f"{harmful:.0%} of its edits hurt"
    return None


def _instability(before: Score, after: Score, settings: CalibrationSettings) -> str | None:
    change = score_change(before, after)
    gains = change.gain_by("video")
    if not change.gain > 0:
        return "its edits together gain nothing"
    better, worse = int((gains > 0).sum()), int((gains < 0).sum())
    return (
        f"it helps {better} videos and hurts {worse}" if better < settings.min_better_share * (better + worse) else None
    )


def fit_policy(
    blank: Policy,
    fit: Sequence[ScoredProposals],
    calibration: Sequence[ScoredProposals],
    settings: CalibrationSettings,
    scoring: Scoring,
) -> Policy:
    """The policy with a scorer from some examples and thresholds from others; disabled if none will do."""
    scorer = blank.operator.fit(pd.concat([example.deltas for example in fit], ignore_index=True))
    if scorer is None:
        return replace(blank, reason="Truth confirms none of the proposals, so there is nothing to learn from.")
    before = scoring.of([example.counts for example in calibration])
    sizes = [len(example.deltas) for example in calibration]
    deltas = pd.concat([example.deltas for example in calibration], ignore_index=True)
    worth = score_changes(before, np.repeat(np.arange(len(sizes)), sizes), deltas[DELTAS].to_numpy())
    scores, offers = [scorer(example.proposals) for example in calibration], []
    for thresholds in blank.operator.grid():
        policy = replace(blank, scorer=scorer, thresholds=thresholds)
        chosen = [
            selected(policy, example.proposals, own, len(example.video.lineage.edges))
            for example, own in zip(calibration, scores, strict=True)
        ]
        offers.append(
            (
                policy,
                chosen,
                np.concatenate([rows + start for rows, start in zip(chosen, np.cumsum([0, *sizes]), strict=False)]),
            )
        )

    problems = []
    for policy, chosen, rows in sorted(offers, key=lambda offer: -worth[offer[2]].sum()):
        problem = _shortfall(worth[rows][deltas["judged"].to_numpy()[rows]], settings)
        if problem is None:
            counts = [example.carry_out(own, scoring)[1] for example, own in zip(calibration, chosen, strict=True)]
            problem = _instability(before, scoring.of(counts), settings)
        if problem is None:
            return replace(policy, enabled=True, reason="Its thresholds met the requirements.")
        problems.append(problem)
    return replace(
        blank, scorer=scorer, reason=f"No thresholds will do: at best, {next(iter(problems), 'none is listed')}."
    )


# %% [markdown]
# ## A try-out
#
# Six stretches of the **real** worm, from a tracker that never follows a second daughter. A policy fitted on three and calibrated on the others is switched on.
# Asked for more edits than there are divisions, it is not.

# %%
from cellmri.cells.examples import undivided_videos
from cellmri.cells.policies import EditCaps
from cellmri.cells.proposals.operators import DivisionRecovery

blank, scoring = Policy("recovery", DivisionRecovery(), EditCaps()), Scoring(2.5, "local", dense=True)
scored = [score_proposals(blank, video, scoring) for video in undivided_videos()]
fit, calibration = scored[::2], scored[1::2]
assert fit_policy(blank, fit, calibration, CalibrationSettings(), scoring).enabled
refused = fit_policy(blank, fit, calibration, CalibrationSettings(min_edits=500), scoring)
assert not refused.enabled
refused.reason
