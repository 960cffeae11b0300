"""The fuzzing harnesses still fit the parsers. The fuzzing itself is too slow for a test."""

import os
from unittest import mock

import pytest

from ci.fuzz import harnesses, seeds, worker


@pytest.mark.parametrize("name", harnesses.BY_NAME)
def test_no_seed_is_refused(name, tmp_path):
    # Reading an address with a login sets variables.
    with mock.patch.dict(os.environ):
        samples = seeds.of(name)
        for data in samples:
            harnesses.BY_NAME[name](data, tmp_path)
    assert len(samples) > 1


def test_the_shortest_input_of_a_fault_is_kept(tmp_path):
    for data in (b"long input", b"short", b"longer again"):
        with pytest.raises(ValueError) as raised:
            int(data)
        worker.keep(raised.value, data, tmp_path)
    assert [path.read_bytes() for path in tmp_path.glob("ValueError-*.input")] == [b"short"]
