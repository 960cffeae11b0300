"""A `setup.py` is never run, and a list in it is read whole or not at all."""

import ast
import warnings
from pathlib import Path

import pytest
from fixtures.projects import SAVED, applying, read
from fixtures.world import tpuenv
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from tpuenv._internal.requirements.projects.script_values import Computed, Script
from tpuenv.errors import InputError

pytestmark = pytest.mark.usefixtures("folder")

SETUP = """
import setuptools
open("ran", "w")
LEAST = "0.8"
BASE = [f"flax>={LEAST}"]
BASE += ["optax"]
EXTRAS = {"test": ["pytest"], ':sys_platform=="linux"': ["linux"], "tpu:os_name=='nt'": ["windows"]}
EXTRAS["tpu"] = [*EXTRAS["test"], "jax[tpu]"]
EXTRAS["docs"] = computed()
EXTRAS["all"] = sorted(set(sum(EXTRAS.values(), [])))
if __name__ == "__main__":
    setuptools.setup(name="app", python_requires=">=3.11", install_requires=BASE + ["six"],
        extras_require=EXTRAS, packages=setuptools.find_packages())
"""


@pytest.mark.parametrize("saved", SAVED)
def test_a_setup_py_is_read_and_not_run(saved):
    found = read({"setup.py": SETUP, "pyproject.toml": "[tool.black]"}, ".", ["tpu"], saved)
    assert applying(found.lines) == ["flax>=0.8", "optax", "six", "linux", "pytest", "jax[tpu]"]
    assert [(package.name, package.code) for package in found.packages] == [("app", (".",))]
    assert not found.suits("3.10") and not Path("ran").exists()
    assert [one.text for one in read({}, extras=["docs"]).refusals] == ["extras_require[docs]"]


CHANGES = [
    *("a.insert(0, 'x')", "a.append('x')", "a.pop()", "del a[0]", "a[0] = 'x'", "a[:1] = []", "a *= 2"),
    *("a += ['x']", "a = a + ['x']", "b = a", "b += ['y']", "b.append('y')", "a = b = ['z', 'z']"),
    *("d = {'k': a}", "d['k'].append('k')", "d['k'] += ['k']", "d = {**d, 'j': b}", "a = d['k']"),
    *("d['k'] = grow(a)", "grow(a)", "grow(b)", "hidden()", "rebind()", "c = [a]; c[0].append('c')"),
    *("if a:\n  a = ['if']", "for x in [a]:\n  x.append('for')", "for x in d.values():\n  x.append('for')"),
    *("a, b = b, a", "print(len(a))", "(a := ['walrus'])", "e = dict(k=a); e['k'].append('e')"),
    *("list(d.values())[0].append('v')", "[*d.values()][0].append('s')", "([a] + [])[0].append('sum')"),
    *("v = list(d.values()); v[0].append('w')", "d['all'] = sum(d.values(), [])", "d['m'] = d.get('k')"),
    *("b = d.get('k')", "d.get('m', []).append('m')", "d['n'] = (a := ['named', 'n'])"),
    *("c = [a]; list(c)[0].append('copy')", "c = [a]; (c + c)[0].append('twice')"),
]
FUNCTIONS = {
    "hidden": "def hidden():\n  a.append('hidden')",
    "rebind": "def rebind():\n  global a\n  a = ['rebound']",
}


@settings(max_examples=400)
@given(st.lists(st.sampled_from(CHANGES), max_size=4))
def test_a_list_is_what_python_gives_or_is_computed(changes):
    functions = [text for name, text in FUNCTIONS.items() if f"{name}()" in changes]
    start = "a = ['1', '2', '3', '4', '5']\nb = ['6', '7', '8', '9']\nd = {'k': b}"
    text, real = "\n".join([*functions, start, *changes, "setup(needs=a, extras=d)"]), {}
    try:
        exec(text, {"setup": real.update, "grow": lambda x: x.append("grown") or x, "print": str})
    except IndexError:
        reject()
    module = ast.parse(text)
    ours = Script(module, module.body[-1].value).arguments()
    assert ours["needs"] == real["needs"] or (changes and isinstance(ours["needs"], Computed))
    if not isinstance(ours["extras"], Computed):
        assert ours["extras"].keys() == real["extras"].keys()
        assert all(isinstance(x, Computed) or x == real["extras"][key] for key, x in ours["extras"].items())


HERE = "here = os.path.abspath(os.path.dirname(__file__))\n"
READ = "def lines(name):\n  '''Reads.'''\n  return [x for x in open(name, 'r') if not x.startswith('#')]\n"


@pytest.mark.parametrize(
    ("code", "is_read"),
    [
        (READ + "needs = lines('deps/base.txt')", True),
        (HERE + "with open(os.path.join(here, 'deps', 'base.txt'), 'r') as f:\n  needs = list(f)", True),
        ("with open(os.path.join(anywhere(), 'deps', 'base.txt')) as f:\n  needs = list(f)", False),
        ("at = Path('.')\nif x:\n  at = Path('deps')\nneeds = list(open(at / 'requirements.txt'))", False),
        ("def lines(at=Path('deps')):\n  return list(open(at / 'base.txt'))\nneeds = lines()", True),
        ("from pip.req import parse_requirements\nneeds = parse_requirements('deps/base.txt')", True),
        ("needs = (Path(__file__).parent / 'deps' / 'base.txt').read_text().splitlines()", True),
        (READ + "needs = lines('deps/base.txt') + ['idna']", False),
        (READ + "needs = lines('deps/base.txt')\nneeds.insert(0, 'idna')", False),
        (READ + "needs = lines('deps/base.txt')\nmore = needs\nmore.append('idna')", False),
        (READ + "needs = lines('deps/base.txt')\nmore = needs\nmore += ['idna']", False),
        (READ + "needs = lines('deps/base.txt')\ndef add():\n  needs.append('idna')\nadd()", False),
        (READ + "needs = [x for x in lines('deps/base.txt') if 'torch' not in x]", False),
        (READ + "needs = lines('deps/base.txt') + lines('requirements.txt')", False),
        (READ + "from more import EXTRA\nneeds = lines('deps/base.txt') + EXTRA", False),
        (READ + "needs = lines('deps/base.txt')[1:]", False),
        ("needs = ['six']\nneeds.insert(0, 'idna')", False),
    ],
)
def test_a_computed_list_is_read_only_from_the_one_file_that_makes_it(code, is_read):
    script = f"{code}\nsetup(name='app', install_requires=needs)"
    found = read({"setup.py": script, "deps/base.txt": "einops", "requirements.txt": "other"})
    assert applying(found.lines) == ["einops"] * is_read
    assert [one.text for one in found.refusals] == ["install_requires"] * (not is_read)


FOLDERS = (
    "Path(__file__).parent / 'deps'",
    "Path(__file__).resolve().parent.joinpath('deps')",
    "os.path.join(os.path.dirname(os.path.abspath(__file__)), 'deps')",
    "os.getcwd() + '/deps'",
    "'./deps'",
)
PATHS = ("os.path.join(at, %s)", "Path(at) / %s", "str(at) + '/' + %s", 'f"{at}/{%s}"', "Path(at, %s)")
READERS = (
    "needs = list(open({whole}))",
    "with open('README.md') as f:\n  about = f.read()\nwith Path({whole}).open() as f:\n  needs = list(f)",
    "def lines(name):\n  return Path({named}).read_text().split()\nneeds = lines('requirements.txt')",
    "def lines(name):\n  name = {named}\n  return [*open(name)]\nneeds = lines(name='requirements.txt')",
    "def lines(*parts):\n  return list(open(os.path.join(at, *parts)))\nneeds = lines('requirements.txt')",
)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("path", PATHS)
def test_the_file_that_is_read_is_the_one_that_python_opens(reader, path):
    code = reader.format(whole=path % "'requirements.txt'", named=path % "name")
    for at in FOLDERS:
        script = f"import os\nfrom pathlib import Path\nat = {at}\n{code}\nsetup(install_requires=needs)"
        lists = {"deps/requirements.txt": "einops", "requirements.txt": "other", "README.md": "about"}
        ours, real = read({"setup.py": script, **lists}, "setup.py"), {}
        with warnings.catch_warnings():
            # The scripts leave their files open, as real ones do.
            warnings.simplefilter("ignore", ResourceWarning)
            exec(script, {"setup": real.update, "__file__": "setup.py"})
        assert applying(ours.lines) == real["install_requires"] == ["einops"]


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("needs = ['six', ['idna', 'flax'], 'a\\nb']", ["six", "idna", "flax", "a", "b"]),
        ("inner = ['idna']\nneeds = ['six', inner]\ninner.append('flax')", None),
        ("needs = ['six']\nneeds += [needs]", None),
        ("needs = ['six', 1]", None),
        ("needs = True", None),
    ],
)
def test_a_list_in_a_list_counts_as_its_items_and_other_values_are_refused(code, lines):
    found = read({"setup.py": f"{code}\nsetup(install_requires=needs, extras_require=['tpu'])"})
    assert (None if found.refusals else applying(found.lines)) == lines


def test_arguments_in_a_dictionary_and_two_calls():
    assert applying(read({"setup.py": "a = dict(install_requires=['six'])\nsetup(**a)"}).lines) == ["six"]
    assert applying(read({"setup.py": "setup(pbr=True)", "requirements.txt": "a"}, "setup.py").lines) == ["a"]
    for script in ("setup(**load())", "if x:\n setup(install_requires=['a'])\nelse:\n setup()", "build()"):
        assert read({"setup.py": script}).refusals
    with pytest.raises(InputError, match="computes its extras"):
        read({"setup.py": "setup(extras_require=load())"}, extras=["tpu"])


def test_a_folder_whose_name_is_computed_must_be_named():
    files = {"lib/setup.py": "setup(name=about['name'])", "r.txt": "six\n./lib"}
    assert read(files, "r.txt").unasked == {"lib"}
    said = tpuenv("new", "t", "--from=jax-only", "-r", "r.txt", "--no-lock", "--nearest", status=1).err
    assert "write NAME @ PATH" in said
    found = read({"r.txt": "six\ninner @ ./lib"}, "r.txt")
    assert [(one.name, one.code) for one in found.packages] == [("inner", ("lib",))] and not found.nameless


def test_a_setup_cfg():
    text = "[metadata]\nname = app\n[options]\ninstall_requires =\n  six  # why\n  flax\n"
    text += "[options.extras_require]\ntpu = jax[tpu]; optax\nmore = file: a.txt, b.txt"
    found = read({"setup.cfg": text, "a.txt": "a", "b.txt": "b"}, ".", ["tpu", "more"])
    assert applying(found.lines) == ["six", "flax", "jax[tpu]", "optax", "a", "b"]
