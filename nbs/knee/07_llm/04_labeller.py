# %% [markdown]
# # The model reader
#
# What a model is shown, and what it is told about the report, changes its answers as much as the choice of model does. A report anchors a reader:
# shown one, it tends to agree, and then adds little to the report itself. So there are five protocols.
#
# | Protocol | The model sees | Use it for |
# |---|---|---|
# | `report` | the report | the cheapest labels, in any language |
# | `images` | the images | errors that are independent of the report's |
# | `key-slices` | the report and a few slices | findings that reports omit, at a low price |
# | `verify` | the images, and the report as a draft that may be wrong | both sources in one read; it may overcall |
# | `review` | the images; then the report; then both, where they disagree | independence first, and reconciliation after |

# %%
#| default_exp knee.llm.labeller

# %%
#| exporti
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint
from cellmri.base.workers import map_tasks
from cellmri.knee.dicom import Study
from cellmri.knee.findings import Finding, load_findings
from cellmri.knee.io.headers import Unreadable, accession_key
from cellmri.knee.llm.client import Endpoint, Line, Message, ReadFailed, ReplyLog, Usage, open_line, request_key
from cellmri.knee.llm.images import WHOLE, Album, Viewer, album_of, key_slices, overview, packet
from cellmri.knee.llm.prompts import Answers, Question, converse, expected_usage, opening
from cellmri.knee.llm.replies import Answer
from cellmri.knee.reports.readings import Reading, as_table

_TASKS = {
    "report": "Read the report, in whatever language it is. A referral's question or a patient's history is no finding.",
    "images": "Read the images.",
    "key-slices": "Read the report with a few of the study's slices. They may show what it omits, or miss what it saw.",
    "verify": "Read the images. The report is a draft that may be wrong or incomplete: test each statement and each "
    "silence against the images, and let the images decide.",
    "review": "An earlier read of the images and an earlier read of the report disagree on these findings. Either may be "
    "wrong. Look again, and decide.",
}


# %%
#| exporti
@dataclass(frozen=True)
class ModelReader:
    """A model, a protocol, and the way that images are shown: fixed montages, a packet for each group, or a viewer."""

    endpoint: Endpoint
    protocol: Literal["report", "images", "key-slices", "verify", "review"] = "report"
    evidence: Literal["montages", "packets", "viewer"] = "montages"
    findings: Sequence[Finding] = field(default_factory=load_findings, repr=False)
    corrections: int = 2  # of a bad reply, before it has failed
    calls: int = 10  # the viewer's budget for one question
    sheets: int = 10
    tile_pixels: int = 256

    def __post_init__(self) -> None:
        if self.protocol not in _TASKS or self.evidence not in ("montages", "packets", "viewer"):
            raise InputError(
                f"Choose a protocol from {', '.join(_TASKS)}, and montages, packets or viewer as evidence."
            )


# %% [markdown]
# ## From a protocol to its questions
#
# Packets ask one question for each group of findings, and the others ask one in all. A question that fails costs only its own findings.

# %%
#| exporti
Outcomes = dict[str, Answer | ReadFailed]
Ask = Callable[[Question], Answers]


def _questions(reader: ModelReader, question: Question, album: Album) -> Iterator[Question]:
    question = replace(question, guide=str(album))
    if reader.evidence == "packets":
        for group in dict.fromkeys(finding.group for finding in question.findings):
            own = [finding for finding in question.findings if finding.group == group]
            yield replace(question, findings=own, sheets=packet(album, group))
    else:
        sheets = key_slices(album) if reader.protocol == "key-slices" else overview(album)
        viewer = Viewer(album, reader.calls, reader.sheets) if reader.evidence == "viewer" else None
        yield replace(question, sheets=sheets, viewer=viewer)


def _put(ask: Ask, reader: ModelReader, question: Question, album: Album | None) -> Outcomes:
    outcomes: Outcomes = {}
    for part in _questions(reader, question, album) if album else [question]:
        try:
            outcomes |= ask(part)
        except ReadFailed as failure:
            outcomes |= {finding.name: failure for finding in part.findings}
    return outcomes


# %% [markdown]
# In a review, two reads disagree if they fall on opposite sides of one half. A report's silence is not a disagreement: finding what the report left out
# is what the images are for. If the report cannot be read, the first read stands.


# %%
#| exporti
def _disagree(saw: Answer, said: Answer) -> bool:
    return said.state != "unmentioned" and (saw.probability >= 0.5) != (said.probability >= 0.5)


def _review(ask: Ask, reader: ModelReader, report: str, album: Album | None) -> Outcomes:
    seen = _put(ask, reader, Question(_TASKS["images"], reader.findings), album)
    told = _put(ask, reader, Question(_TASKS["report"], reader.findings, report), None) if report else {}
    earlier = {}
    for name, said in told.items():
        saw = seen[name]
        if isinstance(saw, Answer) and isinstance(said, Answer) and _disagree(saw, said):
            earlier[name] = {"images": saw.model_dump(), "report": said.model_dump(exclude={"seen_on"})}
    if disputed := [finding for finding in reader.findings if finding.name in earlier]:
        seen |= _put(ask, reader, Question(_TASKS["review"], disputed, report, earlier=earlier), album)
    return seen


def _outcomes(ask: Ask, reader: ModelReader, report: str, album: Album | None) -> Outcomes:
    if reader.protocol == "review":
        return _review(ask, reader, report, album)
    if reader.protocol != "images" and not report:
        raise ReadFailed("The report is empty.")
    shown = None if reader.protocol == "images" else report
    return _put(ask, reader, Question(_TASKS[reader.protocol], reader.findings, shown), album)


# %% [markdown]
# ## One study
#
# Cited boxes are kept in patient millimetres with their series, so they can supervise a network's attention later.


# %%
#| exporti
class Case(NamedTuple):
    """What one read is given. `read` numbers the deliberate repeats."""

    id: str
    report: str
    study: Study | None
    read: int = 0


_CITED = ["study", "finding", "series", "slice", "left", "top", "right", "bottom"]
_CITED += [f"{axis}_{end}" for end in ("min", "max") for axis in "xyz"]


def _album(study: Study | None, tile_pixels: int) -> Album:
    if study is None:
        raise ReadFailed("There are no images with this study's id, or it fits several studies.")
    try:
        if study.unreadable:
            raise study.unreadable[0]
        album = album_of(study, tile_pixels)
    except Unreadable as error:  # Without the path, which may hold a patient's name.
        raise ReadFailed(f"A file of this study cannot be read (`knee inspect` names it): {error.cause}") from None
    except InputError as error:
        raise ReadFailed(str(error)) from None
    if not album.stacks:
        raise ReadFailed("The study has no stack that can be shown. `knee inspect` says why.")
    return album


def _citations(study: str, finding: str, answer: Answer, album: Album) -> Iterator[tuple[Any, ...]]:
    for cited in answer.seen_on:
        slide, box = album.slides[cited.slice], cited.box or WHOLE
        corners = slide.corners_mm(box).round(1)
        yield study, finding, slide.series, slide.name, *box, *corners.min(axis=0), *corners.max(axis=0)


def _read(ask: Ask, reader: ModelReader, case: Case) -> tuple[dict[str, Reading], list[tuple[Any, ...]]]:
    album, readings, cited = None, {}, []
    try:
        album = None if reader.protocol == "report" else _album(case.study, reader.tile_pixels)
        outcomes = _outcomes(ask, reader, case.report, album)
    except ReadFailed as failure:
        outcomes = {finding.name: failure for finding in reader.findings}
    for name in (finding.name for finding in reader.findings):
        if isinstance(answer := outcomes[name], ReadFailed):
            readings[name] = Reading("failed", math.nan, str(answer))
            continue
        slices = f" [{', '.join(citation.slice for citation in answer.seen_on)}]" if answer.seen_on else ""
        readings[name] = Reading(answer.state, answer.probability, (answer.evidence + slices).strip())
        cited += list(_citations(case.id, name, answer, album)) if album else []
    return readings, cited


# %% [markdown]
# ## All studies
#
# A report finds its images by study UID, folder name or accession number. Studies are read side by side, as many as the endpoint allows.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class ModelReadings:
    """The table of readings, the slices and boxes that they cite, and what the calls used."""

    readings: pd.DataFrame
    citations: pd.DataFrame
    usage: Usage


# %%
#| exporti
def _study_of(given: str, by_key: Mapping[str, Sequence[Study]]) -> Study | None:
    fitting = by_key.get(given) or by_key.get(accession_key(given), [])
    return fitting[0] if len(fitting) == 1 else None


def cases_of(reports: "pd.Series[str]", studies: Sequence[Study], reader: ModelReader) -> list[Case]:
    """Each report with the one study that has its id as UID, folder name or accession number."""
    by_key: defaultdict[str, list[Study]] = defaultdict(list)
    for study in studies:
        for key in {study.id, study.folder.name, *(stack.header.accession for stack in study.stacks)} - {""}:
            by_key[key].append(study)
    cases = [Case(str(id_), text.strip(), _study_of(str(id_), by_key)) for id_, text in reports.fillna("").items()]
    if reader.protocol != "report" and not any(case.study for case in cases):
        cause = "no report's id fits a study there" if studies else "none were given"
        raise InputError(
            f"The protocol '{reader.protocol}' needs images, and {cause}. Give their folder with --images."
        )
    return cases


def read_cases(line: Line, reader: ModelReader, cases: Sequence[Case]) -> ModelReadings:
    def read(case: Case) -> tuple[dict[str, Reading], list[tuple[Any, ...]]]:
        reply_to = partial(line.reply, study=case.id, read=case.read)
        return _read(partial(converse, reply_to=reply_to, retries=reader.corrections), reader, case)

    results = map_tasks(read, cases, "Reading", reader.endpoint.concurrency)
    readings = as_table({case.id: own for case, (own, _) in zip(cases, results, strict=True)})
    return ModelReadings(
        readings, pd.DataFrame([row for _, rows in results for row in rows], columns=_CITED), line.usage
    )


# %%
#| exporti
def read_with_model(
    reports: "pd.Series[str]", reader: ModelReader, log: str | Path, *, studies: Sequence[Study] = ()
) -> ModelReadings:
    """Read reports indexed by study, with their `studies` if the protocol shows images. Replies in `log` are reused."""
    cases = cases_of(reports, studies, reader)
    with open_line(reader.endpoint, log) as line:
        return read_cases(line, reader, cases)


# %% [markdown]
# ## A dry run
#
# The estimate walks the same protocol with nobody on the line. A question that the log can answer costs nothing. Any other is counted, and gets a
# stand-in answer that makes the images and the report disagree, so that every review is counted too.


# %%
#| exporti
class _NotLogged(Exception):
    pass


def estimate_cases(log: ReplyLog, reader: ModelReader, cases: Sequence[Case]) -> Usage:
    expected: dict[str, Usage] = {}

    def ask(question: Question, read: int) -> Answers:
        first, usage = request_key(reader.endpoint, opening(question), read), expected_usage(question)

        def logged(body: Mapping[str, Any]) -> Message:
            if (key := request_key(reader.endpoint, body, read)) not in log.replies:
                raise _NotLogged
            expected[key] = Usage(reused=1)
            return log.replies[key]

        try:
            return converse(question, logged, reader.corrections)
        except _NotLogged:
            expected[f"rest of {first}"] = usage
            stand_in = Answer(state="uncertain", probability=float(bool(question.sheets)))
            return {finding.name: stand_in for finding in question.findings}

    map_tasks(lambda case: _read(partial(ask, read=case.read), reader, case), cases, "Estimating")
    return sum(expected.values(), Usage())


# %%
#| exporti
def estimate_usage(
    reports: "pd.Series[str]", reader: ModelReader, log: str | Path, *, studies: Sequence[Study] = ()
) -> Usage:
    """About what `read_with_model` would still use, without corrections. Nothing is sent or written."""
    return estimate_cases(ReplyLog(log), reader, cases_of(reports, studies, reader))


# %% [markdown]
# The price of each protocol for one simulated study with three or four stacks. A real one has more.

# %%
from tempfile import TemporaryDirectory

from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import write_phantom
from cellmri.knee.reports.texts import load_reports

endpoint, rows = Endpoint("http://127.0.0.1:8000/v1", "a-model"), {}
with TemporaryDirectory() as folder:
    data = write_phantom(folder, studies=1, test_studies=0)
    reports, studies = load_reports(data), read_studies(data / "train_series").studies
    for way in [("report",), ("key-slices",), ("verify",), ("verify", "packets"), ("verify", "viewer"), ("review",)]:
        usage = estimate_usage(reports, ModelReader(endpoint, *way), data / "log.jsonl", studies=studies)
        rows[", ".join(way)] = {"calls": usage.calls, "input tokens": usage.input, "output tokens": usage.output}
prices = pd.DataFrame(rows).T
assert prices["calls"].tolist() == [1, 1, 1, 5, 11, 3] and prices["input tokens"].idxmax() == "verify, viewer"
prices

# %% [markdown]
# ## Is the model looking?
#
# A reader that is shown images and a report may ignore the images, and nothing in its answers will say so. Three controls on a pilot sample do:
#
# | Control | What changes | What it shows |
# |---|---|---|
# | `repeat` | nothing | the reader's own noise, which the other two must exceed |
# | `report only` | no images | what the images add |
# | `other images` | another study's images, with this study's report | whether the images matter, or only the report |
#
# They show that the images have an influence. They cannot show that the reader looked at the right lesion.
#
# The sample is the first studies in the order of their ids' hashes, so a larger pilot contains a smaller one, and the full run reuses the pilot's
# replies. Each study borrows the images of the next one that is another patient's.


# %%
#| exporti
def _patient(case: Case) -> str:
    return next((stack.header.patient for stack in case.study.stacks), "") or case.id if case.study else case.id


def _arms(cases: Sequence[Case], reader: ModelReader, sample: int) -> dict[str, tuple[ModelReader, list[Case]]]:
    usable = [case for case in cases if (case.report if reader.protocol == "report" else case.study)]
    ordered = sorted(usable, key=lambda case: fingerprint(case.id))
    pilot = ordered[:sample]
    arms = {"main": (reader, pilot), "repeat": (reader, [case._replace(read=1) for case in pilot])}
    if reader.protocol == "report":
        return arms
    if len(set(map(_patient, ordered))) < 2:
        raise InputError("The control with another study's images needs at least two patients. Give more studies.")
    lenders = [
        next(other for other in ordered[at:] + ordered if _patient(other) != _patient(case))
        for at, case in enumerate(pilot)
    ]
    swapped = [case._replace(study=lender.study) for case, lender in zip(pilot, lenders, strict=True)]
    return arms | {"report only": (replace(reader, protocol="report"), pilot), "other images": (reader, swapped)}


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Controls:
    """The readings of every `arm` of a pilot, and what they used."""

    readings: pd.DataFrame
    usage: Usage

    @property
    def changes(self) -> pd.DataFrame:
        """The mean absolute change of probability from the main read, by finding and control. Failed reads are left out."""
        arms = self.readings.pivot(index=["study", "finding"], columns="arm", values="probability")
        change = arms[self.readings["arm"].unique()[1:]].sub(arms["main"], axis=0).abs()
        table = change.groupby("finding").mean().loc[self.readings["finding"].unique()]
        return pd.concat([table, change.mean().to_frame("all").T]).rename_axis(columns=None)


def run_controls(
    reports: "pd.Series[str]", reader: ModelReader, log: str | Path, *, studies: Sequence[Study] = (), sample: int = 20
) -> Controls:
    """Read a sample of studies once as usual, and once under each control."""
    arms = _arms(cases_of(reports, studies, reader), reader, sample)
    with open_line(reader.endpoint, log) as line:
        tables = [read_cases(line, *arm).readings.assign(arm=name) for name, arm in arms.items()]
        return Controls(pd.concat(tables, ignore_index=True), line.usage)


def estimate_controls(
    reports: "pd.Series[str]", reader: ModelReader, log: str | Path, *, studies: Sequence[Study] = (), sample: int = 20
) -> Usage:
    """About what `run_controls` would still use."""
    arms, logged = _arms(cases_of(reports, studies, reader), reader, sample), ReplyLog(log)
    return sum((estimate_cases(logged, *arm) for arm in arms.values()), Usage())


# %% [markdown]
# An invented result shows how to read the table. Effusion moves when the images are swapped, far beyond the noise of a repeat. Contusion does not: for that
# finding, this reader is only repeating the report.

# %%
said = {"main": (0.9, 0.80), "repeat": (0.88, 0.83), "report only": (0.3, 0.82), "other images": (0.1, 0.78)}
readings = pd.DataFrame(
    [
        {"study": "a", "finding": finding, "probability": probability, "arm": arm}
        for arm, pair in said.items()
        for finding, probability in zip(["Effusion", "Contusion"], pair, strict=True)
    ]
)
changes = Controls(readings, Usage()).changes
assert changes.loc["Effusion", "other images"] > 0.7 > 0.05 > changes.loc["Contusion"].max()
changes.round(2)
