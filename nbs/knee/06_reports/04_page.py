# %% [markdown]
# # A page to read the readings by
#
# A sentence quoted in a table's cell is hard to judge without its report. So the readings also come as one HTML page, with each report whole and its
# evidence marked. The page is a single file with no script, and loads nothing. It holds the reports' text, and should be kept as they are.

# %%
#| default_exp knee.reports.page

# %%
#| exporti
import re
from collections.abc import Iterator, Mapping
from html import escape

import pandas as pd

from cellmri.knee.nlp.markup import plain_text
from cellmri.knee.reports.review import unsure, with_intervals

# %% [markdown]
# ## Marking the evidence
#
# A quotation has had its wraps undone, and may join a label to an item further down. So each of its parts is sought by its words alone, after the part
# before. Where two findings share words, the colour is that of the first, and unsure readings come first.


# %%
#| exporti
def _spans(text: str, evidence: str) -> Iterator[tuple[int, int]]:
    for quote in re.sub(r"^\((corrected|confirmed)\)", "", evidence).split(" | "):
        end = 0
        for words in filter(None, (re.findall(r"\w+", part) for part in [quote, *quote.split(": ")])):
            if found := re.compile(r"(?<!\w)" + r"\W+".join(words) + r"(?!\w)", re.IGNORECASE).search(text, end):
                yield found.span()
                end = found.end()
                if words == re.findall(r"\w+", quote):
                    break


def marked(report: str, readings: pd.DataFrame) -> str:
    """A report as HTML, with the evidence of its readings marked."""
    text, html, at = plain_text(report), "", 0
    found = [(*span, row) for row in readings.to_dict("records") for span in _spans(text, row["evidence"])]
    for start, end, row in sorted(found, key=lambda one: one[0]):
        if end > at:
            about = "; ".join(f"{other['finding']}: {other['state']}" for first, _, other in found if first == start)
            kind, start = "unsure" if row["doubt"] else row["state"], max(start, at)
            html += (
                f'{escape(text[at:start])}<mark class="{kind}" title="{escape(about)}">{escape(text[start:end])}</mark>'
            )
            at = end
    return html + escape(text[at:])


# %% [markdown]
# ## The page
#
# Reports with an unsure reading come first, then those that failed, then the rest. A page shows at most a thousand, which is more than anybody reads and
# few enough to open at once.

# %%
#| exporti
_STYLE = """
.readings { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; background: white; max-width: 72rem; margin: auto; padding: 0 1rem }
.readings section { display: grid; grid-template-columns: 3fr 2fr; gap: 0 2rem; border-top: 1px solid #d9dee3; padding: .6rem 0 }
.readings h3 { grid-column: 1 / -1; margin: 0; font-size: 1rem }
.readings section p { white-space: pre-wrap; overflow-wrap: anywhere; margin: .3rem 0 }
.readings ul { list-style: none; margin: .3rem 0; padding: 0 }
.readings td, .readings th { padding: .15rem .7rem; text-align: right }
.readings mark { background: #e4e7eb; color: inherit; border-radius: 3px; padding: 0 2px }
.readings .positive { background: #f9c9c0 } .readings .mild, .readings .uncertain { background: #e6d7f5 }
.readings .negative { background: #cfe5f5 } .readings .unsure { background: #ffe680 }
"""


def _section(study: str, report: str, readings: pd.DataFrame) -> str:
    rows = readings[(readings["state"] != "unmentioned") | (readings["evidence"] != "")]
    rows = rows.sort_values("doubt", key=lambda doubt: doubt == "", kind="stable")
    read, items = rows[rows["state"] != "failed"], ""
    for row in read.to_dict("records"):
        state = f'<mark class="{"unsure" if row["doubt"] else row["state"]}">{row["state"]}</mark>'
        checked = "".join(re.findall(r"^\((?:corrected|confirmed)\)", row["evidence"]))
        items += f"<li>{escape(row['finding'])}: {state} {row['probability']:.2f} <i>{escape(row['doubt'])}{checked}</i></li>"
    items += "".join(f"<li>Failed: {escape(cause)}</li>" for cause in rows["evidence"].drop(read.index).unique())
    return f"<section><h3>{escape(study)}</h3><p>{marked(report, read)}</p><ul>{items}</ul></section>"


def readings_html(
    reports: "pd.Series[str]", readings: pd.DataFrame, scores: Mapping[str, pd.DataFrame], most: int
) -> str:
    """The first `most` reports with their readings, under the scores."""
    doubted, failed = unsure(readings), readings[readings["state"] == "failed"]
    written = reports.index[reports != ""]
    order = [study for study in dict.fromkeys([*doubted["study"], *failed["study"], *written]) if study in written][
        :most
    ]
    own = dict(list(readings[readings["study"].isin(order)].groupby("study")))
    summary = (
        f"<p>{len(reports):,} reports. {len(doubted):,} readings are <mark class='unsure'>unsure</mark>, in "
        f"{doubted['study'].nunique():,} reports, which come first. {len(order):,} reports are shown.</p>"
    )
    tables = "".join(
        f"<h3>Against the {name}, with 95% intervals</h3>{with_intervals(table).to_html(border=0, index_names=False)}"
        for name, table in scores.items()
    )
    sections = "".join(_section(study, reports[study], own[study]) for study in order)
    return f'<style>{_STYLE}</style><div class="readings">{summary}{tables}{sections}</div>'


def readings_page(
    reports: "pd.Series[str]", readings: pd.DataFrame, scores: Mapping[str, pd.DataFrame], corrections: str
) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Readings</title>'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f'<div class="readings"><h1>Readings</h1><p>To confirm or correct a reading, fill in its <code>state</code> in '
        f"<code>{escape(corrections)}</code>, or add a row for it, and read again. For research, not for patient care.</p></div>"
        f"{readings_html(reports, readings, scores, most=1000)}</html>"
    )


# %% [markdown]
# Two invented reports. What looks like markup in a report stays text.

# %%
from IPython.display import HTML

from cellmri.knee.reports.rules import read_with_rules

reports = pd.Series(
    {
        "a": "No evidence of:\n- fracture\n- synovitis\nLarge effusion <see note>.",
        "b": "The ACL is wavy. There is a\ntear.",
    }
)
shown = readings_html(reports, read_with_rules(reports), {}, most=2)
assert shown.index("<h3>b") < shown.index("<h3>a") and ">There is a\ntear</mark>" in shown and "<see" not in shown
HTML(shown)
