# %% [markdown]
# # The command that converts lineages
#
# `convert` reads any format that we know, and writes any other.

# %%
#| default_exp app.commands.cells_convert

# %%
#| exporti
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.cells_track import format_option, tag_option, voxel_option
from cellmri.app.commands.options import EXISTING, NEW, refuse_overwriting
from cellmri.base.errors import InputError, first_few

# %% [markdown]
# Some formats count voxels, and the Cell Tracking Challenge's needs the size of the images. A lineage may know neither, so `--movie` lends them.
# One lineage and one movie belong together whatever they are called; several are paired by name.


# %%
#| exporti
@click.command("convert")
@click.argument("source", type=EXISTING, metavar="IN")
@click.argument("out", type=NEW)
@voxel_option
@format_option
@click.option("--movie", type=EXISTING, help="Their movie (or movies): gives the voxel, and the size of ctc's images.")
@tag_option
def _convert(source: Path, out: Path, voxel: Any, format: str | None, movie: Path | None, tag: str | None) -> None:
    """Write lineages in another format. IN may also come from Mastodon, TrackMate or the Cell Tracking Challenge."""
    from cellmri.cells.formats import read_lineages, write_lineages
    from cellmri.cells.io.annotations import with_tag
    from cellmri.cells.movies import in_image, in_world, open_movies

    refuse_overwriting(out, source)
    videos, movies = read_lineages(source, voxel), open_movies(movie, voxel, 0) if movie else {}
    videos = {name: with_tag(lineage, tag) if tag else lineage for name, lineage in videos.items()}
    if len(videos) == len(movies) == 1:
        movies = dict(zip(videos, movies.values(), strict=True))
    if movie and (absent := [name for name in videos if name not in movies]):
        raise InputError(f"{movie} has no movie called {first_few(absent)}. Its movies are {first_few(movies)}.")
    for name in videos.keys() & movies.keys():
        videos[name] = replace(
            in_world(in_image(videos[name], movies[name]), movies[name]), voxel_um=movies[name].voxel_um
        )
    write_lineages(videos, out, format, shapes={name: one.shape for name, one in movies.items()})
    click.echo(f"{out}: {next(iter(videos.values())) if len(videos) == 1 else f'{len(videos)} videos'}")


COMMANDS = [_convert]
