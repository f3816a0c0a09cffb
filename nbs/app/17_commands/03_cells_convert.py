# %% [markdown]
# # The command that converts lineages
#
# `convert` reads any format that we know, and writes any other.

# %%
#| default_exp app.commands.cells_convert

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.movie_options import format_option, movie_options, tag_option
from cellmri.app.commands.options import EXISTING, NEW

# %% [markdown]
# With `--masks`, the Cell Tracking Challenge's layout gets your own outlines in place of balls, and `--masks-out` paints them by any lineage's tracks.


# %%
#| exporti
@click.command("convert")
@click.argument("source", type=EXISTING, metavar="IN")
@click.argument("out", type=NEW)
@format_option
@click.option("--movie", type=EXISTING, help="Their movie (or movies): gives the voxel and the size of the images.")
@click.option("--masks", type=EXISTING, help="Their label images: gives ctc its outlines.")
@click.option("--masks-out", type=NEW, metavar="FILE", help="Also write the masks, numbered by track (.tif or .zarr).")
@movie_options
@tag_option
def _convert(out: Path, **given: Any) -> None:
    """Write lineages in another format. IN may also come from Mastodon, TrackMate or the Cell Tracking Challenge."""
    from cellmri.cells.masks import convert

    videos = convert(out=out, **given)
    click.echo(f"{out}: {next(iter(videos.values())) if len(videos) == 1 else f'{len(videos)} videos'}")


COMMANDS = [_convert]

# %%
print(_convert.get_help(click.Context(_convert, info_name="cellmri cells convert")))
