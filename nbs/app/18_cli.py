# %% [markdown]
# # The `cellmri` command
#
# The root gathers the commands, and is the one place where errors become messages: a user's mistake, or a refusal by the operating
# system, ends in one line and a non-zero status.
#
# Importing pandas and SciPy makes some hundred thousand objects that live to the end. Python's collector would search them for garbage again and again,
# and once more at exit, which is a good part of a short command's time. So it is asked to look less often, and not at all at exit.

# %%
#| default_exp app.cli

# %%
#| exporti
import atexit
import gc
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from cellmri.app.commands import (
    blend,
    cells_convert,
    cells_edits,
    cells_lineages,
    cells_score,
    cells_track,
    demo,
    evidence,
    kaggle,
    knee,
    knee_analysis,
    knee_reports,
    sweep,
)
from cellmri.app.commands.options import guard, offer_table_options
from cellmri.base.errors import InputError, InputWarning


# %%
#| exporti
class _Root(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        gc.set_threshold(10_000, 100)
        atexit.register(gc.freeze)
        # jsonschema would spend two seconds on this grammar of addresses, which no notebook needs.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
        return super().__call__(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", InputWarning)
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(context)
            except InputError as error:
                raise click.ClickException(str(error)) from None
            except MemoryError:
                raise click.ClickException("Out of memory. Use fewer --workers, or a part of the data.") from None
            except BrokenPipeError:
                raise
            except OSError as error:
                where = error.filename2 or error.filename
                raise click.ClickException(f"{where}: {error.strerror}." if where else str(error)) from None


# %%
#| exporti
@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="cellmri")
def main() -> None:
    """Cell lineages and knee MRI findings from weak labels, with out-of-fold proof of what helped.

    For research, not for patient care.
    """


# %% [markdown]
# Each notebook of commands offers its own, and the tree is put together here. A command imports what it needs only when it runs, so `--help` never
# waits for NumPy or torch. Every command then gets what [all of them share](17_commands/00_options.ipynb): the rule on replacing files, and the options
# for tables.

# %%
#| exporti
_TREE: dict[click.Group, list[click.Command]] = {
    cells_track.cells: [
        *cells_score.COMMANDS,
        *cells_convert.COMMANDS,
        *cells_edits.COMMANDS,
        *cells_lineages.COMMANDS,
    ],
    knee.knee: [*knee_reports.COMMANDS, *knee_analysis.COMMANDS],
    main: [
        cells_track.cells,
        knee.knee,
        *evidence.COMMANDS,
        *blend.COMMANDS,
        sweep.sweep,
        kaggle.kaggle,
        demo.demo,
    ],
}
for _group, _commands in _TREE.items():
    for _command in _commands:
        _group.add_command(_command)


def commands_of(group: click.Group) -> Iterator[click.Command]:
    for command in group.commands.values():
        yield from commands_of(command) if isinstance(command, click.Group) else [command]


for _command in commands_of(main):
    offer_table_options(_command)
    guard(_command)

# %% [markdown]
# ## Data sets


# %%
#| exporti
@main.group("data")
def _data() -> None:
    """The public data sets that the project uses."""


@_data.command("list")
def _list() -> None:
    """List the sets, and verify those that are here (under CELLMRI_DATA, or in your cache)."""
    from cellmri.base.datasets import list_datasets

    for row in list_datasets().itertuples():
        click.echo(f"{row.name} [{row.state}]\n  {row.about}\n  {row.credit}; {row.licence}")


@_data.command("fetch")
@click.argument("name")
def _fetch(name: str) -> None:
    """Download and verify a set, and print its folder."""
    from cellmri.base.datasets import fetch_dataset

    click.echo(fetch_dataset(name))


# %%
from click.testing import CliRunner

result = CliRunner().invoke(main, ["data", "fetch", "drosofila"])
assert result.exit_code == 1
assert result.output == "Error: There is no data set 'drosofila'. Did you mean 'drosophila'?\n"
print(result.output, CliRunner().invoke(main, ["--help"], prog_name="cellmri").output, sep="\n")
