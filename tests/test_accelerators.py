import csv
import math
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.model import accelerators
from tpuenv._internal.model.accelerators import Accelerator
from tpuenv.errors import InputError

with (Path(__file__).parent / "stored/accelerators-1.csv").open() as released:
    RELEASED = list(csv.DictReader(released))


@pytest.mark.parametrize("row", RELEASED, ids=lambda row: row["accelerator_type"])
def test_the_rules_give_each_row_of_the_first_release(row):
    expected = msgspec.convert(
        {**row, "torch_xla_device_count": row["torch_xla_device_count"] or None}, Accelerator, strict=False
    )
    assert accelerators.find(row["accelerator_type"]) == expected


@pytest.mark.parametrize(
    ("typed", "name", "topology", "hosts"),
    [
        ("v5e-16", "v5litepod-16", "4x4", 4),
        (" TPU V5E-8 ", "v5litepod-8", "2x4", 1),
        ("trillium-256", "v6e-256", "16x16", 64),
        ("v3-2048", "v3-2048", "32x32", 256),
        ("v4-64", "v4-64", "2x4x4", 8),
        ("v5p-256", "v5p-256", "4x4x8", 32),
        ("v4:8x4x4", "v4-256", "8x4x4", 32),
        ("v5p:8x4x4", "v5p-256", "4x4x8", 32),
        ("tpu7x:4x8x4", "tpu7x-256", "4x4x8", 32),
        ("v5e:4x2", "v5litepod-8", "2x4", 1),
        ("ironwood-128", "tpu7x-128", "4x4x4", 16),
    ],
)
def test_each_usual_spelling(typed, name, topology, hosts):
    found = accelerators.shaped(typed)
    assert (found.accelerator_type, found.topology, found.hosts) == (name, topology, hosts)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("v5e-12", "v5litepod-16"),
        ("a100", "generations"),
        ("v5e:3x3", "2x4"),
        ("v5p", "nearest"),
        ("v4:8x4x4", "4x4x8"),
    ],
)
def test_a_slice_that_isnt_offered_names_those_that_are(typed, said):
    with pytest.raises(InputError) as caught:
        accelerators.find(typed)
    assert said in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("generation", ["v2", "v3", "v4", "v5e", "v5p", "v6e", "tpu7x"])
def test_a_family_runs_from_the_smallest_up_and_adds_up(generation):
    rows = accelerators.family(generation)
    assert [row.chips for row in rows] == sorted({row.chips for row in rows})
    for row in rows:
        assert math.prod(map(int, row.topology.split("x"))) == row.chips
        assert row.jax_local_device_count * row.hosts == row.jax_device_count


@given(st.from_regex(r"(v[2-7][ep]?|tpu7x|.)[-:]?[0-9x]{0,9}", fullmatch=True))
def test_any_text_gives_a_slice_or_our_error(typed):
    try:
        found = accelerators.shaped(typed)
    except InputError as error:
        assert error.hint
    else:
        assert found.accelerator_type in accelerators.table()
