# %% [markdown]
# # Options that say how to read a movie
#
# Every command that opens a movie takes the same options, and hands them to [`open_movie`](../../cells/04_movies.ipynb) under the same names. So a message that
# advises one of them can always be followed.

# %%
#| default_exp app.commands.movie_options

# %%
#| exporti
import click

from cellmri.app.commands.options import options

POSITIVE = click.FloatRange(min=0, max=1e12, min_open=True)
voxel_option = click.option(
    "--voxel",
    type=float,
    nargs=3,
    metavar="Z Y X",
    help="In µm. Overrides a movie's own; scales a table that has no unit.",
)
channel_option = click.option("--channel", type=click.IntRange(min=0), metavar="N", help="The cells' channel, from 0.")
movie_options = options(
    voxel_option,
    click.option("--pixels", is_flag=True, help="The movie has no calibration: work in pixels."),
    channel_option,
    click.option("--position", metavar="N|NAME", help="One of the file's stage positions, scenes or images."),
    click.option("--axes", metavar="tzyx", help="The file's axes, where it does not name them or names them wrongly."),
)
tag_option = click.option(
    "--tag", metavar="[SET:]LABEL", help="Of a Mastodon project, use only the spots with this tag."
)
format_option = click.option(
    "--format",
    type=click.Choice(["table", "geff", "kaggle", "napari", "networkx", "trackmate", "ctc"]),
    help="By default, as the name suggests.",
)

# %%
probe = click.command()(movie_options(lambda **given: given))
probe.main(["--position", "B/2/0", "--axes", "tcyx", "--pixels"], standalone_mode=False)
