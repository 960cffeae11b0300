from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from tpuenv._internal.lock import layers, requirements_txt
from tpuenv._internal.model.manifest import Wheel
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.resolver import resolvers

NAMES = st.from_regex(r"[a-z][a-z0-9]{0,6}(-[a-z0-9]{1,4})?", fullmatch=True)
VERSIONS = st.from_regex(r"[1-9]\.[0-9](rc1|\.post1|\.dev2|\+cpu)?", fullmatch=True)


def pin(name, version="1.0", size=1):
    return Wheel(name=name, version=version, url=PYPI_FILES, sha256="0" * 64, size=size, destination="")


@given(st.dictionaries(NAMES, VERSIONS, min_size=1, max_size=8))
def test_written_requirements_read_back_whatever_the_line_ends(pins):
    hashes, via = dict.fromkeys(pins, ("0" * 64, "1" * 64)), dict.fromkeys(pins, tuple(pins))
    text = requirements_txt.body([pin(*item) for item in pins.items()], hashes, via)
    assert resolvers.parse(text).versions == {name: Version(version) for name, version in pins.items()}
    assert requirements_txt.digest("# title\r\n" + text.replace("\n", "\r\n")) == requirements_txt.digest(
        text
    )
    assert requirements_txt.digest(text.replace("1" * 64, "2" * 64, 1)) != requirements_txt.digest(text)


@given(st.dictionaries(NAMES, st.integers(1, 10**8), min_size=1, max_size=80), st.integers(1, 10**8))
def test_a_pin_that_moves_disturbs_at_most_one_other(sizes, new_size):
    def grouped(found):
        return {w.name: w.layer for w in layers.assign([pin(n, size=size) for n, size in found.items()], "t")}

    moved = next(iter(sizes))
    before, after = grouped(sizes), grouped(sizes | {moved: new_size})
    assert sum(before[name] != after[name] for name in sizes if name != moved) <= 1


def test_a_thousand_pins_stay_within_the_budget():
    assigned = layers.assign([pin(f"p{n}", size=n * 10_000) for n in range(1000)], "t")
    assert len(Counter(wheel.layer for wheel in assigned)) == sum(layers.BUDGET)


def test_generations_of_children_stay_below_overlays_limit():
    wheels = layers.assign([pin(f"p{n}", size=n * 10_000) for n in range(500)], "t")
    for child in range(16):
        added = [pin(f"c{child}-{n}", size=n * 100_000) for n in range(50)]
        grown = layers.assign([*(pin(w.name, size=w.size) for w in wheels), *added], f"c{child}", wheels)
        assert set(wheels) < set(grown)
        wheels = grown
    assert len({wheel.layer for wheel in wheels}) <= layers.MAX_LAYERS
