import pickle

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from analysis_lib import tracing

START = np.arange(10) * 25_000


def test_traces_cannot_be_changed_through_their_input_or_a_pickle():
    xyz = np.ones((2, 10, 3))
    traces = tracing.Traces.from_arrays(xyz, START)
    xyz[:] = 5
    assert (traces.xyz_nm == 1).all()
    for copy in (traces, pickle.loads(pickle.dumps(traces))):
        with pytest.raises(ValueError, match="read-only"):
            copy.xyz_nm[0] = 0


@pytest.mark.parametrize(
    ("xyz", "start", "message"),
    [
        (np.ones((2, 10, 2)), START, "shape"),
        (np.ones((2, 10, 3)), START[::-1], "sort the loci"),
        (np.full((2, 10, 3), np.inf), START, "finite"),
    ],
)
def test_bad_arrays_are_refused(xyz, start, message):
    with pytest.raises(ValueError, match=message):
        tracing.Traces.from_arrays(xyz, start)


def test_a_name_stays_text_in_the_summary():
    traces = tracing.Traces.from_arrays(np.ones((1, 10, 3)), START, chrom="<b>x")
    assert "&lt;b&gt;x" in traces._repr_html_()


def test_distances_are_scipys():
    traces = tracing.simulate_traces(5, START, detection=0.7)
    np.testing.assert_allclose(tracing.pair_distances(traces), [pdist(x) for x in traces.xyz_nm])
    whole = tracing.simulate_traces(1, START)
    np.testing.assert_allclose(tracing.distance_map(whole, 0), squareform(pdist(whole.xyz_nm[0])))


def test_the_simulation_has_its_stated_detection_scaling_and_loop():
    assert tracing.simulate_traces(500, START, detection=0.4).observed.mean() == pytest.approx(0.4)
    plain, looped = (
        tracing.to_map(tracing.pair_moments(tracing.simulate_traces(4000, START, **options))[0])
        for options in ({"noise_nm": (0, 0, 0)}, {"noise_nm": (0, 0, 0), "loops": [(0, 8)]})
    )
    assert plain[0, 8] / plain[0, 1] == pytest.approx(8 ** (1 / 3), rel=0.05)
    assert looped[0, 8] / plain[0, 8] == pytest.approx(0.5, rel=0.1)
