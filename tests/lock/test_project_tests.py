"""Each test that a target declares is in its image, or the image says that it isn't."""

import json
from pathlib import Path

import pytest
from fixtures.world import image_files, locked, tpuenv

TEST = "def test_it(): pass"


def spec_of(files, more):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    locked("six", more=more)
    tpuenv("build", "t", "--output=image")
    return json.loads(image_files("image")["opt/tpuenv/share/tpuenv/image.json"])


@pytest.mark.usefixtures("mirror")
def test_what_stays_out_of_a_folder_of_tests_is_named():
    Path("empty").mkdir()
    files = {
        ".gitignore": "test_local.py\nslow/\nout/\nchecks.py",
        "pytest.ini": "[pytest]\npython_functions = check_* it_*",
        "run.sh": "",
        "a/tests/data.txt": "",
        "tests/out/result.txt": "",
        "tests/env/pyvenv.cfg": "",
    }
    tests = ["test_a.py", "test_local.py", "slow/test_b.py", ".old/test_c.py", "checks.py", "env/test_d.py"]
    files |= {f"tests/{name}": TEST for name in tests}
    spec = spec_of(files, 'tests = ["tests", "a/tests", "empty", "run.sh"]')
    assert sorted(spec["left_out"]) == [
        "empty",
        "tests/.old/test_c.py",
        "tests/checks.py",
        "tests/slow/test_b.py",
        "tests/test_local.py",
    ]
    assert [Path(path).name for path in spec["tests"]] == ["run.sh"]
    assert sorted(spec["test_folders"]) == ["a/tests", "tests"]
    assert spec["test_patterns"] == {"python_functions": ["check_*", "it_*"]}


@pytest.mark.usefixtures("mirror")
def test_the_projects_folder_may_be_the_folder_of_tests():
    spec = spec_of({"test_a.py": TEST, "README.md": "", "sub/helper.py": ""}, 'tests = ["."]')
    assert (spec["tests"], len(spec["test_folders"]["."]), spec["left_out"]) == ([], 3, {})


@pytest.mark.usefixtures("mirror")
def test_only_the_names_in_imports_must_have_a_module():
    assert spec_of({}, 'imports = ["six"]')["must_import"] == ["six"]
    assert spec_of({}, "")["must_import"] == []
