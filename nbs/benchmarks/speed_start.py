# %% [markdown]
# # How long a command takes to start
#
# People type the short commands many times in a row, and what they then wait for is imports. So each is run here as a new process on a tiny **simulated**
# input, from its start to its printed result. The yardstick is `python -c "import pandas"`, which no tool that reads a table into a DataFrame can beat,
# and the target is three times that. Times are CPU seconds, the least of five runs taken in turn, so that other work on the machine counts for little.

# %%
import resource
import subprocess
import sys
from pathlib import Path

import pandas as pd

from cellmri.cells.formats import write_lineages
from cellmri.cells.lineage import sketch
from cellmri.knee.phantom import write_phantom

for name in ("lineage.csv", "lineage.geff"):
    write_lineages(sketch("0:0 1:0 2:5", "1:0 2:-5"), name)
studies = pd.DataFrame({"study": list("abcdefgh")})
studies.assign(ACL=[0.1, 0.8, 0.3, 0.6, 0.7, 0.9, 0.2, 0.4]).to_csv("predictions.csv", index=False)
studies.assign(ACL=[0, 1] * 4).to_csv("truth.csv", index=False)
studies.assign(Report="Large effusion. The ACL is intact.").to_csv("reports.csv", index=False)
write_phantom(Path("knees"), 1, test_studies=0, experts=0, pixels=24)

CELLMRI = [sys.executable, "-c", "from cellmri.app.cli import main; main()"]
lines = [
    "--help",
    "cells score lineage.csv lineage.csv",
    "cells score lineage.geff lineage.geff",
    "auc predictions.csv truth.csv",
    "knee read reports.csv --out readings.csv",
    "knee inspect knees/train_series",
]
commands = {"import pandas": [sys.executable, "-c", "import pandas"]} | {line: CELLMRI + line.split() for line in lines}


def cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


seconds = pd.DataFrame({name: cpu_seconds(command) for name, command in commands.items()} for _ in range(5)).min()
print(pd.DataFrame({"CPU seconds": seconds, "times pandas": seconds / seconds["import pandas"]}).round(2))

# %% [markdown]
# These commands stay quick because they load no library that they do not use: no torch, plotting or scikit-learn, and no reader of a format that is not
# at hand. `tests/app/test_start.py` holds them to that. The time of `knee inspect` includes its contact sheet.
