"""A `pyproject.toml`, with Poetry's tables and uv's."""

from pathlib import Path

import pytest
from fixtures.projects import applying, install, read, write
from fixtures.world import tpuenv
from hypothesis import assume, given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from poetry.core.constraints.version import Version, parse_constraint
from poetry.core.factory import Factory

from tpuenv._internal.requirements import conditions
from tpuenv._internal.requirements.declared import PYTHONS
from tpuenv._internal.requirements.projects import poetry
from tpuenv._internal.requirements.projects.listed import Listed
from tpuenv.errors import InputError

pytestmark = pytest.mark.usefixtures("folder")
CORP = "https://corp.test/simple"
APP = '[project]\nname = "app"\n'

LISTS = f"""{APP}
dependencies = ["base"]
optional-dependencies = {{ a = ["of-a"], b = ["of-b"] }}
[dependency-groups]
dev = ["of-dev"]
a = ["of-group-a"]
old = ["of-old"]
[tool.uv]
dependency-groups.old.requires-python = "<3.11"
[tool.poetry.group.a]
optional = true
"""


@pytest.mark.parametrize(
    ("selection", "taken"),
    [
        ({"extras": ("A", "absent")}, "base of-a"),
        ({"groups": ("a",), "dependencies": False, "package": False}, "of-group-a"),
        ({"extras": ("a",), "dependencies": False}, ""),
        ({"tool": "uv"}, "base of-dev"),
        ({"tool": "uv", "all_extras": True, "without_extras": ("a",), "default_groups": False}, "base of-b"),
        ({"tool": "uv", "all_groups": True, "without_groups": ("dev",)}, "base of-group-a"),
        ({"tool": "poetry"}, "base of-dev"),
        ({"tool": "poetry", "groups": ("main", "a"), "default_groups": False}, "base of-group-a"),
    ],
)
def test_a_command_takes_the_lists_that_it_selects(selection, taken):
    write({"pyproject.toml": LISTS})
    assert applying(install(**selection).lines) == taken.split()


def test_a_folder_can_be_installed_again_and_an_unknown_list_is_an_error():
    write({"pyproject.toml": LISTS})
    found = install(tool="uv", package=False)
    assert not found.packages and found.no_fallback == {"app"}
    assert applying(install(install(found, extras=("b",))).lines)[2:] == ["base", "of-b", "base"]
    for selection in ({"tool": "uv", "extras": ("dev",)}, {"groups": ("b",)}, {"tool": "uv", "member": "x"}):
        with pytest.raises(InputError, match=r"has no (extra|group|member)"):
            install(**selection)


def test_an_extra_that_the_project_names_itself_has_that_lines_marker():
    text = f"""{APP}
dependencies = ["app[mac]; sys_platform == 'darwin'", "app[old]; python_version < '3.11'", "six"]
optional-dependencies = {{ mac = ["metal"], old = ["tomli", "app[old]", "win; os_name == 'nt'"] }}
"""
    found = read({"pyproject.toml": text})
    assert (applying(found.lines), applying(found.lines, "3.10")) == (["six"], ["tomli", "six"])


def test_sources_for_two_ranges_of_python_each_hold_for_their_own():
    text = f"""{APP}
dependencies = ["inner", "part", "lib"]
[tool.uv]
index = [
    {{ name = "old", url = "{CORP}/old", explicit = true }},
    {{ name = "new", url = "{CORP}", explicit = true }},
]
[tool.uv.sources]
inner = [
    {{ index = "old", marker = "python_version < '3.12'" }},
    {{ index = "new", marker = "python_version >= '3.12'" }},
]
part = {{ git = "https://x.test/part", marker = "python_version < '3.12'" }}
lib = {{ path = "lib", marker = "python_version < '3.12'" }}
"""
    found = read({"pyproject.toml": text, "lib/setup.py": "setup(name='lib', install_requires=['six'])"})
    assert applying(found.lines, "3.11") == ["inner", "part @ git+https://x.test/part", "six"]
    assert applying(found.lines, "3.12") == ["inner", "part", "lib"]
    for python, index, is_own in (("3.11", f"{CORP}/old", True), ("3.12", CORP, False)):
        tpuenv("new", python, "--from=jax-only", "-r.", "--copy", "--no-lock", "--python", python)
        written = Path(f"images/{python}.toml").read_text()
        assert (
            f'inner = "{index}"' in written
            and ("lib" in [x.name for x in found.packages_for(python)]) == is_own
        )


WORKSPACE = {
    "pyproject.toml": f"""{APP}
dependencies = ["core[fast]", "tool", "torch", "inner"]
[tool.uv]
workspace = {{ members = ["libs/*"], exclude = ["libs/old"] }}
override-dependencies = ["numpy<2"]
exclude-dependencies = ["pywin32"]
index = [
    {{ name = "cpu", url = "https://download.pytorch.org/whl/cpu", explicit = true }},
    {{ name = "corp", url = "{CORP}", explicit = true }},
]
[tool.uv.sources]
core = {{ workspace = true }}
tool = [
    {{ git = "https://x.test/mac", marker = "sys_platform == 'darwin'" }},
    {{ git = "git@x.test:tool", tag = "v1", marker = "sys_platform == 'linux'" }},
]
torch = {{ index = "cpu" }}
inner = {{ index = "corp" }}
""",
    "libs/c/pyproject.toml": '[project]\nname = "core"\ndependencies = ["tool"]\n'
    'optional-dependencies.fast = ["six"]',
    "libs/c/src/core/__init__.py": "",
    "libs/d/pyproject.toml": '[project]\nname = "spare"\ndependencies = ["idna"]',
    "libs/old/pyproject.toml": '[project]\nname = "old"\ndependencies = ["never"]',
}


def test_no_source_of_uvs_becomes_a_bare_name_on_the_index():
    found, tool = read(WORKSPACE), "tool @ git+ssh://git@x.test/tool@v1"
    assert applying(found.lines) == [tool, "torch", "inner", tool, "six"]
    assert [(x.name, x.code) for x in found.packages] == [("app", ()), ("core", ("libs/c",))]
    assert (found.package_indexes("3.12"), found.indexes, found.unasked) == ({"inner": CORP}, [], {"spare"})
    assert found.overrides == ["numpy<2"] and found.not_carried == [
        "pyproject.toml: uv's exclude-dependencies"
    ]
    assert applying(read({}, "libs/c").lines) == [tool]
    assert applying(install(tool="uv", member="Spare").lines) == ["idna"]
    assert {"idna", "never"} & set(applying(install(tool="uv", member="*").lines)) == {"idna"}
    Path("libs/c/pyproject.toml").unlink()
    with pytest.raises(InputError, match="no member has that name"):
        read({})


@pytest.mark.parametrize(
    ("settings", "indexes", "links", "replaces"),
    [
        (f'index-url = "{CORP}"\nextra-index-url = ["{CORP}/2"]', [f"{CORP}/2", CORP], [], True),
        (
            f'index = [{{ url = "{CORP}", default = true }}, {{ url = "{CORP}/2" }}]',
            [f"{CORP}/2", CORP],
            [],
            True,
        ),
        (f'index = [{{ url = "{CORP}", format = "flat" }}]', [], [CORP], False),
        (f'index = [{{ url = "{CORP}", default = true, explicit = true }}]', [], [], True),
        (f'no-index = true\nfind-links = ["{CORP}"]', [], [CORP], True),
        (f'pip.index-url = "{CORP}"', [CORP], [], True),
        ('index-url = "https://pypi.org/simple"', [], [], False),
    ],
)
@pytest.mark.parametrize("name", ["pyproject.toml", "uv.toml"])
def test_each_of_uvs_settings_for_indexes(name, settings, indexes, links, replaces):
    text = f'{APP}dependencies = ["inner"]\n[tool.uv]\n'
    found = read({"pyproject.toml": text} | {name: text * (name != "uv.toml") + settings})
    assert (found.indexes, found.links, found.no_fallback) == (
        indexes,
        links,
        {"*", "inner"} if replaces else set(),
    )


@pytest.mark.parametrize(
    ("command", "is_obeyed"), [("uv pip", True), ("uv --no-config pip", False), ("pip", False)]
)
def test_only_uv_pip_obeys_the_uv_toml_where_it_runs(command, is_obeyed):
    files = {
        "uv.toml": f'index-url = "{CORP}"',
        "Dockerfile": f"FROM x\nCOPY . .\nRUN {command} install inner",
    }
    found = read(files, "Dockerfile")
    assert applying(found.lines) == ["inner"]
    assert (found.indexes, "inner" in found.no_fallback) == ([CORP] * is_obeyed, is_obeyed)
    with pytest.raises(InputError, match="puts in place"):
        read({"Dockerfile": "FROM x\nRUN echo 'a = 1' > uv.toml && uv pip install inner"}, "Dockerfile")


def test_a_folder_with_a_marker_on_python_or_on_an_extra():
    write({"lib/setup.py": "setup(name='lib', install_requires=['six'])"})
    found = read({"r.txt": "idna\n./lib ; python_version < '3.12'"}, "r.txt")
    assert (applying(found.lines, "3.11"), applying(found.lines)) == (["idna", "six"], ["idna"])
    source = """lib = { path = "lib", marker = "extra == 'own'" }"""
    text = f'{APP}dependencies = ["lib"]\noptional-dependencies.own = []\n[tool.uv.sources]\n{source}'
    assert applying(read({"pyproject.toml": text}, extras=["own"]).lines) == ["six"]
    assert applying(read({}).lines) == ["lib"]


def test_a_folder_of_wheels_is_refused_even_with_nearest():
    write({"pyproject.toml": f'{APP}dependencies = ["inner"]', "uv.toml": 'find-links = ["wheels"]'})
    said = tpuenv("new", "t", "--from=jax-only", "-r.", "--no-lock", "--nearest", status=1).err
    assert "uv.toml: --find-links wheels" in said


POETRY = f"""
[tool.poetry]
name = "app"
source = [{{ name = "corp", url = "{CORP}", priority = "explicit" }}]
extras = {{ fast = ["quick", "undeclared"] }}
dev-dependencies = {{ pytest = "*" }}
group.lint.dependencies = {{ black = ">=23 <25" }}
group.tpu.include-groups = ["lint"]
group.tpu.dependencies.jax = {{ version = "0.4.24", extras = ["tpu"] }}
[tool.poetry.dependencies]
python = "<3.10 || >=3.12"
old = {{ version = "=1.0", python = "<3.9 || >=3.11" }}
inner = {{ version = "^2.8 || ^3.0", source = "corp" }}
quick = {{ version = "~1.2", optional = true }}
"""


def test_poetrys_own_tables():
    found = read({"pyproject.toml": POETRY}, extras=["fast", "tpu", "dev"])
    wanted = ["old==1.0", "inner<4,>=2.8", "quick<1.3,>=1.2", "jax[tpu]==0.4.24", "black<25,>=23", "pytest"]
    assert applying(found.lines) == wanted and applying(found.lines, "3.10") == wanted[1:]
    assert [found.suits(python) for python in ("3.9", "3.11", "3.13")] == [True, False, True]
    assert (found.package_indexes("3.12"), found.indexes) == ({"inner": CORP}, [])
    assert "pyproject.toml has a group for TPUs: add --extra tpu." in read({}).notes


@pytest.mark.parametrize("entry", ['"^one"', '{ version = "1", sorce = "corp" }', '{ python = "three" }'])
def test_what_poetry_cant_read_is_named(entry):
    (refusal,) = read({"pyproject.toml": f"{POETRY}odd = {entry}"}).refusals
    assert refusal.text == "odd" and "poetry check" in refusal.reason


def test_poetry_2_adds_sources_to_the_standard_tables():
    text = f"""{APP}
dependencies = ["inner[x]>=1", "tool", "six"]
optional-dependencies.more = ["lib"]
[tool.poetry]
source = [{{ name = "corp", url = "{CORP}", priority = "explicit" }}]
[tool.poetry.dependencies]
inner = {{ source = "corp", version = "<3" }}
tool = {{ git = "https://x.test/tool", tag = "v1" }}
lib = {{ url = "https://x.test/lib.zip" }}
unlisted = "*"
"""
    found = read({"pyproject.toml": text}, extras=["more"])
    tool, lib = "tool @ git+https://x.test/tool@v1", "lib @ https://x.test/lib.zip"
    assert applying(found.lines) == ["inner[x]<3,>=1", tool, "six", lib]
    assert found.package_indexes("3.12") == {"inner": CORP}
    assert read({}).unasked == {"lib"}


@pytest.mark.parametrize(
    ("sources", "replaces"),
    [("{0} }}", True), ('{0} }}, {{ name = "PyPI" }}', False), ('{0}, priority = "supplemental" }}', False)],
)
def test_a_primary_source_of_poetrys_replaces_pypi(sources, replaces):
    listed = sources.format(f'{{ name = "corp", url = "{CORP}"')
    found = read({"pyproject.toml": f'[tool.poetry]\nsource = [{listed}]\ndependencies.inner = "*"'})
    assert found.indexes == [CORP] and ("*" in found.no_fallback) == replaces


def test_a_source_of_pdms_isnt_lost():
    text = f'{APP}dependencies = ["inner"]\n[[tool.pdm.source]]\nname = "pypi"\nurl = "{CORP}"'
    found = read({"pyproject.toml": text})
    assert (found.indexes, found.no_fallback) == ([CORP], {"*", "inner"})


def constraints(numbers):
    bound = st.builds(
        "{}{}".format, st.sampled_from(["", "=", "^", "~", "~ ", ">=", "<", "!=", ">"]), numbers
    )
    both = st.builds("{}{}<{}".format, numbers.map(">={}".format), st.sampled_from([",", " ", ", "]), numbers)
    return st.lists(st.one_of(bound, both, st.just("*")), min_size=1, max_size=3).map(" || ".join)


RELEASES = ["0.0.3", "0.2", "0.2.5", "1", "1.0", "1.2", "1.2.3", "1.3", "2.0.0", "2.5", "3.0", "10"]


@given(
    constraints(st.sampled_from(RELEASES)),
    constraints(st.sampled_from(PYTHONS)),
    st.sampled_from(["linux", "darwin", "!=win32", "linux || darwin"]),
)
def test_a_line_means_what_poetry_takes_its_table_for(version, python, platform):
    table, listed = {"version": version, "python": python, "platform": platform}, Listed(Path())
    poetry.add(listed, {"dependencies": {"x": table}})
    (entry,) = listed.dependencies
    if parse_constraint(python).is_empty():
        assert entry.fault
        return
    theirs = Factory.create_dependency("x", table)
    assume(not theirs.constraint.is_empty())
    ours = Requirement(entry.text)
    allowed = [ours.specifier, *(Requirement(f"x{one}").specifier for one in entry.other_ranges)]
    for release in RELEASES:
        assert any(release in one for one in allowed) == theirs.constraint.allows(Version.parse(release))
    holding = {python for python in PYTHONS if theirs.marker.validate(conditions.environment(python))}
    assert conditions.pythons(ours.marker) == holding


def test_poetrys_lines_keep_the_spelling_that_stored_locks_and_targets_know():
    entry = (
        '{ version = "^1.2, !=1.4", python = "^3.10", markers = "os_name == \'posix\'", platform = "linux" }'
    )
    (line,) = read({"pyproject.toml": f"[tool.poetry.dependencies]\nx = {entry}"}).lines
    python = "python_version >= '3.10' and python_version < '4'"
    assert line.text == f"x>=1.2,<2,!=1.4 ; ({python}) and (os_name == 'posix') and (sys_platform == 'linux')"


def test_dependencies_that_are_left_to_a_backend():
    text = f'{APP}dynamic = ["dependencies"]\n'
    (refusal,) = read({"pyproject.toml": text}).refusals
    assert "backend computes them" in refusal.reason
    hook = '[tool.hatch.metadata.hooks.requirements_txt]\nfiles = ["r.txt"]\n'
    sources = '[tool.uv.sources]\ntool = { git = "https://x.test/tool" }'
    found = read({"pyproject.toml": text + hook + sources, "r.txt": "six\ntool"})
    assert applying(found.lines) == ["six", "tool @ git+https://x.test/tool"]


@pytest.mark.parametrize(
    ("settings", "files", "is_built"),
    [
        ("", ["My_App/a.py", "tests/__init__.py"], True),
        ("", ["src/helper.py"], True),
        ("", ["model/__init__.py", "train.py"], True),
        ("", ["my_app.py"], True),
        ("", ["main.py", "tests/__init__.py"], False),
        ('[tool.setuptools]\npackage-dir = { x = "lib" }', ["lib/a.py"], True),
        ('[build-system]\nrequires = ["hatchling"]', [], True),
        ('[build-system]\nbuild-backend = "poetry.core.masonry.api"', ["main.py"], False),
        ('[tool.poetry]\npackages = [{ include = "x", from = "lib" }]', ["lib/x/a.py"], True),
    ],
)
def test_a_folder_of_scripts_is_no_package_to_build(settings, files, is_built):
    text = f'[project]\nname = "my-app"\ndependencies = ["six"]\n{settings}'
    (package,) = read({"pyproject.toml": text} | dict.fromkeys(files, "")).packages
    assert package.code == (".",) * is_built
