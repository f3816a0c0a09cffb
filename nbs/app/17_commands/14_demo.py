# %% [markdown]
# # The demo
#
# Both tasks from start to end, on data that is simulated on the spot. The demo runs the very commands that a user would type, and prints each before it does,
# so its transcript is the shortest tutorial there is. Run again, it resumes.

# %%
#| default_exp app.commands.demo

# %%
#| exporti
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from cellmri.app.commands.options import NEW
from cellmri.base.files import atomic


# %%
#| exporti
def _type(out: Path, command: str) -> None:
    """Run a command in which `OUT` stands for the task's folder."""
    arguments = [word.replace("OUT", str(out), 1) for word in command.split()]
    click.secho(f"\n$ cellmri {shlex.join(arguments)}", bold=True)
    click.get_current_context().find_root().command.main(arguments, standalone_mode=False)


def _simulated(folder: Path, write: Callable[[Path], object]) -> Path:
    if not folder.exists():
        click.echo(f"\nWriting SIMULATED data to {folder}. No figure below says anything about real specimens.")
        with atomic(folder) as draft:
            write(draft)
    return folder


# %% [markdown]
# The cell demo tracks one unseen embryo twice: with no labels, and with costs fitted on the other embryos' sparse annotations.
# Both are scored against its complete
# lineage, which only a simulation has. The knee demo goes from DICOM files and reports to a submission.


# %%
#| exporti
def _cells(out: Path, small: bool) -> None:
    from cellmri.cells.simulate import Simulation, simulate_embryos

    simulation = (
        Simulation(shape=(8, 12, 48, 48), annotated=0.3)
        if small
        else Simulation(shape=(24, 20, 80, 80), annotated=0.15)
    )
    embryos, folds = (2, 2) if small else (6, 3)
    _simulated(
        out / "data", partial(simulate_embryos, simulation=simulation, embryos=embryos, videos=1, test_embryos=1)
    )
    new = f"embryo{embryos}_0"
    _type(out, f"cells track OUT/data/test/{new}.zarr --out OUT/untrained.geff --plot OUT/tracks.png")
    _type(out, f"cells score OUT/untrained.geff OUT/data/complete/{new}.geff")
    _type(out, f"cells oof OUT/data/train --out OUT/run --recipe blobs --folds {folds}")
    _type(out, "cells track OUT/data/test --model OUT/run --out OUT/submission.csv --format kaggle")
    _type(out, f"cells score OUT/submission.csv OUT/data/complete/{new}.geff")


def _knee(out: Path, small: bool) -> None:
    from cellmri.knee.phantom import write_phantom

    studies, experts, options = (
        (16, 8, "--folds 2 --set knee-quick.train.epochs=2") if small else (240, 48, "--folds 3")
    )
    _simulated(out / "data", partial(write_phantom, studies=studies, experts=experts, test_studies=2))
    _type(out, "knee inspect OUT/data/test_series --sheets OUT/contact-sheets")
    _type(out, f"knee oof OUT/data --out OUT/run --recipe knee-quick {options}")
    _type(out, "knee predict OUT/data/test_series --model OUT/run --out OUT/submission.csv")


@click.command("demo")
@click.argument("task", type=click.Choice(["cells", "knee"]), required=False)
@click.option("--out", type=NEW, required=True, metavar="DIR", help="Where the data and the results go.")
@click.option("--small", is_flag=True, help="Just enough data to check an installation. The scores mean nothing.")
def demo(task: str | None, out: Path, small: bool) -> None:
    """Both tasks, or one, end to end on simulated data. Nothing is downloaded."""
    tasks = {name: run for name, run in {"cells": _cells, "knee": _knee}.items() if task in (None, name)}
    for name, run in tasks.items():
        run(out / name, small)
    reports = " and ".join(str(out / name / "run" / "report.html") for name in tasks)
    click.secho(f"\nDone, on simulated data. Open {reports}", bold=True)


# %%
from click.testing import CliRunner

assert "[cells|knee]" in CliRunner().invoke(demo, ["--help"]).output
