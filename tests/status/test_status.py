import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fixtures.certificates import check
from fixtures.world import locked, tpuenv, write_target

from tpuenv._internal.model.project import Project

pytestmark = pytest.mark.usefixtures("mirror", "engine")


def state(*words):
    rows = tpuenv("status", *words, "--output", "site", "--json").json["targets"]
    (found,) = (row["state"] for row in rows if row["name"] == "t")
    assert json.loads(Path("site/badges/t.json").read_text())["message"].startswith(found)
    assert found in "".join(ElementTree.parse("site/badges/t.svg").getroot().itertext())
    return found


def test_a_target_is_only_as_good_as_the_certificate_of_its_present_lock(engine):
    locked("six")
    assert state() == "uncertified"
    tpuenv("certify", "t")
    assert state() == "simulated"
    write_target("t", "six", more='[env]\nA = "1"')
    assert state() == "stale"
    tpuenv("lock", "t")
    assert state() == "stale" and "its lock has changed" in Path("site/index.html").read_text()
    engine.checks, engine.status = [check("crashed")], 1
    tpuenv("certify", "t", status=1)
    assert state() == "failed"
    locked("six")
    assert state() == "simulated"


def test_the_page_has_the_command_and_keeps_text_as_text(engine):
    locked("six", more='description = "<script>1</script>"')
    engine.checks = [check(name="import:<b>", message="<img src=x>") | {"evidence": {"a": "</pre>"}}]
    digest = tpuenv("certify", "t", "--output", "jobs/1/t.json", "--json").json["digest"]
    assert state("jobs", "--repository", "ghcr.io/team/tpuenv") == "simulated"
    page = Path("site/index.html").read_text()
    assert f"tpuenv run ghcr.io/team/tpuenv@{digest} --" in page and "&lt;img src=x&gt;" in page
    assert "<script" not in page and "<img" not in page and page.count("<pre") == page.count("</pre>")
    assert state("site/certificates/t.json") == "simulated"


def test_the_variant_without_a_runtime_says_so():
    locked("six")
    tpuenv("certify", "t-no-tpu")
    assert ["t-no-tpu", "simulated", "current"] in map(str.split, tpuenv("status").out.splitlines())


def test_a_file_that_is_no_certificate_is_refused():
    assert "not a tpuenv certificate" in tpuenv("status", "lockfiles/os.json", status=2).err
    assert "With no path, it shows every target" in tpuenv("status", "t", status=2).err


def test_the_readme_has_a_badge_for_each_shipped_target(shipped):
    for name in Project(shipped).files():
        assert f"(docs/badges/{name}.svg)" in (shipped / "README.md").read_text()
        assert (shipped / f"docs/badges/{name}.svg").exists()
