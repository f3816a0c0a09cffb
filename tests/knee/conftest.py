import numpy as np
import pytest

from cellmri.knee.simulation.scanner import Image, new_uid, write_series

DIRECTIONS = {  # to the next slice, row and column
    "sagittal": [(-1, 0, 0), (0, 0, -1), (0, 1, 0)],
    "coronal": [(0, 1, 0), (0, 0, -1), (1, 0, 0)],
    "axial": [(0, 0, 1), (0, 1, 0), (1, 0, 0)],
}


@pytest.fixture
def series(tmp_path):
    """Write a series of noise below `tmp_path / "scans"`, and return its files in order of depth. Keywords are tags."""
    rng = np.random.default_rng(0)

    def write(plane="sagittal", *, image=None, shape=(6, 24, 24), mm=(4, 5, 5), at=(-70, 0, 0), folder=None, **tags):
        if image is None:
            steps = np.array(DIRECTIONS[plane]) * np.c_[list(mm)]
            image = Image(
                rng.integers(1000, size=shape, dtype=np.uint16), at - (np.array(shape) - 1) / 2 @ steps, steps
            )
        usual = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": new_uid(rng), "RepetitionTime": 3000, "EchoTime": 35}
        folder = tmp_path / "scans" / (folder or f"series {rng.integers(10**9)}")
        return write_series(folder, image, usual | tags, rng)

    return write


@pytest.fixture(scope="session")
def reflected():
    """The other knee of an image, as a scanner would write it: x is negated, and the usual directions are kept."""

    def reflect(image):
        pixels, origin, steps = image.pixels, image.origin_mm * [-1, 1, 1], image.steps_mm * [-1, 1, 1]
        axis = np.abs(steps[:, 0] / np.linalg.norm(steps, axis=1)).argmax()
        origin = origin + (pixels.shape[axis] - 1) * steps[axis]
        steps[axis] *= -1
        return Image(np.flip(pixels, axis), origin, steps)

    return reflect
