import json

from fixtures.images import tiny
from packageurl import PackageURL

from tpuenv._internal.publish import sbom

SITE = "/opt/tpuenv/lib/python3.12/site-packages"


def components(contents):
    return json.loads(sbom.document(tiny(contents)))["components"][1:]


def test_source_packages_are_given_as_trivy_and_grype_read_them():
    status = "Package: bsdutils\nSource: util-linux (2:2.38-5+deb12u4)\nVersion: 1:2.38-5\n\n"
    status += "A: b\n\nPackage: apt\nVersion: ?\n"
    found = {one["name"]: one for one in components({"/var/lib/dpkg/status": status})}
    upstream = {
        name: PackageURL.from_string(one["purl"]).qualifiers.get("upstream") for name, one in found.items()
    }
    assert upstream["bsdutils"] == "util-linux@2:2.38-5+deb12u4"
    assert (upstream["libc6"], upstream["apt"]) == ("glibc", None)
    source = [row["value"] for row in found["bsdutils"]["properties"] if ":trivy:Src" in row["name"]]
    assert source == ["util-linux", "2", "2.38", "5+deb12u4"]


def test_a_layer_is_searched_once():
    image = tiny({f"{SITE}/a.egg-info": "Name: inner\nVersion: 2\n"})
    first = sbom.document(image)
    image.blob(image.layers[0]).unlink()
    assert b"pkg:pypi/inner@2" in first and sbom.document(image) == first


def test_packages_inside_packages_are_listed_once():
    pinned = tiny().lock.wheels[-1]
    bill = {"components": [{"name": "inner", "version": "2", "purl": "pkg:pypi/inner@2"}, {"name": "x"}]}
    found = components(
        {
            f"{SITE}/own.dist-info/METADATA": f"Name: {pinned.name.upper()}\nVersion: {pinned.version}\n",
            f"{SITE}/a/_vendor/inner-2.dist-info/METADATA": "Name: Inner\nVersion: 2\n",
            f"{SITE}/b/_vendor/bom.cdx.json": json.dumps(bill),
            f"{SITE}/c/old_one.egg-info": "Name: old_one\nVersion: 1+x\n",
            f"{SITE}/b.dist-info/sboms/b.cdx.json": json.dumps(bill),
            f"{SITE}/c/bom.cdx.json": json.dumps(bill).replace("pkg:pypi", "pkg:rpm"),
            f"{SITE}/d/bom.cdx.json": "[",
            f"{SITE}/e.dist-info/METADATA": b"\xff",
        }
    )
    inner = {one["purl"]: len(one["properties"]) for one in found if "hashes" not in one}
    assert inner == {"pkg:pypi/inner@2": 2, "pkg:pypi/old-one@1%2Bx": 1}
