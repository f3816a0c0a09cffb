# %% [markdown]
# # Reading with a model
#
# A language model reads any language, and one with vision can add what the report left out. `read_reports` speaks to any server with OpenAI's chat
# interface. It needs `pip install '.[reader]'`.
#
# ```python
# cellmri.read_reports("DATA", "by_model.csv", endpoint="http://127.0.0.1:8000/v1", model="NAME", parameters={"temperature": 0})
# ```
#
# The command has the same options, and the tables below give them in its spelling.
#
# ```
# export OPENAI_API_KEY=...        # only if the server wants one; --key-variable names another variable
# cellmri knee read DATA --out by_model.csv --endpoint http://127.0.0.1:8000/v1 --model NAME --param temperature=0
# cellmri knee oof DATA --out runs/mixed --labels by_model.csv
# ```
#
# The tests use a scripted server, and a real one with a text model that is far too small to read well. **The accuracy of this reader has not been measured,
# and no real vision model has been tried.**
#
# ## What leaves your machine
#
# Nothing, unless you name an endpoint: there is no default, and redirects are not followed. A request holds the rubric, the report **as it is written**, and
# pictures. It holds no study id and no header text. Stacks that declare burnt-in text are not shown. If your reports name patients, or your images
# hold undeclared text, remove that first or use a server of your own.
# The key is never written down. The log and the table hold study ids and quotations, so keep them as you keep the reports.
#
# ## 1. Choose what the model sees
#
# | `--protocol` | The model sees |
# |---|---|
# | `report` | The report. This is the default. |
# | `images` | The images. |
# | `key-slices` | The report, with four slices in each plane. |
# | `verify` | The images, and the report as a draft that may be wrong. |
# | `review` | The images; then the report; then both, for the findings on which they disagree. |
#
# | `--evidence` | Images come as |
# |---|---|
# | `montages` | A sheet of up to sixteen slices for each stack. This is the default. |
# | `packets` | One call for each group of findings, with close views of the places that matter to it. |
# | `viewer` | Montages, and tools for neighbouring slices, a crop, a window and the same place in another stack; at most `--calls` and `--sheets`. |
#
# Images are looked for in `train_series` beside the table, or in `--images`, by study UID, folder name or accession number.
# The slices and boxes that the model cites are written to `NAME.citations.csv`, with their series and their corners in patient millimetres.
#
# ## 2. Price it
#
# A dry run sends nothing. Its tokens are estimates, for the case that every review and the viewer's whole budget are used. `--price` is for a million input
# and output tokens; these prices are made up, and the two studies are **simulated**.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import cellmri
from cellmri.knee.phantom import write_phantom

os.chdir(mkdtemp())
write_phantom("data", studies=2, test_studies=0, pixels=32)

model = {"endpoint": "http://127.0.0.1:8000/v1", "model": "NAME", "dry_run": True, "price": (2, 10)}
for protocol in ("report", "key-slices"):
    print(cellmri.read_reports("data", "by_model.csv", protocol=protocol, **model))
assert not list(Path().glob("by_model*"))

# %% [markdown]
# `--unsure-only` is cheaper still. The rules read first, and only the reports with an unsure or failed reading are sent. The model's answer replaces just
# those readings.

# %%
reports = ["No fracture or synovitis.", "No fracture, synovitis.", "Nessun versamento articolare."]
estimate = cellmri.read_reports(reports, "by_model.csv", unsure_only=True, **model)
assert "2 of 3" in estimate.account
estimate

# %% [markdown]
# ## 3. Run a pilot with controls
#
# `--controls 20` reads only twenty studies: as usual, once more, without the images, and with another patient's images. It prints how far each control moves
# each finding, and writes every arm to `NAME.controls.csv`. If the wrong images move a finding no further than a repeat does, the model is only repeating the
# report. The full run reuses the pilot's replies.
#
# ## When something goes wrong
#
# Every whole reply is in `NAME.log.jsonl` as soon as it arrives, and the same command never pays for it again. Identical reports are paid for once.
#
# | What happens | What the reader does |
# |---|---|
# | A rate limit or a server's error | Waits and tries again, `--retries` times. At most `--concurrency` requests are open. |
# | No answer, a wrong key, a spent quota, or five refusals in a row | Stops with the cause. Run the same command to go on. |
# | You kill it | Loses only the requests that were open. |
# | One request is refused or times out | That study is `failed`, with the cause as its evidence. A rerun asks again. |
# | A reply is cut off, refused or empty | That study is `failed`, with the cause. The reply is not logged, so a rerun asks again. |
# | The server cuts a long prompt and answers anyway, as Ollama does | The same, if its count of input tokens shows the cut. Give the model a longer context. |
# | A reply is not valid | Says why and asks again, `--corrections` times; then `failed`, never 0.5. Raise the number to try further. |
# | The server rejects JSON schemas | Add `--param response_format=null`. Replies are validated either way. |
#
# A sentence in a report may talk a model into a wrong probability. It cannot add a finding, a state or a column.
