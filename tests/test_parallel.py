from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from analysis_lib import files, parallel


def test_slices_cover_the_range_once():
    for count, parts, multiple in np.random.default_rng(0).integers(1, 40, (200, 3)):
        slices = parallel.split(count, parts, multiple=multiple)
        assert [k for part in slices for k in range(count)[part]] == list(range(count))
        assert len(slices) <= parts and all(part.start % multiple == 0 for part in slices)


def test_results_keep_their_order_and_errors_their_type():
    with ThreadPoolExecutor(3) as threads:
        tasks = ((k, 2) for k in range(50))
        assert parallel.run_tasks(pow, tasks, executor=threads) == [k * k for k in range(50)]
        with pytest.raises(ZeroDivisionError):
            parallel.run_tasks(divmod, [(1, 1), (1, 0)], executor=threads)


def test_a_write_is_whole_or_absent_and_spares_its_input(tmp_path):
    target = tmp_path / "result.csv"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.atomic_write(target) as partial:
        partial.write_text("ha")
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="input"), files.atomic_write(target, inputs=[target]):
        pass
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"
