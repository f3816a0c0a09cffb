import numpy as np

from cellmri.cells.blobs import detect_blobs
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.learned_costs import FitSettings, corrected, event_losses, fit_costs, training_example
from cellmri.cells.linking.linker import LinkSettings, as_lineage, choose, event_costs
from cellmri.cells.metric import score_lineages
from cellmri.cells.simulate import Simulation, annotate_sparsely, simulate_video

LINK = LinkSettings()


def test_a_missed_cell_is_bridged_and_not_mistaken_for_its_neighbour():
    places = [(y, x) for y in range(0, 30, 6) for x in range(0, 30, 6)]
    rows = [(t, *place) for t in range(5) for place in places if (t, *place) != (2, 12, 12)]
    found = Detections.from_arrays([row[0] for row in rows], [row[1:] for row in rows])
    truth = Lineage.from_ids(range(5), range(5), [(12, 12)] * 5, [(t, t + 1) for t in range(4)])
    events = event_costs(found, LINK)
    losses = event_losses(events, truth, reach_um=7, dense=False)
    right = events.is_link & (losses < 0)
    assert sorted(losses[right]) == [-2, -1, -1]
    assert np.allclose(found.positions[events.rows[right, :2], 1:], 12)


def test_costs_fitted_to_a_real_detectors_mistakes_track_a_new_movie_better():
    def video(seed):
        movie, truth = simulate_video(Simulation(shape=(16, 16, 72, 72)), np.random.default_rng(seed))
        return event_costs(detect_blobs(movie), LINK), truth

    lessons = []
    for events, truth in map(video, range(3)):
        sparse = annotate_sparsely(truth, 0.3, np.random.default_rng(0))
        lessons.append(training_example(events, event_losses(events, sparse, reach_um=7, dense=False), LINK))
    weights = fit_costs(lessons, LINK, FitSettings())
    events, truth = video(3)
    unfitted, fitted = (
        score_lineages(as_lineage(choose(priced, LINK)), truth) for priced in (events, corrected(events, weights))
    )
    assert weights["link: cost"] == 0 and fitted.edge_jaccard > unfitted.edge_jaccard
