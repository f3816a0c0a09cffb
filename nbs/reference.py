# %% [markdown]
# # Reference
#
# `import cellmri` gives one function for each main command, with the command's defaults. Each is imported when it is first used, so the import itself is
# instant.

# %%
#| default_exp __init__

# %%
#| exporti
from importlib import import_module

_HOMES = {
    "track": "cellmri.cells.tracking",
    "link": "cellmri.cells.tracking",
    "train": "cellmri.app.cells_oof",
    "score": "cellmri.cells.metric",
    "review": "cellmri.cells.proofreading",
    "measure": "cellmri.cells.measures",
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
