# %% [markdown]
# # Options that commands share
#
# The command line is a thin layer: each command reads its options, calls one public function and prints the result. Commands import the
# library only when they run, so `--help` answers at once. Both tasks' `oof` commands take the same options, which are declared here once.

# %%
#| default_exp app.commands.options

# %%
#| exporti
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cellmri.base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Command = Callable[..., Any]
EXISTING = click.Path(exists=True, path_type=Path)
NEW = click.Path(path_type=Path)


# %%
#| exporti
def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several click options as one decorator, listed in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


# %% [markdown]
# Some options act in a callback, so that no command has to handle them.
# `--scheduler` opens the cluster, and `--trust-code` sets its variable, each for just as long as
# the command runs.


# %%
#| exporti
def _split_devices(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(device.strip() for device in text.split(",")) if text else ()


def _open_cluster(context: click.Context, option: click.Parameter, address: str | None) -> None:
    if address:
        from cellmri.base.workers import cluster

        context.with_resource(cluster(address))


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", callback=_open_cluster, expose_value=False, help="Run on this Dask cluster."
)

settings_options = options(
    click.option("--settings", type=EXISTING, metavar="FILE", help="Your own recipes, laid over the built-in ones."),
    click.option("--set", "overrides", multiple=True, metavar="SECTION.KEY=VALUE", help="Change one setting."),
)


def _trust(context: click.Context, option: click.Parameter, given: bool) -> None:
    """Through the environment, so that the notebooks of this command hear of it too."""
    if given:
        os.environ["CELLMRI_TRUST_CODE"] = "1"
        context.call_on_close(lambda: os.environ.pop("CELLMRI_TRUST_CODE"))


trust_option = click.option(
    "--trust-code",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_trust,
    help="Execute the Python files in someone else's run. Read its code folder first.",
)
recipe_options = options(
    click.option("--recipe", metavar="NAME", help="A section of the settings."),
    settings_options,
)

findings_option = click.option(
    "--findings", type=EXISTING, metavar="FILE", help="Your own findings, in place of the twelve."
)
device_option = click.option(
    "--device", metavar="NAME", help="cpu, cuda or a GPU's number. Default: a GPU if there is one."
)

# %% [markdown]
# `sweep` shares the options that say how folds are made and run. `oof` adds those that name one run.

# %%
#| exporti
folding_options = options(
    click.option("--folds", metavar="K|FILE.csv", help="How many folds, or a table of your own."),
    click.option("--group-by", metavar="UNIT", help="The unit that folds keep whole."),
    click.option("--final/--no-final", default=True, help="Also fit a model on all the data."),
    click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Folds to run at once."),
    click.option(
        "--devices",
        callback=_split_devices,
        metavar="0,1",
        help="GPUs, one fold each (default: all); cpu; or, on a cluster, gpu.",
    ),
    scheduler_option,
)

oof_options = options(
    click.argument("data", type=EXISTING),
    click.option("--out", type=NEW, required=True, metavar="RUN", help="The run folder. A rerun resumes it."),
    recipe_options,
    click.option("--fold", type=int, metavar="K", help="Run just this fold."),
    folding_options,
)

# %%
probe = click.command()(oof_options(lambda **given: given))
given = probe.main([".", "--out", "run", "--devices", "0,1", "--no-final"], standalone_mode=False)
assert given["devices"] == ("0", "1") and given["final"] is False

# %% [markdown]
# ## Where results go
#
# A slip in an output's name must cost neither an input nor an hour of work, so names are checked first. An output may not be an input, under any
# of its names, nor a folder that holds one.


# %%
#| exporti
def refuse_overwriting(out: Path | None, *inputs: Path | None) -> None:
    if out is None:
        return
    for path in filter(None, inputs):
        if path.resolve().is_relative_to(out.resolve()) or (out.exists() and path.exists() and out.samefile(path)):
            raise InputError(f"{out} would overwrite the input. Choose another name.")


def check_picture(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: the name of a picture must end in .png, .pdf or .svg.")


def save_picture(drawn: "Figure", path: Path) -> None:
    from cellmri.base.files import atomic

    with atomic(path) as draft:
        drawn.savefig(draft, dpi=150)


# %%
from tempfile import TemporaryDirectory

import pytest

with TemporaryDirectory() as folder:
    truth, alias = Path(folder, "truth.csv"), Path(folder, "alias.csv")
    truth.touch()
    alias.hardlink_to(truth)
    refuse_overwriting(Path(folder, "scores.csv"), truth, None)
    for out in (truth, alias, Path(folder)):
        with pytest.raises(InputError, match="would overwrite"):
            refuse_overwriting(out, truth)
