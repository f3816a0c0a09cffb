# %% [markdown]
# # Why did this cell do that?
#
# "The division is plain to see. Why was it refused?" An event's own cost does not answer that. A good division can lose because one of its
# daughters is badly needed by the cell next door. So for each event that a cell could have had, we force it, let the neighbourhood rearrange
# itself as best it can, and report the *regret*: how much more the whole assignment then costs, and which other events had to give way. Costs are
# negative log odds, so a regret of 3 means about 20 to 1 against.

# %%
#| default_exp cells.errors.explain_cell

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Ints, Lineage
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import event_losses
from cellmri.cells.linking.linker import LinkSettings, cheapest, event_costs
from cellmri.cells.linking.solver import constraint_matrix, solve_packing, touching
from cellmri.cells.matching.divisions import children_of
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.repair.edits import link_probabilities, rows_in

NOTHING = -1  # In place of an event: the constraint stays slack, so the cell appears or ends.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class CellExplanation:
    """The events that competed for a cell's past and future, least regret first, and the outcome in words."""

    cell: int
    events: pd.DataFrame
    reasons: tuple[str, ...]

    def __repr__(self) -> str:
        shown = self.events.drop(columns="displaces").groupby("question", sort=False).head(6)
        return "\n".join([shown.to_string(index=False, float_format="{:.2f}".format, na_rep=""), *self.reasons])


# %% [markdown]
# ## Regret
#
# Only three rings of competing events may rearrange. A wider upheaval could in principle do better, so a regret is an upper bound.


# %%
#| exporti
class _Programme:
    def __init__(self, events: Events, settings: LinkSettings) -> None:
        self.events, self.chosen = events, cheapest(events, settings)
        self.usage = constraint_matrix(events.constraints, 2 * len(events.cells))
        self.allowed = ~(events.is_false & settings.keep_all)

    def competing(self, constraint: int) -> Flags:
        return np.asarray((self.events.constraints == constraint).any(axis=1) & self.allowed)

    def forcing(self, constraint: int, event: int) -> tuple[float, Ints]:
        """The regret of giving a constraint to an event, and the chosen events that would have to go."""
        forced = np.arange(len(self.chosen)) == event
        barred = near = self.competing(constraint) | touching(self.usage, forced)
        for _ in range(2):
            near = touching(self.usage, near & (self.chosen | (self.events.net_costs < 0)))
        solution = self.chosen & ~near & ~barred
        free = near & self.allowed & ~barred & ~touching(self.usage, solution)
        solution[free] = solve_packing(self.events.net_costs[free], self.usage[:, free]).chosen
        solution |= forced
        regret = self.events.net_costs @ (solution.astype(float) - self.chosen)
        return max(0.0, float(regret)), np.flatnonzero(self.chosen & ~solution & ~self.competing(constraint))


def _in_words(row: Ints, ids: Ints, frames: Ints) -> str:
    source, *children = row[row >= 0]
    named = [f"{ids[child]}" + " (after a gap)" * int(frames[child] - frames[source] > 1) for child in children]
    verb = ("is a false detection", "continues as ", "divides into ")[len(children)]
    return f"{ids[source]} {verb}{' and '.join(named)}"


# %% [markdown]
# ## What the lineage did
#
# A lineage has nodes that were never detected. Skipping those gives each detection's heirs, and so the event that the lineage tells of it.


# %%
#| exporti
def _told(lineage: Lineage, ids: Ints, rows: Ints) -> Flags:
    """Which of these events the lineage has."""
    children, node_of, detection_of = children_of(lineage), rows_in(lineage.ids, ids), rows_in(ids, lineage.ids)

    def heirs(node: int) -> set[int]:
        return set().union(
            *({detection_of[child]} if detection_of[child] >= 0 else heirs(child) for child in children[node])
        )

    def is_told(source: int, *targets: int) -> bool:
        wanted = set(targets) - {-1}
        return not wanted if node_of[source] < 0 else bool(wanted) and heirs(node_of[source]) == wanted

    return np.array([is_told(*row) for row in rows.tolist()], dtype=bool)


def _explained(programme: _Programme, lineage: Lineage, ids: Ints, row: int, future: bool) -> pd.DataFrame:
    events, frames = programme.events, programme.events.cells.frames
    constraint = row if future else len(ids) + row
    competing, entries = np.flatnonzero(programme.competing(constraint)), []
    links = (lineage.child_counts if future else lineage.parent_counts)[lineage.ids == ids[row]]
    told = [*_told(lineage, ids, events.rows[competing]), links.tolist() == [0]]
    for event, in_lineage in zip([*competing.tolist(), NOTHING], told, strict=True):
        regret, displaced = programme.forcing(constraint, event)
        if event == NOTHING:
            words, cost = (
                f"{ids[row]} {'ends' if future else 'appears'}",
                (events.end if future else events.appear)[row],
            )
        else:
            words, cost = _in_words(events.rows[event], ids, frames), events.costs[event]
        others = "; ".join(_in_words(events.rows[other], ids, frames) for other in displaced)
        entries.append((event, "future" if future else "past", words, cost, regret, in_lineage, others))
    table = pd.DataFrame(entries, columns=["row", "question", "event", "cost", "regret", "in_lineage", "displaces"])
    return table.sort_values(["regret", "in_lineage"], ascending=[True, False], kind="stable")


def _reason(options: pd.DataFrame) -> str:
    winner, *losers = options.itertuples()
    words = [f"The {winner.question}: the cheapest choice is that {winner.event}, at a cost of {winner.cost:.2f}."]
    favoured = [loser for loser in losers if loser.truth == "agrees" or loser.in_lineage]
    for loser in {loser.event: loser for loser in [*losers[:1], *favoured]}.values():
        whose = (
            ", as the lineage has it," if loser.in_lineage else ", as truth allows," if loser.truth == "agrees" else ""
        )
        knock_on = f", and would undo: {loser.displaces}" if loser.displaces else ""
        words.append(
            f"That {loser.event}{whose} costs {loser.cost:.2f} itself and {loser.regret:.2f} more in all{knock_on}."
        )
    if not options["in_lineage"].any():
        words.append("What the lineage has was not on offer.")
    return " ".join(words)


# %% [markdown]
# ## The explanation
#
# Given the tracker's own events, this is the decision that was really made. Another tracker leaves no costs behind, so we cost the events
# among its nodes ourselves, and the answer is a second opinion.


# %%
#| exporti
def explain_cell(
    lineage: Lineage,
    cell: int,
    *,
    events: Events | None = None,
    settings: LinkSettings = LinkSettings(),
    truth: Lineage | None = None,
    reach_um: float = REACH_UM,
) -> CellExplanation:
    """Why the node with the id `cell` got its parent and children. With the tracker's `events`, ids are rows of detections."""
    ids = lineage.ids if events is None else np.arange(len(events.cells))
    if cell not in ids:
        filled = " It was interpolated, so ask about the detection before it." * (cell in lineage.ids)
        raise InputError(
            f"There is no detected cell with the id {cell}.{filled} The ids are {first_few(ids, 3) or 'none'}."
        )
    notes = () if events else ("These are cellmri's unfitted costs among the lineage's nodes, not the tracker's own.",)
    events = events or event_costs(Detections.from_arrays(lineage.frames, lineage.positions), settings)
    programme, row = _Programme(events, settings), int(np.argmax(ids == cell))
    table = pd.concat([_explained(programme, lineage, ids, row, future) for future in (False, True)], ignore_index=True)
    losses = np.zeros(len(events.rows))
    if truth is not None:
        losses = event_losses(events, truth, reach_um, dense=False)
    verdicts = np.sign(np.append(losses, 0)[table.pop("row")]).astype(int)
    table.insert(5, "truth", np.array(["", "contradicts", "agrees"])[verdicts])
    reasons = [_reason(options) for _, options in table.groupby("question", sort=False)]
    return CellExplanation(cell, table, (*reasons, *notes))


# %% [markdown]
# Repairs and policies come after the programme and can overrule it, and the `anchor` recipe sees the events only as link probabilities. So
# for a run with several stages we add which of them changed the cell's links.


# %%
#| exporti
def stage_history(
    found: CellExplanation, stages: Sequence[tuple[str, Lineage]], candidates: Lineage
) -> CellExplanation:
    """The explanation, with what each stage did to the cell."""
    if len(stages) < 2:
        return found
    states = {}
    for name, lineage in stages:
        edges = lineage.edges[(lineage.ids[lineage.edges] == found.cell).any(axis=1)]
        described = zip(lineage.ids[edges].tolist(), link_probabilities(lineage, edges, candidates), strict=True)
        links = ", ".join(f"{source} -> {target} (p = {chance:.2f})" for (source, target), chance in sorted(described))
        states[name] = (links or "no link") if found.cell in lineage.ids else "left out"
    changes = [next(same)[0] + f": {state}" for state, same in groupby(states.items(), key=lambda entry: entry[1])]
    return replace(found, reasons=(*found.reasons, f"The stages that set its links: {'; '.join(changes)}."))


# %% [markdown]
# A tracker that links one to one has lost the second daughter of a cell in the **real** worm. Among the same nodes, the division is the cheapest choice,
# and truth agrees with it.

# %%
from cellmri.cells.examples import undivided_videos

video = undivided_videos()[-1]
mother = int(video.truth.ids[video.truth.child_counts == 2][3])
found = explain_cell(video.lineage, mother, truth=video.truth, reach_um=2.5)
future = found.events[found.events["question"] == "future"]
assert "divides" in future["event"].iloc[0] and future["truth"].iloc[0] == "agrees" and future["regret"].iloc[0] == 0
assert future["regret"][future["in_lineage"]].item() > 0
found
