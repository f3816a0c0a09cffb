# %% [markdown]
# # Why did this cell do that?
#
# "The division is plain to see. Why was it refused?" An event's own cost does not answer that. A good division can lose because one of its
# daughters is badly needed by the cell next door. So for each event that a cell could have had, we force it, let the neighbourhood rearrange
# itself as best it can, and report the *regret*: how much more the whole story then costs, and which other events had to give way. Costs are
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
from cellmri.cells.linking.solver import slot_usage, solve_packing, touching
from cellmri.cells.matching.divisions import children_of
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.repair.edits import link_probabilities, rows_in

NOTHING = -1  # In place of an event: the slot stays empty, so the cell appears or ends.


# %%
#| export
@dataclass(frozen=True, repr=False)
class Contest:
    """The events that competed for a cell's past and future, cheapest story first, and the outcome in words."""

    cell: int
    events: pd.DataFrame
    reasons: tuple[str, ...]

    def __repr__(self) -> str:
        shown = self.events.drop(columns="displaces").groupby("question", sort=False).head(6)
        return "\n".join([shown.to_string(index=False, float_format="{:.2f}".format, na_rep=""), *self.reasons])


# %% [markdown]
# ## Regret
#
# Only three rings of rivals may rearrange. A wider upheaval could in principle do better, so a regret is an upper bound.


# %%
#| exporti
class _Programme:
    def __init__(self, events: Events, settings: LinkSettings) -> None:
        self.events, self.chosen = events, cheapest(events, settings)
        self.usage = slot_usage(events.slots, 2 * len(events.scene))
        self.allowed = ~(events.is_false & settings.keep_all)

    def rivals(self, slot: int) -> Flags:
        return np.asarray((self.events.slots == slot).any(axis=1) & self.allowed)

    def forcing(self, slot: int, event: int) -> tuple[float, Ints]:
        """The regret of giving a slot to an event, and the chosen events that would have to go."""
        forced = np.arange(len(self.chosen)) == event
        barred = near = self.rivals(slot) | touching(self.usage, forced)
        for _ in range(2):
            near = touching(self.usage, near & (self.chosen | (self.events.net_costs < 0)))
        story = self.chosen & ~near & ~barred
        free = near & self.allowed & ~barred & ~touching(self.usage, story)
        story[free] = solve_packing(self.events.net_costs[free], self.usage[:, free]).chosen
        story |= forced
        regret = self.events.net_costs @ (story.astype(float) - self.chosen)
        return max(0.0, float(regret)), np.flatnonzero(self.chosen & ~story & ~self.rivals(slot))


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


def _contest(programme: _Programme, lineage: Lineage, ids: Ints, row: int, future: bool) -> pd.DataFrame:
    events, frames = programme.events, programme.events.scene.frames
    slot = row if future else len(ids) + row
    rivals, entries = np.flatnonzero(programme.rivals(slot)), []
    links = (lineage.child_counts if future else lineage.parent_counts)[lineage.ids == ids[row]]
    told = [*_told(lineage, ids, events.rows[rivals]), links.tolist() == [0]]
    for event, in_lineage in zip([*rivals.tolist(), NOTHING], told, strict=True):
        regret, displaced = programme.forcing(slot, event)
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


def _reason(contest: pd.DataFrame) -> str:
    winner, *losers = contest.itertuples()
    words = [f"The {winner.question}: the cheapest story is that {winner.event}, at a cost of {winner.cost:.2f}."]
    favoured = [loser for loser in losers if loser.truth == "agrees" or loser.in_lineage]
    for loser in {loser.event: loser for loser in [*losers[:1], *favoured]}.values():
        whose = (
            ", as the lineage has it," if loser.in_lineage else ", as truth allows," if loser.truth == "agrees" else ""
        )
        knock_on = f", and would undo: {loser.displaces}" if loser.displaces else ""
        words.append(
            f"That {loser.event}{whose} costs {loser.cost:.2f} itself and {loser.regret:.2f} more in all{knock_on}."
        )
    if not contest["in_lineage"].any():
        words.append("What the lineage has was not on offer.")
    return " ".join(words)


# %% [markdown]
# ## The contest
#
# Given the tracker's own events, this is the decision that was really made. Another tracker leaves no costs behind, so we price the events
# among its nodes ourselves, and the answer is a second opinion.


# %%
#| export
def explain_cell(
    lineage: Lineage,
    cell: int,
    *,
    events: Events | None = None,
    settings: LinkSettings = LinkSettings(),
    truth: Lineage | None = None,
    reach_um: float = REACH_UM,
) -> Contest:
    """Why the node with the id `cell` got its parent and children. With the tracker's `events`, ids are rows of detections."""
    ids = lineage.ids if events is None else np.arange(len(events.scene))
    if cell not in ids:
        filled = " It was interpolated, so ask about the detection before it." * (cell in lineage.ids)
        raise InputError(
            f"There is no detected cell with the id {cell}.{filled} The ids are {first_few(ids, 3) or 'none'}."
        )
    notes = () if events else ("These are cellmri's unfitted costs among the lineage's nodes, not the tracker's own.",)
    events = events or event_costs(Detections.from_arrays(lineage.frames, lineage.positions), settings)
    programme, row = _Programme(events, settings), int(np.argmax(ids == cell))
    table = pd.concat([_contest(programme, lineage, ids, row, future) for future in (False, True)], ignore_index=True)
    losses = np.zeros(len(events.rows))
    if truth is not None:
        losses = event_losses(events, truth, reach_um, dense=False)
    verdicts = np.sign(np.append(losses, 0)[table.pop("row")]).astype(int)
    table.insert(5, "truth", np.array(["", "contradicts", "agrees"])[verdicts])
    reasons = [_reason(contest) for _, contest in table.groupby("question", sort=False)]
    return Contest(cell, table, (*reasons, *notes))


# %% [markdown]
# Repairs and policies come after the programme and can overrule it, and the `anchor` recipe sees the events only as link probabilities. So
# for a run with several stages we add which of them changed the cell's links.


# %%
#| exporti
def stage_history(contest: Contest, stages: Sequence[tuple[str, Lineage]], candidates: Lineage) -> Contest:
    """The contest, with what each stage did to the cell."""
    if len(stages) < 2:
        return contest
    states = {}
    for name, lineage in stages:
        edges = lineage.edges[(lineage.ids[lineage.edges] == contest.cell).any(axis=1)]
        described = zip(lineage.ids[edges].tolist(), link_probabilities(lineage, edges, candidates), strict=True)
        links = ", ".join(f"{source} -> {target} (p = {chance:.2f})" for (source, target), chance in sorted(described))
        states[name] = (links or "no link") if contest.cell in lineage.ids else "left out"
    changes = [next(same)[0] + f": {state}" for state, same in groupby(states.items(), key=lambda entry: entry[1])]
    return replace(contest, reasons=(*contest.reasons, f"The stages that set its links: {'; '.join(changes)}."))


# %% [markdown]
# A toy tracker has lost the second daughter of a cell. Among the same nodes, the division is the cheapest story, and truth agrees with it.

# %%
from cellmri.cells.calibrating import forgetful

video = forgetful("dish", seed=0)
mother = int(video.truth.ids[video.truth.child_counts == 2][3])
contest = explain_cell(video.lineage, mother, truth=video.truth)
future = contest.events[contest.events["question"] == "future"]
assert "divides" in future["event"].iloc[0] and future["truth"].iloc[0] == "agrees" and future["regret"].iloc[0] == 0
assert future["regret"][future["in_lineage"]].item() > 0
contest
