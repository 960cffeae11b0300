"""Files that an earlier release wrote. They are never edited: add a sample for each new format."""

from pathlib import Path

from tpuenv._internal.lock import freshness
from tpuenv._internal.model import certificate
from tpuenv._internal.model.project import Project

STORED = Path(__file__).parent / "stored"


def test_format_1_opens_whole():
    project = Project(STORED)
    target = project.target("format-1")
    lock, found = project.lock(target), certificate.read(STORED / "certificate-1.json")
    assert (lock.versions["six"], lock.env) == ("1.16.0", {"PJRT_DEVICE": "TPU"})
    assert (found.level, found.predicate.lock) == ("simulated", lock.digest)
    assert set(freshness.problems(project, target)) <= {"the shared OS pins changed"}
