# %% [markdown]
# # Commands for where a knee model looks
#
# Check a table of boxes, see which parts a trained model uses, and what its predictions cost.

# %%
#| default_exp app.commands.knee_analysis

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.options import (
    EXISTING,
    NEW,
    device_option,
    findings_option,
    recipe_options,
    trust_option,
)

_COUNT = click.IntRange(min=1)

# %% [markdown]
# ## Before training: do the views show the evidence?
#
# A crop can only help with a lesion that it contains. `boxes` names the bad rows of a table, and
# says how much of each finding's boxes lies in each view.


# %%
#| exporti
@click.command("boxes")
@click.argument("data", type=EXISTING)
@click.argument("tables", type=EXISTING, nargs=-1)
@findings_option
@click.option("--table", type=NEW, metavar="FILE.csv", help="Write a row for each finding.")
@recipe_options
def _boxes(data: Path, tables: tuple[Path, ...], findings: Path | None, table: Path | None, **given: Any) -> None:
    """Check TABLES of boxes or citations (by default the recipe's) against DATA, and say how much of them each view retains."""
    from cellmri.knee.analysis.checks import check_boxes

    click.echo(check_boxes(data, tables, findings=findings, table=table, **given))


# %% [markdown]
# ## After training: is a part used?
#
# A knockout switches one part off in the finished models and scores them again. It needs no training, and so it tells what the models lean on, not
# how well they would have done without the part.


# %%
#| exporti
@click.command("knockouts")
@click.argument("run", type=EXISTING)
@click.argument("parts", nargs=-1)
@click.option("--truth", type=EXISTING, metavar="TRUTH.csv", help="Default: the run's own.")
@device_option
@trust_option
def _knockouts(run: Path, parts: tuple[str, ...], **given: Any) -> None:
    """Score a run out of fold with each of PARTS switched off in turn; by default, every part that can be."""
    from cellmri.knee.analysis.ablation import score_knockouts

    click.echo(score_knockouts(run, parts, **given))


# %% [markdown]
# ## Before submitting: will it finish?
#
# A few studies are timed stage by stage. Preparing studies and running the model can overlap, so the forecast asks how many workers each has.


# %%
#| exporti
@click.command("time")
@click.argument("dicom_dir", type=EXISTING)
@click.option("--model", type=EXISTING, required=True, metavar="RUN", help="A `knee oof` run.")
@click.option("--ensemble", is_flag=True, help="Time the fold models, in place of the final model.")
@click.option("--sample", type=_COUNT, default=8, show_default=True, help="Studies to time.")
@click.option("--studies", type=_COUNT, default=1300, show_default=True, help="Studies to forecast for.")
@click.option("--cpu-workers", type=_COUNT, default=1, show_default=True, help="Workers that prepare studies.")
@click.option("--gpu-workers", type=_COUNT, default=1, show_default=True, help="Workers that run the model.")
@device_option
@trust_option
def _time(dicom_dir: Path, model: Path, studies: int, cpu_workers: int, gpu_workers: int, **given: Any) -> None:
    """Time each stage of prediction on a few studies, and forecast a cohort's runtime."""
    from cellmri.knee.timing import time_prediction

    timing = time_prediction(dicom_dir, model, **given)
    forecast = timing.forecast(studies, cpu_workers=cpu_workers, gpu_workers=gpu_workers)
    click.echo(f"{timing}\n\nForecast for {studies:,} studies, in seconds:\n{forecast.round(1).to_string()}")


COMMANDS = (_boxes, _knockouts, _time)

# %%
from click.testing import CliRunner

print(CliRunner().invoke(_time, ["--help"]).output)
