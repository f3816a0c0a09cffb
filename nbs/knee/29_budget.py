# %% [markdown]
# # Specialists, within a time budget
#
# By default a prediction is the whole of what was asked for, or an error. Under a hard time limit that is the wrong bargain, and it is better to have
# something valid early and improve on it. That is honest as long as it is *declared*, and the result says what it is made of. So the work is put in
# stages:
#
# 1. the **core**: the model alone, which always runs to its end and is written at once;
# 2. the same model with its fold ensemble and mirroring, if those were asked for;
# 3. each **specialist** in turn: another run, usually of a few findings, which changes only the findings that it has.
#
# A stage counts for every study or for none. If half of the studies had a specialist, their scores would not be comparable with the rest, and AUC is
# all comparisons.

# %%
#| default_exp knee.budget

# %%
#| exporti
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import expit, logit

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import write_record, writing
from cellmri.base.runs import open_run
from cellmri.base.tables import name_key
from cellmri.base.workers import OutOfTime, deadline
from cellmri.evidence.provenance import Origin
from cellmri.evidence.selection import read_composition
from cellmri.knee.prediction import Submission, predict_blend, predict_studies
from cellmri.knee.runs import KneeRun

Stage = Callable[[Submission], Submission]

# %% [markdown]
# ## Adding a specialist
#
# A specialist with the share $w$ moves each of its findings' logits toward its own, $z \leftarrow (1 - w)\,z + w\,z_\text{specialist}$. The share is
# yours to declare; `cellmri blend` finds one out of fold. A study for which the specialist had only a fallback keeps its score. The result has seen
# all that either model has.


# %%
#| exporti
def _mixed(core: pd.DataFrame, special: pd.DataFrame, share: float) -> pd.DataFrame:
    special = special.rename(columns=name_key).reindex(index=core.index, columns=core.columns.map(name_key))
    ours, theirs = (logit(table.to_numpy().clip(1e-12, 1 - 1e-12)) for table in (core, special))
    return core.mask(special.notna().to_numpy(), expit((1 - share) * ours + share * theirs))


def _with_specialist(predict: Callable[[], Submission], share: float, name: str, core: Submission) -> Submission:
    special, ours = predict(), core.predictions
    values = _mixed(ours.values, special.predictions.values.drop(index=list(special.fallbacks)), share)
    origins = [one.origin for one in (ours, special.predictions) if one.origin]
    origin = Origin(origins[0].unit, tuple(part for one in origins for part in one.parts))
    return replace(core, predictions=replace(ours, values=values, origin=origin), models=f"{core.models}, then {name}")


def _findings(run: str | Path) -> tuple[str, ...]:
    if open_run(run).task == "blend":
        return tuple(read_composition(run).findings)
    knee = KneeRun(run)
    return knee.predictor(None if knee.has_model(None) else knee.folds[0]).network.plan.findings


def _check_specialists(model: str | Path, specialists: Mapping[str | Path, float]) -> None:
    known = _findings(model) if specialists else ()
    for run, share in specialists.items():
        if not 0 < share <= 1:
            raise InputError(f"The specialist {run} has the share {share:g}. Give one above 0 and at most 1.")
        if not set(map(name_key, known)) & set(map(name_key, theirs := _findings(run))):
            raise InputError(
                f"The specialist {run} learnt {first_few(theirs)}, and {model} has none of those. Name another."
            )


# %% [markdown]
# ## The stages
#
# A later stage is stopped between two studies when the budget runs out, so the overrun is about one study's work. The table and its record,
# `NAME.ran.json`, are rewritten after every stage. Killed at any moment after the core, the command leaves a valid table. Without a budget a stage that
# fails is an error, as ever. With one, it is recorded and the next is tried.


# %%
#| exporti
def run_stages(
    core: Callable[[], Submission], later: Mapping[str, Stage], out: Path, seconds: float | None
) -> Submission:
    ends = (started := time.time()) + (math.inf if seconds is None else seconds)
    best = core()
    ran: dict[str, dict[str, Any]] = {"core": {"outcome": "ran", "seconds": round(time.time() - started, 2)}}
    ran |= {name: {"outcome": "not reached", "seconds": 0} for name in later}

    def write() -> Submission:
        written = replace(best, ran={name: entry["outcome"] for name, entry in ran.items()})
        written.write(out)
        record = {"budget_s": seconds, "over_budget": time.time() > ends, "models": best.models, "stages": ran}
        write_record(out.with_suffix(".ran.json"), "knee stages", record, internal=False)
        return written

    for name, stage in later.items():
        if seconds is not None:
            write()
        begun, outcome = time.time(), "ran"
        try:
            with deadline(ends):
                best = stage(best)
        except OutOfTime:
            outcome = "out of time"
        except (InputError, RuntimeError) as error:  # torch reports a full GPU with the second
            if seconds is None:
                raise
            outcome = "failed"
            warn(f"The stage '{name}' failed, and is left out: {error}")
        ran[name] = {"outcome": outcome, "seconds": round(time.time() - begun, 2)}
    if seconds is not None and ran["core"]["seconds"] > seconds:
        warn(f"The core alone took {ran['core']['seconds']:g} s, which is over the budget of {seconds:g} s.")
    return write()


# %% [markdown]
# `predict` is `cellmri knee predict` as a function: one model or one blend and, if a budget or specialists are given, the stages around it.


# %%
#| export
def predict(
    scans: str | Path,
    model: str | Path,
    out: str | Path | None = None,
    *,
    budget_s: float | None = None,
    specialists: Mapping[str | Path, float] | None = None,
    metadata: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Submission:
    """A probability for every study in a folder and every finding, written to `out` if that is given.

    `model` is a knee run or a blend of them. Each run of `specialists` is mixed in at its share, while `budget_s` lasts.
    Other keywords (`ensemble`, `mirror`, `fallback`, `ids`, `findings`, `sides`, `device`) go to `predict_studies`.
    """
    model = getattr(model, "path", model)
    if not isinstance(scans, str | Path):
        raise InputError(
            f"The scans are a {type(scans).__name__}. Give a folder of studies; an array goes in as a .npy file."
        )
    if budget_s is not None and not (0 <= budget_s < math.inf and out):
        raise InputError(f"The budget is {budget_s:g}. Give a number of seconds, and a file to write.")
    _check_specialists(model, specialists or {})

    def by(run: str | Path, **changes: Any) -> Submission:
        if open_run(run).task == "blend":
            return predict_blend(scans, run, metadata=metadata, **options | changes)
        return predict_studies(scans, run, **options | changes)

    deferred = [name for name in ("ensemble", "mirror") if options.get(name) and budget_s is not None]
    later: dict[str, Stage] = {" and ".join(deferred): lambda core: by(model)} if deferred else {}
    for number, (run, share) in enumerate((specialists or {}).items(), 1):
        name, special = f"{Path(run).resolve().name} at {share:g}", partial(by, run, findings=None, knockouts=())
        later[f"specialist {number}: {name}"] = partial(_with_specialist, special, share, name)
    staged = bool(later) or budget_s is not None
    with writing(
        out,
        Path(out).with_suffix(".ran.json") if out and staged else None,
        inputs=[scans, metadata, options.get("ids"), options.get("findings")],
        overwrite=overwrite,
    ):
        if out and staged:
            return run_stages(partial(by, model, **dict.fromkeys(deferred, False)), later, Path(out), budget_s)
        submission = reduce(lambda best, stage: stage(best), later.values(), by(model))
        if out:
            submission.write(out)
        return submission


# %% [markdown]
# Stand-in stages with a budget of three seconds. The first specialist fits, and moves only its own finding. The second is stopped part of the way, and
# leaves no trace in the table.

# %%
import json
from tempfile import TemporaryDirectory

from cellmri.base.figures import figure
from cellmri.base.workers import map_tasks
from cellmri.evidence.predictions import Predictions, read_predictions
from cellmri.knee.preprocess.views import ViewSettings


def stand_in(pauses, **scores):
    map_tasks(time.sleep, pauses, workers=1)
    table = pd.DataFrame(scores, pd.Index(["a"], name="study"))
    return Submission(Predictions(table).declared(), "a stand-in", {}, ViewSettings(), 1)


later = {
    "quick": partial(_with_specialist, partial(stand_in, [0.1], MCL=0.9), 0.5, "quick"),
    "slow": partial(_with_specialist, partial(stand_in, [0.02] * 3000, ACL=0.9), 0.5, "slow"),
}
with TemporaryDirectory() as folder:
    done = run_stages(partial(stand_in, [0.2], ACL=0.2, MCL=0.5), later, Path(folder, "scores.csv"), seconds=3)
    assert read_predictions(Path(folder, "scores.csv")).values.round(6).to_numpy().tolist() == [[0.2, 0.75]]
    ran = pd.DataFrame(json.loads(Path(folder, "scores.ran.json").read_text())["stages"]).T
assert list(ran["outcome"]) == ["ran", "ran", "out of time"]

with figure(size=(5.5, 1.9)) as (drawn, axes):
    spans = ran["seconds"].astype(float)
    axes.barh(ran.index + ": " + ran["outcome"], spans, left=spans.cumsum() - spans, color=["C0", "C0", "0.8"])
    axes.axvline(3, color="C3")
    axes.set(xlabel="seconds", ylim=(2.5, -0.5))
drawn
