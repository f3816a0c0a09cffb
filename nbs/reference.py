# %% [markdown]
# # Reference
#
# `import cellmri` gives one function for each main command, with the command's defaults. Each takes paths, or the arrays and DataFrames that you already
# hold, and returns a value that displays itself and has `to_frame()`. A function is imported when it is first used, so the import itself is instant.

# %%
#| default_exp __init__

# %%
#| exporti
#| code-fold: true
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # For editors and type checkers.
    from cellmri.app.cells_oof import cells_oof as cells_oof
    from cellmri.app.cells_oof import train as train
    from cellmri.app.compare import auc as auc
    from cellmri.app.compare import blend as blend
    from cellmri.app.compare import compare as compare
    from cellmri.app.knee_oof import knee_oof as knee_oof
    from cellmri.app.viewer import proofread as proofread
    from cellmri.cells.measures.measure import measure as measure
    from cellmri.cells.metric import score as score
    from cellmri.cells.proofreading.review import review as review
    from cellmri.cells.tracking.link import link as link
    from cellmri.cells.tracking.track import track as track
    from cellmri.knee.budget import predict as predict
    from cellmri.knee.inspection import inspect as inspect
    from cellmri.knee.labeller import read_reports as read_reports

_HOMES = {
    "track": "cellmri.cells.tracking.track",
    "link": "cellmri.cells.tracking.link",
    "train": "cellmri.app.cells_oof",
    "score": "cellmri.cells.metric",
    "review": "cellmri.cells.proofreading.review",
    "proofread": "cellmri.app.viewer",
    "measure": "cellmri.cells.measures.measure",
    "cells_oof": "cellmri.app.cells_oof",
    "read_reports": "cellmri.knee.labeller",
    "inspect": "cellmri.knee.inspection",
    "knee_oof": "cellmri.app.knee_oof",
    "predict": "cellmri.knee.budget",
    "auc": "cellmri.app.compare",
    "compare": "cellmri.app.compare",
    "blend": "cellmri.app.compare",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"cellmri has no '{name}'. It has {', '.join(_HOMES)}.")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(_HOMES)


# %%
#| code-fold: true
from inspect import getdoc, signature

from IPython.display import Markdown

import cellmri


def entry(name):
    function = getattr(cellmri, name)
    parameters = [part.replace(annotation=part.empty) for part in signature(function).parameters.values()]
    call = signature(function).replace(parameters=parameters, return_annotation=signature(function).empty)
    return f"## {name}\n\n```python\ncellmri.{name}{call}\n```\n\n{getdoc(function)}\n"


assert all(getdoc(getattr(cellmri, name)) for name in dir(cellmri))
Markdown("\n".join(map(entry, _HOMES)))

# %% [markdown]
# ## What else is public
#
# Whatever the README and the guides show: commands, options, settings keys, files, and the names that they import. `tests/public_api.txt` lists them, and a
# test keeps each working. Everything else may move.
