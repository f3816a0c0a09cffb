# %% [markdown]
# # Limits
#
# A damaged header can claim a billion frames, and a column of time stamps can be mistaken for frame numbers. Believing either ends in
# a machine that swaps for an hour. So sizes are checked against stated limits *before* anything of that size is allocated. Each
# limit lies well above real use.

# %%
#| default_exp base.limits

# %%
#| exporti
from typing import NamedTuple

from cellmri.base.errors import InputError


# %%
#| exporti
class Limit(NamedTuple):
    most: int
    what: str
    usual: str
    remedy: str

    def check(self, size: int, source: object) -> None:
        if size > self.most:
            raise InputError(f"{source} has {size:,} {self.what}, and the limit is {self.most:,}. {self.remedy}")


TABLE_BYTES = Limit(4 * 10**9, "bytes in one table", "300 MB for a whole submission", "Split it by video.")
GRAPH_ROWS = Limit(10**8, "nodes or edges in one graph", "80,000 nodes a video", "Check the file, or split it in time.")
DETECTIONS = Limit(10**7, "detections to link", "80,000 a video", "Link a range of frames or a region at a time.")
FRAME_DETECTIONS = Limit(10**6, "detections in one frame", "780", "Check that t holds the frame's number.")
FRAMES = Limit(10**6, "frames", "100", "Check the order of its axes, or split it in time.")
FRAME_VOXELS = Limit(10**11, "voxels in one frame", "4 million", "Check its header, or use a coarser level.")
READ_VOXELS = Limit(2 * 10**9, "voxels to read at once", "4 million", "Use a region, or a coarser level.")
MATCH_PAIRS = Limit(
    10**8, "pairs of nodes within reach", "2,000 a video", "Check the units (--voxel), or lower --reach."
)
SLICE_PIXELS = Limit(10**8, "pixels in one slice", "260,000", "Its header is damaged. Export it again.")
FILE_SLICES = Limit(10**5, "slices in one file", "up to 320", "Its header is damaged. Export it again.")
SWEEP_RUNS = Limit(1000, "runs", "a dozen", "Vary fewer settings at once.")

# %% [markdown]
# Each has its usual size beside it, and a remedy for the message.

# %%
import pandas as pd

stated = pd.DataFrame(limit for limit in list(globals().values()) if isinstance(limit, Limit))
stated.assign(most=stated["most"].map("{:,}".format))
