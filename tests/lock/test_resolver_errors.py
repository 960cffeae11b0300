"""The installed uv's own failures are read rightly. `nox -s uv` runs this on both ends of our range."""

import pytest
from fixtures import packages, sources
from fixtures.world import write_target

from tpuenv import api
from tpuenv._internal.resolver import resolver_errors

pytestmark = pytest.mark.usefixtures("mirror")


def refused(*requirements):
    write_target("t", *requirements)
    with pytest.raises(api.ResolutionError) as caught:
        api.lock("t")
    return caught.value


def test_a_conflict_names_its_packages_and_gives_one_line(mirror):
    packages.publish(mirror.root, packages.wheel("needs_new", "1.0", ["six>=2"]))
    error = refused("needs-new", "six<2", "sympy")
    assert {"needs-new", "six"} <= error.packages
    assert "sympy" not in error.packages
    assert "six>=2" in error.reason and "\n" not in error.reason


def test_the_message_has_one_heading_and_none_of_uvs_options(mirror):
    packages.publish(mirror.root, packages.wheel("old", "1.0", tag="cp39-cp39-linux_x86_64"))
    packages.publish(mirror.root, sources.sdist("old"))
    message = refused("old").message
    assert "old" in message and "no usable wheels" in message
    assert "error:" not in message and "--no-build" not in message


def test_a_package_that_no_index_has_is_named():
    assert "nowhere" in refused("six", "nowhere").packages


def test_a_failed_build_blames_only_that_package(mirror):
    packages.publish(mirror.root, sources.sdist("ancient"))
    error = refused("ancient", "six")
    assert error.packages == {"ancient"}
    assert error.reason.startswith("ancient-1.0.tar.gz needs tools that can't be had.")


def test_a_package_with_only_an_sdist_is_recognised_and_built(mirror):
    sources.publish_backend(mirror.root)
    packages.publish(mirror.root, sources.sdist("ancient"))
    write_target("t", "ancient")
    assert api.lock("t").targets[0].versions["ancient"] == "1.0"


def test_a_failure_that_is_not_the_requirements_fault_is_not_read_as_one():
    assert resolver_errors.unsolvable(b"error: Failed to fetch: `http://127.0.0.1/simple/six/`") is None
