# %% [markdown]
# # Evaluating a policy by nested cross-validation
#
# Now the parts come together. In each round a policy is fitted on some groups, calibrated on others, and applied to the rest. That edits
# every video once, with a policy that never saw its group. The gates judge those edits. If they pass, one more policy, fitted and calibrated
# on all the data between them, is the one to deploy.
#
# Policies are tried in the order in which they would run. Each is judged on top of those promoted before it, so the last score is that of the whole chain.

# %%
#| default_exp cells.trials

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.plugins import is_own
from cellmri.base.workers import progress
from cellmri.cells.calibrating import (
    CalibrationSettings,
    HeldOutVideo,
    ScoredProposals,
    Scoring,
    fit_policy,
    score_proposals,
)
from cellmri.cells.errors.counterfactuals import DELTAS, interaction, score_changes
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import Row, Rules, Score
from cellmri.cells.policies import (
    EditCaps,
    Operator,
    Policy,
    apply_policies,
    chosen_edits,
    propose,
    read_policies,
    write_policies,
)
from cellmri.cells.promotion import GateSettings, edits_gate, firing_gate, judge_change, replay_gate
from cellmri.cells.proposals.operators import DivisionRecovery, EdgeReplacement, OwnProposer
from cellmri.evidence.cases.groups import Groups, groups_of
from cellmri.evidence.crossfit import CrossFit, cross_fit
from cellmri.evidence.folds import Round, role_unit, rotate_roles
from cellmri.evidence.gates import GateResult, Promotion, separation_gate
from cellmri.evidence.provenance import Exposure, Origin, Provenance

Retrack = Callable[[HeldOutVideo], HeldOutVideo]
FINER_UNITS = "Time blocks would do: run `cells oof` with --group-by block. Or add videos."


# %%
#| export
@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """The policies to try, in order, and everything that is fixed before they are fitted."""

    steps: tuple[str, ...] = ("replacement", "recovery")
    folds: Annotated[int, Field(ge=3)] = 6
    replacement: EdgeReplacement = EdgeReplacement()
    recovery: DivisionRecovery = DivisionRecovery()
    caps: EditCaps = EditCaps()
    calibration: CalibrationSettings = CalibrationSettings()
    gates: GateSettings = GateSettings()


@dataclass(frozen=True, repr=False)
class PolicyEvaluation:
    """How one policy did. `after`, `lineages` and `edits` are what it would do, whether or not it was promoted."""

    policy: Policy
    promotion: Promotion
    before: Score
    after: Score
    lineages: Mapping[str, Lineage]
    edits: pd.DataFrame
    interaction: pd.DataFrame
    firing: pd.DataFrame
    rounds: pd.DataFrame
    origin: Origin
    provenance: Provenance
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        scores = f"{'dense ' * self.before.is_dense}score {self.before.objective:.4f} -> {self.after.objective:.4f}"
        title = f"Policy {self.policy.kind}: {len(self.edits):,} edits, {scores}, {self.origin.grade.level} by {self.origin.unit}"
        return "\n".join([title, *self.notes, repr(self.promotion)])


# %% [markdown]
# ## What each round's policy has seen
#
# A policy is a second-stage model. It saw the labels of its fit and calibration groups, and the out-of-fold output of *their* trackers, which did
# train on the evaluated groups. That is what the grade `cross-fitted` means, and [`cross_fit`](../evidence/19_crossfit.ipynb) records it, given which
# tracker made which video.


# %%
#| exporti
def first_stage(videos: Sequence[HeldOutVideo], cases: pd.DataFrame) -> list[tuple[Provenance, Groups]]:
    return [(video.provenance, groups_of(cases.iloc[[row]])) for row, video in enumerate(videos)]


def video_cases(videos: Sequence[HeldOutVideo]) -> pd.DataFrame:
    cases = pd.DataFrame([video.groups for video in videos])
    if "embryo" not in cases or cases.isna().any(axis=None) or cases.iloc[:, -1].duplicated().any():
        raise InputError("Each video needs the same `groups`: its embryo first, and a name of its own last.")
    return cases


# %% [markdown]
# ## The rounds
#
# The groups take turns in the three roles. A last round evaluates nothing and uses all groups for the other two; its policy is the one to deploy.
# Before that is trusted, some videos are tracked again as a user would track them, with the policy read back from its file, and must give the same
# proposals and edits.


# %%
#| exporti
@dataclass(frozen=True)
class _NestedValidation:
    """What stays the same from one policy's evaluation to the next."""

    settings: PolicySettings
    scoring: Scoring
    cases: pd.DataFrame
    unit: str
    rounds: list[Round]
    dataset: str
    seed: int

    def scored(self, rows: Sequence[Row]) -> Score:
        score = self.scoring.of(rows)
        return replace(score, counts=score.counts.assign(embryo=self.cases["embryo"]))

    def round_of(self, row: int) -> int:
        return next(number for number, roles in enumerate(self.rounds) if row in roles.evaluation.index)


def _as_deployed(policy: Policy) -> Policy:
    with TemporaryDirectory() as folder:
        write_policies([policy], Path(folder) / "policies.json")
        return read_policies(Path(folder) / "policies.json")[0]


def _replayed(example: ScoredProposals, policy: Policy, again: HeldOutVideo) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """The proposals, and the edits: as in fitting, and from a saved policy on a fresh lineage."""
    deployed = _as_deployed(policy)
    proposals = propose(deployed.operator, again.lineage, again.candidates, again.center)
    if list(proposals) != list(example.proposals):
        return [(example.proposals, proposals)]
    old = chosen_edits(policy, example.proposals, len(example.video.lineage.edges))
    new = chosen_edits(deployed, proposals, len(again.lineage.edges))
    return [(example.proposals, proposals), (old.sort_index(), new.sort_index())]


def _firing(examples: Sequence[ScoredProposals], edits: pd.DataFrame) -> pd.DataFrame:
    labelled, fired = sum(example.labelled for example in examples), int(edits["labelled"].sum())
    cells = [labelled, sum(len(example.video.lineage) for example in examples) - labelled]
    table = pd.DataFrame({"cells": cells, "edits": [fired, len(edits) - fired]}, ["labelled", "unlabelled"])
    return table.assign(rate=table["edits"] / table["cells"].clip(lower=1))


def _rounds_table(validation: _NestedValidation, policies: Sequence[Policy]) -> pd.DataFrame:
    rows = [
        {role: first_few(groups, 6) for role, groups in roles.groups(validation.unit).items()}
        | {"enabled": policy.enabled, **policy.thresholds}
        for roles, policy in zip(validation.rounds, policies, strict=True)
    ]
    table = pd.DataFrame(rows, pd.Index([*range(len(rows) - 1), "deployed"], name="round"))
    return table.assign(reason=[policy.reason for policy in policies])


# %%
#| exporti
def blank_policies(settings: PolicySettings) -> list[Policy]:
    """The policies to try, not yet fitted."""
    built_in: dict[str, Operator] = {"replacement": settings.replacement, "recovery": settings.recovery}
    for step in (step for step in settings.steps if step not in built_in and not is_own(step)):
        raise InputError(
            f"There is no policy '{step}'. {did_you_mean(step, built_in)} Name your own as file.py:function."
        )
    return [
        Policy(step.rpartition("/")[2], built_in.get(step) or OwnProposer.named(step), settings.caps)
        for step in settings.steps
    ]


# %% [markdown]
# Every proposal is scored once, since what it would change does not depend on the policy. Each round then fits on some videos and sets its threshold on others.


# %%
#| exporti
def _fit_rounds(
    blank: Policy, videos: Sequence[HeldOutVideo], validation: _NestedValidation
) -> tuple[list[ScoredProposals], CrossFit[Policy]]:
    examples = [
        score_proposals(blank, video, validation.scoring) for video in progress(videos, f"Scoring {blank.kind} edits")
    ]

    def fit(roles: Round) -> Policy:
        fitting, calibration = ([examples[row] for row in cases.index] for cases in (roles.fit, roles.calibration))
        return fit_policy(blank, fitting, calibration, validation.settings.calibration, validation.scoring)

    trackers = first_stage(videos, validation.cases)
    return examples, cross_fit(
        f"{blank.kind} policy", fit, validation.rounds, validation.unit, trackers, validation.dataset
    )


# %% [markdown]
# The evaluation edits each video with the policy of its own round, and scores the edited lineage afresh: deltas are for one edit at a time, and edits can
# interact. The policy of the last round is the one to deploy, and it is switched on only if every gate passes.


# %%
#| exporti
def _evaluate(
    examples: Sequence[ScoredProposals], found: CrossFit[Policy], replayed: GateResult, validation: _NestedValidation
) -> PolicyEvaluation:
    policies = found.fitted
    videos, final, limits = [example.video for example in examples], policies[-1], validation.settings.gates
    sizes = pd.DataFrame({"edges": [len(video.lineage.edges) for video in videos]})
    chosen = [
        chosen_edits(policies[validation.round_of(row)], example.proposals, sizes["edges"][row]).index.to_numpy()
        for row, example in enumerate(examples)
    ]
    sizes["edits"] = [len(rows) for rows in chosen]
    lineages, counts = zip(
        *(example.carry_out(rows, validation.scoring) for example, rows in zip(examples, chosen, strict=True)),
        strict=True,
    )
    before, after = validation.scored([example.counts for example in examples]), validation.scored(counts)
    edits = pd.concat(
        [example.deltas.iloc[rows] for example, rows in zip(examples, chosen, strict=True)], ignore_index=True
    )
    edits["delta_score"] = score_changes(before, np.repeat(sizes.index, sizes["edits"]), edits[DELTAS].to_numpy())
    origin, firing = found.origin, _firing(examples, edits)
    own_gates = {
        "edits": edits_gate(sizes, limits),
        "replay": replayed,
        "separation": separation_gate(origin.grade, [roles.groups(validation.unit) for roles in validation.rounds]),
        "firing": firing_gate(firing, limits.max_firing_ratio),
        "calibration": GateResult(final.enabled, float(final.enabled), "= 1", f"For deployment: {final.reason}"),
    }
    promotion = judge_change(before, after, limits, also=own_gates, seed=validation.seed)
    everything = Exposure.to(validation.cases, "selection", validation.dataset, "truth")
    return PolicyEvaluation(
        policy=replace(final, enabled=promotion.promoted, reason=f"It was {promotion.outcome}."),
        promotion=promotion,
        before=before,
        after=after,
        lineages={video.name: lineage for video, lineage in zip(videos, lineages, strict=True)},
        edits=edits,
        interaction=interaction(before, after, edits),
        firing=firing,
        rounds=_rounds_table(validation, policies),
        origin=origin,
        provenance=replace(found.provenances[-1], exposures=(everything,)),
        notes=unit_notes(validation.cases, validation.unit),
    )


def unit_notes(cases: pd.DataFrame, unit: str) -> tuple[str, ...]:
    embryos = cases["embryo"].nunique()
    note = f"The roles were split by {unit}, across {embryos} embryo(s). This does not show that the result holds on a new embryo."
    return () if unit == "embryo" else (note,)


# %%
#| export
def try_policies(
    videos: Sequence[HeldOutVideo],
    settings: PolicySettings = PolicySettings(),
    *,
    group_by: str | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
    replay: Retrack | None = None,
    dataset: str = "cells",
    seed: int = 0,
) -> list[PolicyEvaluation]:
    """An evaluation for each policy. `replay` tracks a video afresh as deployment would; without it, only the saved policy is replayed."""
    cases = video_cases(videos)
    unit = role_unit(cases, group_by, FINER_UNITS)
    rounds = rotate_roles(cases, unit, settings.folds, np.random.default_rng(seed))
    validation = _NestedValidation(settings, Scoring(reach_um, rules, dense), cases, unit, rounds, dataset, seed)
    sample = np.unique(np.linspace(0, len(videos) - 1, settings.gates.replayed_videos).round().astype(int)).tolist()
    fresh = {row: replay(videos[row]) if replay else videos[row] for row in progress(sample, "Replaying")}
    path = "the tracker and the saved policy" if replay else "the saved policy alone"
    evaluations = []
    for blank in blank_policies(settings):
        examples, found = _fit_rounds(blank, videos, validation)
        own = {row: found.fitted[validation.round_of(row)] for row in sample}
        tables = {videos[row].name: _replayed(examples[row], own[row], fresh[row]) for row in sample}
        evaluation = _evaluate(
            examples, found, replay_gate(tables, path, settings.gates.max_feature_difference), validation
        )
        evaluations.append(evaluation)
        if evaluation.promotion.promoted:
            videos = [
                replace(
                    video,
                    lineage=evaluation.lineages[video.name],
                    provenance=replace(found.provenances[validation.round_of(row)], parents=(video.provenance,)),
                )
                for row, video in enumerate(videos)
            ]
            for row, video in fresh.items():
                edited = apply_policies(video.lineage, [own[row]], candidates=video.candidates, center=video.center)
                fresh[row] = replace(video, lineage=edited)
    return evaluations


# %% [markdown]
# Six stretches of the **real** worm's lineage, as a tracker that links one to one would leave it: with no division at all. One embryo is too few for
# three roles, so they are split by video, and the result says so.

# %%
from cellmri.cells.examples import undivided_videos

(evaluation,) = try_policies(undivided_videos(), PolicySettings(steps=("recovery",), folds=3), reach_um=2.5, dense=True)
assert evaluation.origin.unit == "video" and evaluation.after.division_jaccard > evaluation.before.division_jaccard == 0
evaluation.promotion

# %%
evaluation.rounds
