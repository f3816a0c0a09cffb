# %% [markdown]
# # How well do the rules read?
#
# Four checks of the [rule reader](../knee/06_reports/02_rules.ipynb). Two are on real text, and neither of those is about knees. **No figure
# here says how well real knee reports are read.** Measure that on your own, as the [guide](../guides/reports_to_targets.ipynb) shows.

# %%
import textwrap
import time
from importlib.resources import files
from pathlib import Path

import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.base.errors import InputError
from cellmri.knee.findings import load_findings
from cellmri.knee.labeller import read_reports
from cellmri.knee.nlp.layout import tagged
from cellmri.knee.nlp.negation import is_negated
from cellmri.knee.reports.review import with_intervals
from cellmri.knee.reports.rules import RuleReader

read = RuleReader()
findings = [finding.name for finding in read.findings]


def agreement(table):
    """The share of states that are right, by language: of all scored cells, and of those that the report mentions."""
    found = pd.DataFrame([{name: one.state for name, one in read(report).items()} for report in table["Report"]])
    cells = pd.DataFrame({"wanted": table[findings].stack(), "found": found.stack()}).query("wanted != ''")
    cells["language"] = table["language"][cells.index.get_level_values(0)].to_numpy()
    cells["right"] = cells["wanted"] == cells["found"]
    cells["right, if mentioned"] = cells["right"].where(cells["wanted"] != "unmentioned").astype(float)
    cells = pd.concat([cells, cells.assign(language="all")]).groupby("language", sort=False)
    return cells[["right", "right, if mentioned"]].mean().assign(cells=cells.size()).round(3)


# %% [markdown]
# ## Real notes on another body part
#
# **Real** data: radiologists' notes on lumbar MRI (Sudirman et al. 2019), as typed. The ten findings of `spine_findings.yaml` were written before any
# note was read. Then 100 of the 515 notes were drawn at random and **model-labelled**, before any reader ran on them; `spine_labels.csv` holds their row
# numbers and labels. The findings file has not been changed since. The rules were written by the model that labelled the notes, so they are not blind to
# their style. Their first reading had a precision of 1.00, a recall of 0.93 and a mean F1 of 0.91.

# %%
here = Path(files("cellmri")).parent / "nbs/benchmarks"
labels = pd.read_csv(here / "spine_labels.csv")
notes = pd.read_excel(fetch_dataset("spine-about") / "notes.xlsx").iloc[labels["row"] - 2, 1].set_axis(labels["row"])
spine = read_reports(notes, findings=load_findings(here / "spine_findings.yaml"), expert=labels).scores["experts"]
f1 = (2 / (1 / spine["precision"] + 1 / spine["recall"])).rename("F1")
print(f"Mean F1 over the ten findings: {f1[labels.columns[1:]].mean():.3f}")
with_intervals(spine).join(f1.round(2))

# %% [markdown]
# Nearly all the misses are one synonym: these radiologists call a foramen an "exit canal", which the findings file did not foresee. The notes are short
# and repeat a few sentences, and four of the findings have under five cases.
#
# ## Invented reports in nine languages
#
# These 45 reports are **invented and model-labelled**. No radiologist or native speaker has read them. They were at hand while the reader was written, so
# the figure is **not blind**: it shows that these traps are handled, and no more. They are not distributed, and lie in `checks/` beside `CELLMRI_DATA`.

# %%
checked = pd.read_csv(fetch_dataset("negex").parents[1] / "checks" / "reports.csv", keep_default_na=False)
scores = agreement(checked)
assert scores.loc["all", "right"] >= 0.92 and scores["right"].min() >= 0.85
scores

# %% [markdown]
# The same reports in other layouts: how many of their 540 states change. Removing every line break is the one layout that can lose information, since
# some lines end with no stop.


# %%
def wrapped(width):
    return lambda report: "\n".join(textwrap.fill(line, width) for line in report.splitlines())


layouts = {f"wrapped at {width}": wrapped(width) for width in (30, 45, 60, 80)}
layouts |= {"capitals": str.upper, "capitals, wrapped at 45": lambda report: wrapped(45)(report).upper()}
layouts |= {"on one line": lambda report: report.replace("\n", " ")}
as_written = read_reports(checked["Report"]).to_frame()["state"]
changed = {
    name: (read_reports(checked["Report"].map(lay)).to_frame()["state"] != as_written).sum()
    for name, lay in layouts.items()
}
pd.Series(changed).to_frame("states changed")

# %% [markdown]
# ## Other wording
#
# `fresh_reports.txt` holds 36 more, also **invented and model-labelled**, by the model that wrote the lexicons. Faults that it exposed have been repaired, so
# this table is not blind either. The fairer figures are those of first readings, before any repair, which cannot be repeated. Five sets of whole reports, this
# one among them, then had 91% to 99% of their states right (85% to 99% of the mentioned ones), and the worst language of any set had 83%. Four sets of
# single sentences, awkward or with rarer words, had 79% to 95% of the mentioned ones right. Three sets of sentences that were written to be hard, on
# layout, scope, attachment and grades, had 70 of 71, 60 of 80 and 56 of 70 right; only the last two were written after the rules. Two sets on the chest,
# abdomen, brain, shoulder and spine, with a plain findings file, had 65 of 68 and 59 of 67. None of the 14 errors of the last knee set carried a doubt,
# so a reading without one is no guarantee. These sets are now tests. Expect their figures or less of new text.

# %%
short = dict(
    zip(["ACL", "MCL", "MM", "LM", "MOA", "LOA", "PF", "EFF", "SYN", "BAK", "CON", "FX"], findings, strict=True)
)
signs = {"+": "positive", "~": "mild", "?": "uncertain", "-": "negative", "*": ""}
rows = []
for line in (here / "fresh_reports.txt").read_text("utf-8").splitlines()[2:]:
    language, report, states = line.split(" | ")
    stated = {short[state[:-1]]: signs[state[-1]] for state in states.split()}
    rows.append(
        {"language": language, "Report": report.replace("\\n", "\n")} | dict.fromkeys(findings, "unmentioned") | stated
    )
agreement(pd.DataFrame(rows))

# %%
tagged.cache_clear()  # No sentence is remembered from above.
start = time.process_time()
for report in checked["Report"]:
    read(report)
print(f"{len(checked) / (time.process_time() - start):.0f} reports a second of CPU time, on one core")

# %% [markdown]
# ## Negation in real sentences
#
# **Real** data: English clinical sentences, each with a concept that Chapman and colleagues' annotators marked as affirmed or negated. The scope
# function is the knee reader's own. Its English cues were written with this kind of text in view ("denies"), so this is not blind.
# A concept that is not in its sentence counts as affirmed.

# %%
sentences = pd.read_csv(fetch_dataset("negex") / "annotations.tsv", sep="\t", keep_default_na=False)


def denied(sentence, concept):
    try:
        return is_negated(sentence, concept)
    except InputError:
        return False


sentences["found"] = list(map(denied, sentences["Sentence"], sentences["Concept"]))
sentences["negated"] = sentences["Negation"] == "Negated"
table = {}
for name, rows in {
    "all rows": sentences,
    "without repeats": sentences.drop_duplicates(["Sentence", "Concept"]),
}.items():
    hits, found, negated = (rows["found"] & rows["negated"]).sum(), rows["found"].sum(), rows["negated"].sum()
    table[name] = {
        "rows": len(rows),
        "precision": hits / found,
        "recall": hits / negated,
        "F1": 2 * hits / (found + negated),
    }
assert table["all rows"]["F1"] >= 0.984
pd.DataFrame.from_dict(table, orient="index").round(3)
