# %% [markdown]
# # The `sweep` command
#
# Values are parted by commas. Where a value has commas of its own, as a list of repairs does, semicolons part them instead.

# %%
#| default_exp app.commands.sweep

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.cells_track import dense_option
from cellmri.app.commands.knee import label_options
from cellmri.app.commands.movie_options import movie_options, tag_option
from cellmri.app.commands.options import EXISTING, NEW, folding_options, options, settings_options


# %%
#| exporti
def _varied(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for key, _, values in (text.partition("=") for text in texts):
        if not values.strip():
            raise click.BadParameter(f"'{key}' has no values. Write, for example, train.epochs=10,20.")
        varied.setdefault(key.strip(), []).extend(
            value.strip() for value in values.split(";" if ";" in values else ",")
        )
    return varied


def _seeds(context: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    return [click.IntRange(min=0)(seed, option, context) for seed in text.split(",")] if text else []


def _recipes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


_grid_options = options(
    click.argument("data", type=EXISTING),
    click.option("--out", type=NEW, required=True, metavar="BANK", help="A rerun resumes it, or adds to it."),
    click.option(
        "--recipe",
        "--recipes",
        "recipes",
        multiple=True,
        callback=_recipes,
        metavar="A,B",
        help="Sections of the settings.",
    ),
    click.option("--vary", multiple=True, callback=_varied, metavar="KEY=A,B", help="Try each value. Repeatable."),
    click.option("--seeds", callback=_seeds, metavar="0,1,2", help="Training seeds. The folds stay the same."),
    settings_options,
    folding_options,
)

# %% [markdown]
# Both tasks end in one table, with a row for each arm of the grid. The spread over seeds stands beside the mean, because a smaller difference
# between arms says little. The best of many arms is flattered by the choice, so the others are then compared with it under simultaneous intervals.


# %%
#| exporti
@click.group("sweep")
def sweep() -> None:
    """Run a grid of recipes, settings and seeds into a bank."""


def _run(task: Any, out: Path, **given: Any) -> None:
    from cellmri.app.compare import compare
    from cellmri.app.sweep import sweep

    arms = sweep(task, out=out, **given).groupby("arm")
    table = arms["score"].agg(seeds="size", mean="mean", seed_sd="std")
    table["grade"] = arms["grade"].agg(lambda grades: ", ".join(sorted(set(grades))))
    click.echo(
        table.sort_values("mean", ascending=False).reset_index().to_string(index=False, float_format="%.4f", na_rep="-")
    )
    if len(table) > 1:
        click.echo(f"\n{compare(out)}")
    click.echo(f"\nThe runs are in {out / 'runs'}")


@sweep.command("cells")
@_grid_options
@dense_option
@movie_options
@tag_option
def _cells(**given: Any) -> None:
    """Run `cells oof` at every point of a grid."""
    _run("cells", **given)


@sweep.command("knee")
@_grid_options
@label_options
def _knee(**given: Any) -> None:
    """Run `knee oof` at every point of a grid, and keep the predictions for `blend`."""
    _run("knee", **given)


# %%
probe = click.command()(_grid_options(lambda **given: given))
typed = [
    ".",
    "--out",
    "bank",
    "--seeds",
    "0,1",
    "--vary",
    "link.max_gap=1,3",
    "--vary",
    "repair.steps=prune; prune, gaps",
]
given = probe.main(typed, standalone_mode=False)
assert given["vary"] == {"link.max_gap": ["1", "3"], "repair.steps": ["prune", "prune, gaps"]}
assert given["seeds"] == [0, 1]
given["vary"]
