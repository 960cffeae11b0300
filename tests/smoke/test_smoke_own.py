import pytest

EXITS = "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('no data', returncode={})\n"
SKIPS = "import pytest\ndef test_a(): pass\n@pytest.mark.skipif(True, reason='no GPU')\ndef test_b(): pass"
EXITS_AT_THE_END = """import pytest
@pytest.fixture
def data():
    yield
    pytest.exit("late", returncode=0)
def test_a(data): pass"""

INHERITS = """class Base:
    def test_a(self): pass
class TestA(Base): pass
class TestB(Base):
    def __init__(self): pass"""


def run_files(image, **sources):
    for name, source in sources.items():
        image.site.write(f"tests/{name}.py", source)
    names = [name for name in sources if name != "conftest"]
    image.spec["tests"] = [str(image.site.root / f"tests/{name}.py") for name in names]
    return image.run("--only=test:*")


@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("def test_a(): pass\ndef test_b(): pass", "passed", "2 test(s) passed on the CPU"),
        ("def test_a(): pass\ndef test_b(): assert 1 == 2", "failed", "test_b failed: assert 1 == 2"),
        ("import absent", "failed", "No module named 'absent'"),
        (SKIPS, "skipped", "1 of its tests were skipped: mine.py::test_b (no GPU)"),
        (INHERITS, "failed", "never ran: those of TestB"),
        ("print(1)", "failed", "has no test"),
        (EXITS.format(1) + "def test_c(): assert 0", "failed", "mine.py::test_b, mine.py::test_c"),
        (EXITS.format(0), "failed", "stopped early (Exit: no data)"),
        (EXITS_AT_THE_END, "failed", "stopped early (Exit: late)"),
        ("def test_a(): pass\ndef test_b(): raise KeyboardInterrupt", "failed", "stopped early"),
        ("import os\ndef test_a(): pass\ndef test_b(): os._exit(0)", "crashed", "mine.py::test_b"),
    ],
)
def test_a_targets_own_file_passes_only_if_all_its_tests_do(image, source, status, said):
    run = run_files(image, mine=source)
    assert run.statuses == {"test:mine": status} and said in run.checks["test:mine"]["message"]
    assert (run.code == 0) is (status == "passed")


@pytest.mark.parametrize(
    ("conftest", "said"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 1", "ended with status 1"),
        ("def pytest_runtestloop(): return True", "didn't finish: mine.py::test_a"),
        ("raise ImportError", "ended with status 4"),
    ],
)
def test_a_conftest_that_spoils_the_run_fails_it(image, conftest, said):
    check = run_files(image, conftest=conftest, mine="def test_a(): pass").checks["test:mine"]
    assert check["status"] == "failed" and said in check["message"]


def test_files_of_one_name_each_get_a_check(image):
    run = run_files(image, **{"a/test_it": "def test_a(): assert 0", "b/test_it": "def test_a(): pass"})
    assert run.statuses == {"test:a/test_it": "failed", "test:b/test_it": "passed"}


def test_a_folder_may_hold_helpers_and_data_and_must_hold_a_test(image):
    folders = {
        "a": {
            "test_a.py": "from helper import *\nclass TestIt(Base): pass\ndef test_b(): 'x/test_job.sh'",
            "helper.py": "class Base:\n    def test_a(self): pass",
            "checks.py": "def test_c(): pass",
            "test_job.sh": "",
            "test_other.sh": "",
            "data/test_1.json": "{}",
            "data/broken.py": "print 1",
        },
        "b": {"util.py": "def make(): pass", "conftest.py": ""},
    }
    for folder, sources in folders.items():
        for name, source in sources.items():
            image.site.write(f"{folder}/{name}", source)
    image.spec["test_folders"] = {
        folder: [str(image.site.root / folder / name) for name in sources]
        for folder, sources in folders.items()
    }
    image.spec["left_out"] = {"a/test_slow.py": "It is ignored."}
    assert image.run("--only=test:*", "--only=left-out:*").statuses == {
        "test:test_a": "passed",
        "test:checks": "passed",
        "test:test_other.sh": "failed",
        "test:b/": "failed",
        "left-out:a/test_slow.py": "failed",
    }


def test_a_conftest_alone_is_no_test(image):
    image.site.write("conftest.py", "")
    image.spec["tests"] = [str(image.site.root / "conftest.py")]
    assert image.run("--only=test:*").statuses == {"test:conftest": "failed"}


def test_the_projects_own_names_for_tests_count(image):
    image.spec["test_patterns"] = {"python_functions": ["check_*"]}
    check = run_files(image, mine="def test_a(): pass\ndef check_b(): assert 0").checks["test:mine"]
    assert "check_b failed" in check["message"]


def test_what_must_be_imported_has_a_module_that_is_its_own(image):
    image.install("empty", {"data.txt": ""})
    image.install("mine", {"mine.py": "", "broken/__init__.py": "import absent"})
    image.install("json-tools", {"abc.py": ""})
    image.install("private", {"_private.py": ""})
    image.install("hollow", {})
    image.spec |= {"must_import": ["empty"], "own": ["mine", "json-tools", "private", "hollow"]}
    run = image.run("--only=import:*")
    assert [name for name, status in run.statuses.items() if status == "passed"] == ["import:private"]
    assert (
        len(run.statuses) == 5 and "take these from json-tools" in run.checks["import:json-tools"]["message"]
    )
