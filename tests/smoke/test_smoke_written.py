"""However a test is written, the check passes only if its body ran."""

import os
import sys
import textwrap
import warnings
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoke.model.written import Sources
from smoke.probes import own_tests

HEAD = """import functools, unittest, pytest
RAN = set()
def swallowing(test):
    return functools.wraps(test)(lambda *args: None)
def wrapping(test):
    return lambda self=None: test(*[self][: test.__code__.co_argcount])
class Model:
    def test_step(self): pass
MODEL = Model()
@pytest.fixture
def test_data(): pass
"""
CONFTEST = """def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "dropped" not in item.name]
def pytest_pyfunc_call(pyfuncitem):
    return "claimed" in pyfuncitem.name or None
"""
SCOPES = [
    "TESTS",
    "if True:\n    TESTS",
    "if __name__ == '__main__':\n    TESTS",
    "try:\n    import absent\n    TESTS\nexcept ImportError: pass",
    "class TestN:\n    TESTS",
    "class TestN:\n    def __init__(self): pass\n    TESTS",
    "class TestN:\n    __test__ = False\n    TESTS",
    "class TestN:\n    TESTS\nclass TestN: pass",
    "class TestN:\n    class TestInner:\n        TESTS",
    "class CheckN:\n    TESTS",
    "class NTests:\n    TESTS",
    "class CaseN(unittest.TestCase):\n    TESTS",
    "class CaseN(unittest.IsolatedAsyncioTestCase):\n    TESTS",
    "class BaseNTests:\n    TESTS\nclass TestN(BaseNTests): pass",
]
FORMS = [
    "def NAME(SELF): BODY",
    "def NAME(SELF): BODY",
    "async def NAME(SELF): BODY",
    "def NAME(SELF): BODY; yield",
    "def NAME_dropped(SELF): BODY",
    "def NAME_claimed(SELF): BODY",
    "@swallowing\ndef NAME(SELF): BODY",
    "@wrapping\ndef NAME(SELF): BODY",
    "def NAME(SELF): BODY\ndef NAME(SELF): pass",
    "def NAME(SELF): BODY\ndel NAME",
    "def NAME_outer(SELF):\n    def NAME(): BODY",
]
_numbers = count()


def source_of(groups):
    """Gives a file in which each test notes that it ran, and the names of those tests."""
    text, names = HEAD, set()
    for number, (scope, forms) in enumerate(groups):
        tests = []
        for form in forms:
            name = f"test_{len(names):02}"
            names.add(name)
            form = form.replace("SELF", "self" * scope.startswith("class"))
            tests.append(form.replace("NAME", name).replace("BODY", f"RAN.add({name!r})"))
        line = next(line for line in scope.splitlines() if "TESTS" in line)
        body = textwrap.indent("\n".join(tests), line.removesuffix("TESTS"))
        text += scope.replace("N", f"N{number}").replace(line, body) + "\n"
    return text, names


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from(SCOPES), st.lists(st.sampled_from(FORMS), min_size=1, max_size=2)),
        min_size=1,
        max_size=2,
    )
)
def test_every_written_test_ran_or_is_named(tmp_path_factory, groups):
    folder, module = tmp_path_factory.mktemp("tests"), f"test_generated_{next(_numbers)}"
    text, names = source_of(groups)
    path = folder / f"{module}.py"
    path.write_text(text)
    (folder / "conftest.py").write_text(CONFTEST)
    written = [(test.line, test.name) for test in Sources([str(path)], {}).tests(str(path))]
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patch.setattr(own_tests, "note", lambda **_: None)
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(os, "environ", os.environ.copy())
        patch.setattr("_pytest.config.PytestPluginManager.load_setuptools_entrypoints", lambda *_: 0)
        found = own_tests.run(str(path), str(folder), written, {})
    sys.modules.pop("conftest", None)
    never_ran = names - sys.modules.pop(module).RAN
    if found["outcomes"].keys() <= {"passed"}:
        named = " ".join(found["passed_over"])
        assert {name for name in names if name in named} == never_ran, text
        assert bool(named) == bool(never_ran), text
    else:
        assert never_ran or "wrapping" in text, text
