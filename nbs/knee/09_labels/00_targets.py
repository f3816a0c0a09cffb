# %% [markdown]
# # Targets: value, mask and weight
#
# A reading is not yet an instruction to a network. With target $q$, mask $m$ and weight $w$ for each study and finding, the loss is
#
# $$\mathcal L = \frac{\sum m\,w\;\mathrm{BCE}(q, p)}{\sum m\,w}$$
#
# and the three say different things. The *value* is what we believe. The *mask* says whether we say anything. The *weight* says how loudly.
# A table that stores "don't know" as 0.5 confuses the first two, and actively teaches the network to answer 0.5.

# %%
#| default_exp knee.labels.targets

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import pandas as pd
from pydantic import Field

from cellmri.base.errors import InputError, did_you_mean
from cellmri.evidence.provenance import Provenance
from cellmri.knee.reports.readings import STATES, wide


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Targets:
    """Frames of studies by findings. A masked cell (`mask` false) teaches nothing; `state` is the report's group, if known."""

    value: pd.DataFrame
    mask: pd.DataFrame
    weight: pd.DataFrame
    state: pd.DataFrame | None = None
    provenance: Provenance = field(default=Provenance("targets"), repr=False)

    @classmethod
    def of(cls, labels: pd.DataFrame, provenance: Provenance | None = None) -> "Targets":
        """Labels from 0 to 1 at full weight, masked where they are NaN."""
        value = labels.astype(float)
        return cls(
            value.fillna(0), value.notna(), value.notna().astype(float), None, provenance or Provenance("labels")
        )

    @property
    def labels(self) -> pd.DataFrame:
        """The values, NaN where masked."""
        return self.value.where(self.mask)

    def select(self, studies: Sequence[str] | pd.Index, findings: Sequence[str] | pd.Index | None = None) -> "Targets":
        """These studies and findings, in this order. Any that the targets lack are masked."""
        axes = {"index": studies, "columns": self.value.columns if findings is None else findings}
        state = None if self.state is None else self.state.reindex(**axes, fill_value="failed")
        value, weight = (frame.reindex(**axes, fill_value=0.0) for frame in (self.value, self.weight))
        return Targets(value, self.mask.reindex(**axes, fill_value=False), weight, state, self.provenance)

    def _repr_html_(self) -> str:
        cells = self.value.map("{:.2f}".format) + self.weight.map(lambda weight: f" ×{weight:g}" * (weight != 1))
        return str(cells.where(self.mask, "").to_html(max_rows=10, border=0))


# %% [markdown]
# ## From states
#
# Each state has its own instruction. By default the value is the reader's probability. Silence counts at half weight, since reports leave out
# some of what is there, and a failed reading is masked.


# %%
#| exporti
@dataclass(frozen=True)
class Instruction:
    """What one state teaches. With no `value`, the reader's own probability is used."""

    value: Annotated[float, Field(ge=0, le=1)] | None = None
    mask: bool = True
    weight: Annotated[float, Field(ge=0)] = 1.0


@dataclass(frozen=True)
class StateMap:
    """An instruction for each state. Silence is masked for the findings in `rarely_reported`."""

    positive: Instruction = Instruction()
    mild: Instruction = Instruction()
    uncertain: Instruction = Instruction()
    negative: Instruction = Instruction()
    unmentioned: Instruction = Instruction(weight=0.5)
    failed: Instruction = Instruction(mask=False)
    rarely_reported: tuple[str, ...] = ()


def to_targets(readings: pd.DataFrame, states: StateMap | None = None) -> Targets:
    """Targets from a table of readings."""
    states = states or StateMap()
    state, value = wide(readings, "state").fillna("failed"), wide(readings, "probability")
    weight, mask = pd.DataFrame(0.0, state.index, state.columns), value.notna()
    for name in STATES:
        instruction, cells = getattr(states, name), state == name
        value = value if instruction.value is None else value.mask(cells, instruction.value)
        mask, weight = mask.mask(cells, instruction.mask), weight.mask(cells, instruction.weight)
    for finding in states.rarely_reported:
        if finding not in state:
            raise InputError(f"rarely_reported names '{finding}', which is no finding. {did_you_mean(finding, state)}")
        mask[finding] &= state[finding] != "unmentioned"
    return Targets(value.fillna(0), mask & value.notna(), weight, state, Provenance("readings"))


# %%
import numpy as np

from cellmri.knee.reports.rules import read_with_rules

reports = pd.Series({"a": "Small effusion. ACL tear.", "b": "No effusion.", "c": ""})
graded = to_targets(read_with_rules(reports)).select(reports.index, ["ACL", "Effusion"])
assert 0.1 < graded.value.loc["a", "Effusion"] < 0.5 and graded.weight.loc["b", "ACL"] == 0.5
assert not graded.mask.loc["c"].any()
graded

# %% [markdown]
# The *literal* reading, in which any mention of a finding is a 1, is just another map. It is the baseline that the rest must beat.

# %%
#| exporti
LITERAL = StateMap(Instruction(1), Instruction(1), Instruction(1), Instruction(0), Instruction(0))

# %%
literal = to_targets(read_with_rules(reports), LITERAL)
assert literal.value.loc["a", "Effusion"] == 1 and literal.weight.loc["b", "ACL"] == 1

# %% [markdown]
# ## Mixing and mending
#
# Readers err differently, so a mixture often beats each. A cell's value is the mean over the sources that have it, with shares $s_k$ that
# may differ by finding. A source's gap is left out, never filled:
#
# $$q = \frac{\sum_k s_k m_k q_k}{\sum_k s_k m_k}$$
#
# Weights are averaged in the same way. Where one source is better only for certain cells, those cells alone can be replaced.


# %%
#| exporti
def _share(share: float | Mapping[str, float], findings: pd.Index) -> "pd.Series[float]":
    for finding in share if isinstance(share, Mapping) else ():
        if finding not in findings:
            raise InputError(
                f"A share is given for '{finding}', which is no finding. {did_you_mean(finding, findings)}"
            )
    return pd.Series(share, index=findings, dtype=float)


# %%
#| exporti
def mix_targets(sources: Sequence[Targets], shares: Sequence[float | Mapping[str, float]] | None = None) -> Targets:
    """The mixture of sources. Each has one share, or one for every finding; states are the first known for a cell."""
    studies = pd.Index(pd.concat([source.value for source in sources]).index.unique())
    findings = pd.concat([source.value.iloc[:0] for source in sources]).columns
    sources = [source.select(studies, findings) for source in sources]
    given = [_share(share, findings) for share in shares or [1.0] * len(sources)]
    if len(given) != len(sources) or not all((share >= 0).all() for share in given):
        raise InputError(f"Mixing {len(sources)} sources takes as many shares, each 0 or more for every finding.")
    parts = [source.mask * share for source, share in zip(sources, given, strict=True)]
    total = sum(parts[1:], parts[0])
    value, weight = (
        (sum(part * getattr(source, name) for part, source in zip(parts, sources, strict=True)) / total).fillna(0)
        for name in ("value", "weight")
    )
    state = None
    for known in (source.state for source in sources if source.state is not None):
        state = known if state is None else state.mask(state == "failed", known)
    mixture = Provenance("mixture", parents=tuple(source.provenance for source in sources))
    return Targets(value, total > 0, weight, state, mixture)


def replace_cells(targets: Targets, better: Targets, where: pd.DataFrame | None = None) -> Targets:
    """`targets` with the cells of `better` that are unmasked and, if `where` is given, true there."""
    better = better.select(targets.value.index, targets.value.columns)
    chosen = better.mask if where is None else better.mask & where.reindex_like(better.mask).eq(True)
    return replace(
        targets,
        value=targets.value.mask(chosen, better.value),
        mask=targets.mask | chosen,
        weight=targets.weight.mask(chosen, better.weight),
        provenance=Provenance("mended targets", parents=(targets.provenance, better.provenance)),
    )


# %%
images = Targets.of(pd.DataFrame({"ACL": [0.5, 0.5, 0.9], "Effusion": [0.9, np.nan, 0.2]}, index=reports.index))
mixed = mix_targets([graded, images], [1, {"ACL": 0, "Effusion": 3}])
assert mixed.labels["ACL"].equals(graded.labels["ACL"]) and np.isclose(mixed.value.loc["c", "Effusion"], 0.2)
assert np.isclose(mixed.value.loc["a", "Effusion"], (graded.value.loc["a", "Effusion"] + 3 * 0.9) / 4)

mended = replace_cells(graded, images, where=graded.state == "mild")
assert (mended.value != graded.value).sum().sum() == 1
mended
