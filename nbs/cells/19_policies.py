# %% [markdown]
# # Policies
#
# A fitted policy is its candidate gates, a scorer, its thresholds and its caps. All four are stored together, so the deployed policy cannot
# drift from the one that was judged. A policy that failed is stored too, *disabled* and with the reason. It changes nothing.

# %%
#| default_exp cells.policies

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import read_record, write_record
from cellmri.base.plugins import require_frozen
from cellmri.base.settings import Count, Share
from cellmri.cells.lineage import Floats, Ints, Lineage
from cellmri.cells.metric import without_repeats
from cellmri.cells.proposals.features import Scorer, Surroundings
from cellmri.cells.proposals.operators import DivisionRecovery, EdgeReplacement, OwnProposer, Thresholds
from cellmri.cells.repair.edits import Center, apply_edits

Operator = EdgeReplacement | DivisionRecovery | OwnProposer


# %%
#| exporti
@dataclass(frozen=True)
class EditCaps:
    """The most edits that a policy makes in one video: in all, and as a share of its edges."""

    per_video: Count = 2000
    share: Share = 0.04


@dataclass(frozen=True)
class Policy:
    """A step that edits a lineage, if it is `enabled`. `reason` says why it is or is not."""

    kind: str
    operator: Operator
    caps: EditCaps
    scorer: Scorer | None = field(default=None, repr=False)
    thresholds: Thresholds = field(default_factory=dict)
    enabled: bool = False
    reason: str = ""


# %% [markdown]
# ## One path
#
# Fitting, calibration and deployment all get their proposals from `propose`, and their edits from `selected`. Proposals are sorted by id, so
# ties fall the same way each time. The caps come last, and keep the edits that the operator puts first.


# %%
#| exporti
def propose(operator: Operator, lineage: Lineage, candidates: Lineage | None, center: Center | None) -> pd.DataFrame:
    """The operator's edits with their features, in the order of their ids."""
    lineage = without_repeats(lineage) if len(lineage) else Lineage.from_ids([0], [0], [(0, 0)], [])
    proposals = operator.propose(Surroundings(lineage, candidates, center))
    return proposals.sort_values(["source", "target", "other"], ignore_index=True)


def selected(policy: Policy, proposals: pd.DataFrame, scores: Floats, edges: int) -> Ints:
    most = min(policy.caps.per_video, int(policy.caps.share * edges))
    return policy.operator.select(proposals, scores, policy.thresholds)[:most]


def chosen_edits(policy: Policy, proposals: pd.DataFrame, edges: int) -> pd.DataFrame:
    if not (policy.enabled and policy.scorer and policy.thresholds and len(proposals)):
        return proposals.iloc[:0]
    if missing := [name for name in policy.scorer.features if name not in proposals]:
        raise InputError(
            f"The {policy.kind} policy was fitted with {first_few(missing)}, which is absent here. Center support needs a movie, and its model."
        )
    return proposals.iloc[selected(policy, proposals, policy.scorer(proposals), edges)]


# %% [markdown]
# Each policy sees the lineage that the one before it left, and proposes afresh. A saved policy that names a user's own proposer names code, so reading
# it checks that this code was frozen into the run.


# %%
#| export
def apply_policies(
    lineage: Lineage, policies: Sequence[Policy], *, candidates: Lineage | None = None, center: Center | None = None
) -> Lineage:
    """The lineage after each enabled policy in turn."""
    for policy in policies:
        if policy.enabled:
            edits = chosen_edits(policy, propose(policy.operator, lineage, candidates, center), len(lineage.edges))
            lineage = apply_edits(lineage, edits, candidates=candidates)
    return lineage


def write_policies(policies: Sequence[Policy], path: str | Path) -> None:
    """Save policies as JSON."""
    write_record(path, "policies", {"policies": [asdict(policy) for policy in policies]}, internal=False)


def read_policies(path: str | Path) -> list[Policy]:
    """The policies in a file, the disabled ones included."""
    try:
        policies = TypeAdapter(list[Policy]).validate_python(read_record(path, "policies").get("policies"))
    except ValidationError as error:
        raise InputError(f"{path} is damaged ({error.errors()[0]['msg']}). Run `cells policy` again.") from None
    require_frozen(
        " ".join(policy.operator.function for policy in policies if isinstance(policy.operator, OwnProposer)), path
    )
    return policies


# %% [markdown]
# A policy made by hand, which believes in a division whenever the sisters' midpoint is at the mother.

# %%
from dataclasses import replace
from tempfile import TemporaryDirectory

from cellmri.cells.lineage import sketch

scorer = Scorer(("midpoint",), centres=(0.2,), spreads=(0.1,), weights=(0, -1, 0))
by_hand = Policy("recovery", DivisionRecovery(), EditCaps(share=1), scorer, {"min_probability": 0.5}, enabled=True)
lineage = sketch("0:20 1:20 2:10 3:10", "2:30 3:30")
assert apply_policies(lineage, [by_hand]).child_counts.max() == 2
assert apply_policies(lineage, [replace(by_hand, enabled=False)]) is lineage

scratch = TemporaryDirectory()
both = [Policy("replacement", EdgeReplacement(), EditCaps(), reason="It made no gain."), by_hand]
write_policies(both, Path(scratch.name) / "policies.json")
assert read_policies(Path(scratch.name) / "policies.json") == both
both
