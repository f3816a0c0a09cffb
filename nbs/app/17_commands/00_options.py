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
from functools import wraps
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
    click.option("--fold", type=int, metavar="K", help="Run just this fold. The last one brings the final model."),
    click.option(
        "--seeds",
        type=click.IntRange(1, 100),
        default=1,
        metavar="N",
        help="Train under N seeds, so that `compare` can measure training noise.",
    ),
    folding_options,
)

# %%
probe = click.command()(oof_options(lambda **given: given))
given = probe.main([".", "--out", "run", "--devices", "0,1", "--no-final"], standalone_mode=False)
assert given["devices"] == ("0", "1") and given["final"] is False

# %% [markdown]
# ## Where results go
#
# Every command obeys the [rule on replacing files](../../base/04_files.ipynb), and none has to know of it. A parameter of the type `NEW` is an output, and any
# other path is an input. `guard` gives a command with outputs its `--overwrite`, and checks them all before the command starts.
#
# An output's placeholder in the help says what kind it is. A `RUN` or `BANK` is resumed, a `DIR` is written into, and a log is added to. None of those is
# replaced as a whole, so the rule is applied to each file that goes into them.


# %%
#| exporti
_RESUMED, _ADDED_TO = ("RUN", "NEW_RUN"), ("BANK", "DIR", "FILE.jsonl")


def _given(context: click.Context, parameter: click.Parameter) -> list[Path]:
    value = context.params.get(parameter.name or "")
    names_files = isinstance(parameter.type, click.Path) or "FILE" in (parameter.metavar or "")
    values = value if isinstance(value, tuple | list | dict) else [value]
    return [Path(one) for one in values if isinstance(one, Path) or (names_files and isinstance(one, str) and one)]


def guard(command: click.Command) -> None:
    """Put a command's outputs under the rule on replacing files."""
    kinds = {one: one.metavar or one.human_readable_name for one in command.params if one.type is NEW}
    if not kinds or (work := command.callback) is None:
        return

    @wraps(work)
    def guarded(overwrite: bool, **given: Any) -> Any:
        from cellmri.base.files import refuse_finished, refuse_input, writing

        context = click.get_current_context()
        inputs = [path for one in command.params if one not in kinds for path in _given(context, one)]
        outputs = [(path, kind) for one, kind in kinds.items() for path in _given(context, one)]
        whole = [path for path, kind in outputs if kind not in _RESUMED + _ADDED_TO]
        with writing(*whole, inputs=inputs, overwrite=overwrite):
            for path, kind in outputs:
                if path.is_file():
                    refuse_input(path)
                refuse_finished(path / "*" if kind in ("BANK", "DIR") else path)
            return work(**given)

    command.callback = guarded
    about = "Replace an output that cellmri did not write, or that was changed. Never an input or a finished run."
    command.params.append(click.Option(["--overwrite"], is_flag=True, help=about))


# %% [markdown]
# Here a command is aimed at a file of the user's.

# %%
from tempfile import TemporaryDirectory

from click.testing import CliRunner


@click.command()
@click.option("--out", type=NEW)
def track(out):
    click.echo("An hour of work.")


guard(track)
with TemporaryDirectory() as folder:
    (truth := Path(folder, "truth.csv")).write_text("id,t,y,x,parent")
    refused = CliRunner().invoke(track, ["--out", str(truth)])
    assert not refused.output and CliRunner().invoke(track, ["--out", str(truth), "--overwrite"]).output
    print(str(refused.exception).replace(f"{folder}/", ""))

# %% [markdown]
# A picture's name is checked early too, since matplotlib would only object when it comes to save.


# %%
#| exporti
def check_picture(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: the name of a picture must end in .png, .pdf or .svg.")


def save_picture(drawn: "Figure", path: Path) -> None:
    from cellmri.base.files import atomic

    with atomic(path) as draft:
        drawn.savefig(draft, dpi=150)


# %% [markdown]
# ## How tables are read
#
# Any command that is given a path may find a table there. So `offer_table_options` gives each of them the three options that say
# [how to read one](../../base/05_columns.ipynb).


# %%
#| exporti
def _by_name(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") if "=" in text else ("", "", text) for text in texts]
    if option.name == "table_columns" and not all(role and name for role, _, name in pairs):
        raise click.BadParameter("Write the role and then the column, as in z=Depth or patient=none.")
    for _, _, name in pairs if option.name == "table_encoding" else ():
        try:
            "x".encode(name)
        except LookupError:
            raise click.BadParameter(f"There is no encoding '{name}'. Usual ones are cp1252 and utf-16.") from None
    return {Path(key).name: value for key, _, value in pairs}


def offer_table_options(command: click.Command) -> None:
    if not any(one.type is EXISTING for one in command.params) or (work := command.callback) is None:
        return

    @wraps(work)
    def told(table_columns: Any, table_sheet: Any, table_encoding: Any, **given: Any) -> Any:
        from cellmri.base.columns import reading

        with reading(table_columns, table_sheet, table_encoding):
            return work(**given)

    command.callback = told
    for flag, name, metavar, about in (
        (
            "--column",
            "columns",
            "ROLE=NAME",
            "A table's t, z, y, x, id, parent, study, patient or site. NAME may be none.",
        ),
        ("--sheet", "sheet", "[TABLE=]NAME", "The sheet of a workbook."),
        ("--encoding", "encoding", "[TABLE=]NAME", "Of your tables, or of one, if not UTF-8: cp1252, utf-16, ..."),
    ):
        command.params.append(
            click.Option([flag, f"table_{name}"], multiple=True, callback=_by_name, metavar=metavar, help=about)
        )
