# %% [markdown]
# # How well do the rules read?
#
# Three checks of the [rule reader](../knee/06_labeller.ipynb). Only the last is on real text, and it is neither radiology nor about knees. **No figure
# here says how well real knee reports are read**: those are harder, and before training you should read the evidence of a few dozen of your own.

# %%
import time
from importlib.resources import files
from pathlib import Path

import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.base.errors import InputError
from cellmri.knee.nlp.negation import is_negated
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
# ## Other wording
#
# `fresh_reports.txt` holds 36 more, also **invented and model-labelled**, by the model that wrote the lexicons. Faults that it exposed have been repaired, so
# this table is not blind either. The fairer figures are those of first readings, before any repair, which cannot be repeated. Five sets of whole reports, this
# one among them, then had 91% to 99% of their states right (85% to 99% of the mentioned ones), and the worst language of any set had 83%. Four sets of
# single sentences, awkward or with rarer words, had 79% to 95% of the mentioned ones right. Expect that or less of new text.

# %%
short = dict(
    zip(["ACL", "MCL", "MM", "LM", "MOA", "LOA", "PF", "EFF", "SYN", "BAK", "CON", "FX"], findings, strict=True)
)
signs = {"+": "positive", "~": "mild", "?": "uncertain", "-": "negative", "*": ""}
rows = []
for line in (Path(files("cellmri")).parent / "nbs/benchmarks/fresh_reports.txt").read_text("utf-8").splitlines()[2:]:
    language, report, states = line.split(" | ")
    stated = {short[state[:-1]]: signs[state[-1]] for state in states.split()}
    rows.append(
        {"language": language, "Report": report.replace("\\n", "\n")} | dict.fromkeys(findings, "unmentioned") | stated
    )
agreement(pd.DataFrame(rows))

# %%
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
assert table["all rows"]["F1"] >= 0.92
pd.DataFrame.from_dict(table, orient="index").round(3)
