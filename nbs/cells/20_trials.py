# %% [markdown]
# # A policy on trial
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
    make_lesson,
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
# A policy is a light step. It saw the labels of its fit and calibration groups, and the out-of-fold output of *their* trackers, which did
# train on the evaluated groups. That is what the grade `cross-fitted` means.


# %%
#| exporti
def second_stage(name: str, uses: Sequence[Exposure], sources: Sequence[HeldOutVideo]) -> Provenance:
    trackers = {video.provenance.hash: video.provenance for video in sources}
    return Provenance(name, tuple(uses), fitted_on=tuple(trackers.values()))


def _history(kind: str, roles: Round, videos: Sequence[HeldOutVideo], dataset: str) -> Provenance:
    uses = [
        Exposure.to(roles.fit, "calibration", dataset, "truth"),
        Exposure.to(roles.calibration, "selection", dataset, "truth"),
    ]
    return second_stage(f"{kind} policy", uses, [videos[row] for row in (*roles.fit.index, *roles.calibration.index)])


def video_cases(videos: Sequence[HeldOutVideo]) -> pd.DataFrame:
    cases = pd.DataFrame([video.groups for video in videos])
    if "embryo" not in cases or cases.isna().any(axis=None) or cases.iloc[:, -1].duplicated().any():
        raise InputError("Each video needs the same `groups`: its embryo first, and a name of its own last.")
    return cases


# %% [markdown]
# ## The trial


# %%
#| exporti
@dataclass(frozen=True)
class _NestedValidation:
    """What stays the same from one policy's trial to the next."""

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


def _replayed(lesson: ScoredProposals, policy: Policy, again: HeldOutVideo) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """The proposals, and the edits: as in fitting, and from a saved policy on a fresh lineage."""
    deployed = _as_deployed(policy)
    proposals = propose(deployed.operator, again.lineage, again.candidates, again.center)
    if list(proposals) != list(lesson.proposals):
        return [(lesson.proposals, proposals)]
    old = chosen_edits(policy, lesson.proposals, len(lesson.video.lineage.edges))
    new = chosen_edits(deployed, proposals, len(again.lineage.edges))
    return [(lesson.proposals, proposals), (old.sort_index(), new.sort_index())]


def _firing(lessons: Sequence[ScoredProposals], edits: pd.DataFrame) -> pd.DataFrame:
    labelled, fired = sum(lesson.labelled for lesson in lessons), int(edits["labelled"].sum())
    cells = [labelled, sum(len(lesson.video.lineage) for lesson in lessons) - labelled]
    table = pd.DataFrame({"cells": cells, "edits": [fired, len(edits) - fired]}, ["labelled", "unlabelled"])
    return table.assign(rate=table["edits"] / table["cells"].clip(lower=1))


def _rounds_table(court: _NestedValidation, policies: Sequence[Policy]) -> pd.DataFrame:
    rows = [
        {role: first_few(groups, 6) for role, groups in roles.groups(court.unit).items()}
        | {"enabled": policy.enabled, **policy.thresholds}
        for roles, policy in zip(court.rounds, policies, strict=True)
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
# Every proposal is priced once, since its price does not depend on the policy. Each round then fits on some videos and sets its threshold on others. A
# video's origin joins the history of the round that judged it to that of the tracker that made its lineage, so a leak in either one shows in the grade.


# %%
#| exporti
def _fit_rounds(
    blank: Policy, videos: Sequence[HeldOutVideo], court: _NestedValidation
) -> tuple[list[ScoredProposals], list[Policy]]:
    lessons = [make_lesson(blank, video, court.scoring) for video in progress(videos, f"Pricing {blank.kind}")]
    policies = []
    for roles in progress(court.rounds, f"Fitting {blank.kind}"):
        fit, calibration = ([lessons[row] for row in cases.index] for cases in (roles.fit, roles.calibration))
        policies.append(fit_policy(blank, fit, calibration, court.settings.calibration, court.scoring))
    return lessons, policies


def _origin(kind: str, videos: Sequence[HeldOutVideo], court: _NestedValidation) -> Origin:
    histories = [_history(kind, roles, videos, court.dataset) for roles in court.rounds]
    parts = [
        (replace(histories[court.round_of(row)], parents=(video.provenance,)), court.cases.iloc[[row]])
        for row, video in enumerate(videos)
    ]
    return Origin.of(court.unit, parts)


# %% [markdown]
# The trial edits each video with the policy of its own round, and scores the edited lineage afresh: prices are for one edit at a time, and edits can
# interact. The policy of the last round is the one to deploy, and it is switched on only if every gate passes.


# %%
#| exporti
def _trial(
    lessons: Sequence[ScoredProposals], policies: Sequence[Policy], replayed: GateResult, court: _NestedValidation
) -> PolicyEvaluation:
    videos, final, limits = [lesson.video for lesson in lessons], policies[-1], court.settings.gates
    sizes = pd.DataFrame({"edges": [len(video.lineage.edges) for video in videos]})
    chosen = [
        chosen_edits(policies[court.round_of(row)], lesson.proposals, sizes["edges"][row]).index.to_numpy()
        for row, lesson in enumerate(lessons)
    ]
    sizes["edits"] = [len(rows) for rows in chosen]
    lineages, counts = zip(
        *(lesson.carry_out(rows, court.scoring) for lesson, rows in zip(lessons, chosen, strict=True)), strict=True
    )
    before, after = court.scored([lesson.counts for lesson in lessons]), court.scored(counts)
    edits = pd.concat(
        [lesson.priced.iloc[rows] for lesson, rows in zip(lessons, chosen, strict=True)], ignore_index=True
    )
    edits["delta_score"] = score_changes(before, np.repeat(sizes.index, sizes["edits"]), edits[DELTAS].to_numpy())
    origin, firing = _origin(final.kind, videos, court), _firing(lessons, edits)
    own_gates = {
        "edits": edits_gate(sizes, limits),
        "replay": replayed,
        "separation": separation_gate(origin.grade, [roles.groups(court.unit) for roles in court.rounds]),
        "firing": firing_gate(firing, limits.max_firing_ratio),
        "calibration": GateResult(final.enabled, float(final.enabled), "= 1", f"For deployment: {final.reason}"),
    }
    promotion = judge_change(before, after, limits, also=own_gates, seed=court.seed)
    everything = Exposure.to(court.cases, "selection", court.dataset, "truth")
    return PolicyEvaluation(
        policy=replace(final, enabled=promotion.promoted, reason=f"It was {promotion.outcome}."),
        promotion=promotion,
        before=before,
        after=after,
        lineages={video.name: lineage for video, lineage in zip(videos, lineages, strict=True)},
        edits=edits,
        interaction=interaction(before, after, edits),
        firing=firing,
        rounds=_rounds_table(court, policies),
        origin=origin,
        provenance=second_stage(f"{final.kind} policy", [everything], videos),
        notes=unit_notes(court.cases, court.unit),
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
    """A trial for each policy. `replay` tracks a video afresh as deployment would; without it, only the saved policy is replayed."""
    cases = video_cases(videos)
    unit = role_unit(cases, group_by, FINER_UNITS)
    rounds = rotate_roles(cases, unit, settings.folds, np.random.default_rng(seed))
    court = _NestedValidation(settings, Scoring(reach_um, rules, dense), cases, unit, rounds, dataset, seed)
    sample = np.unique(np.linspace(0, len(videos) - 1, settings.gates.replayed_videos).round().astype(int)).tolist()
    fresh = {row: replay(videos[row]) if replay else videos[row] for row in progress(sample, "Replaying")}
    path = "the tracker and the saved policy" if replay else "the saved policy alone"
    trials = []
    for blank in blank_policies(settings):
        lessons, policies = _fit_rounds(blank, videos, court)
        own = {row: policies[court.round_of(row)] for row in sample}
        tables = {videos[row].name: _replayed(lessons[row], own[row], fresh[row]) for row in sample}
        trial = _trial(lessons, policies, replay_gate(tables, path, settings.gates.max_feature_difference), court)
        trials.append(trial)
        if trial.promotion.promoted:
            videos = [
                replace(video, lineage=trial.lineages[video.name], provenance=provenance)
                for video, (provenance, _) in zip(videos, trial.origin.parts, strict=True)
            ]
            for row, video in fresh.items():
                edited = apply_policies(video.lineage, [own[row]], candidates=video.candidates, center=video.center)
                fresh[row] = replace(video, lineage=edited)
    return trials


# %% [markdown]
# Six toy videos, from two embryos. That is too few embryos for three roles, so they are split by video, and the result says so.

# %%
from cellmri.cells.calibrating import forgetful

videos = [forgetful(f"{'ab'[seed % 2]}_{seed}", seed) for seed in range(6)]
(trial,) = try_policies(videos, PolicySettings(steps=("recovery",), folds=3), reach_um=3, dense=True)
assert trial.policy.enabled and trial.origin.unit == "video" and trial.after.division_jaccard > 0.6
trial

# %%
trial.rounds
