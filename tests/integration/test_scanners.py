"""Real scanners, with no database and no network, on an image and on its SBOM."""

import json

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from fixtures.world import locked, tpuenv
from packaging.utils import canonicalize_name

from tpuenv import api
from tpuenv._internal.utils import process

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """setuptools and pip carry other packages, and pillow has an SBOM of its own with RPMs in it."""
    folder = tmp_path_factory.mktemp("scanned")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        lock = locked("setuptools", "pillow", python="3.12", as_of="2026-12-01")
        tpuenv("build", "t", "--output", "image")
        api.export("t", format="cyclonedx", output="sbom.json")
    return folder, lock


def test_the_sbom_of_a_built_image_is_valid_cyclonedx(built):
    folder, _ = built
    document = json.loads((folder / "sbom.json").read_text())
    # The validator is slow on addresses, and a unit test covers the components that have one.
    document["components"] = [one for one in document["components"] if "externalReferences" not in one]
    assert len(document["components"]) > 10
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(document)) is None


def version(package):
    """trivy splits a Debian version that it reads from an image, and leaves one from an SBOM whole."""
    epoch, release = package.get("Epoch"), package.get("Release")
    return (f"{epoch}:" if epoch else "") + package["Version"] + (f"-{release}" if release else "")


def source(package):
    return [package.get(f"Src{field}") for field in ("Name", "Epoch", "Version", "Release")]


def test_trivy_finds_the_same_packages_and_sources_in_both(built, shell):
    folder, lock = built

    def found(*words):
        options = ["--format=json", "--list-all-pkgs", "--scanners=license", "--offline-scan", "--quiet"]
        options += ["--skip-version-check", "--skip-java-db-update", "--cache-backend=memory"]
        report = json.loads(shell(*process.without_network(), "trivy", *words, *options, cwd=folder))
        return {
            (result["Type"], canonicalize_name(package["Name"]), version(package), *source(package))
            for result in report["Results"]
            for package in result.get("Packages", ())
        }

    in_image, in_sbom = found("image", "--input=image"), found("sbom", "sbom.json")
    assert sum(kind == "debian" for kind, *_ in in_image) == len(lock.debs)
    assert {"urllib3", "zipp"} <= {name for _, name, *_ in in_image}
    # An image has no record of its conda packages, so only the SBOM tells a scanner of them.
    assert {row for row in in_sbom if row[0] != "conda-pkg"} == in_image


def test_syft_finds_nothing_in_the_image_that_the_sbom_lacks(built, shell):
    folder, lock = built

    def found(*words):
        command = [*process.without_network(), "syft", *words, "--quiet", "--output=json"]
        report = json.loads(shell(*command, cwd=folder, env={"SYFT_CHECK_FOR_APP_UPDATE": "false"}))
        # grype matches Debian's advisories by `upstream` in the package URL.
        return {
            (
                row["type"],
                canonicalize_name(row["name"]),
                row["version"],
                row["purl"].partition("upstream=")[2],
            )
            for row in report["artifacts"]
            if row["type"] in ("deb", "python")
        }

    in_image = found("scan", "--from=oci-dir", "image")
    assert len(in_image) > len(lock.debs) and in_image <= found("convert", "sbom.json")
