"""An edit changes its own line, and no other byte of the user's file."""

import re
from pathlib import Path

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.edit import arrays
from tpuenv._internal.edit.document import Document
from tpuenv._internal.edit.text_lists import RequirementsFile
from tpuenv._internal.edit.toml_lists import PoetryTable, TomlArray
from tpuenv._internal.utils import files

PATH = Path("file")
NAMES = st.lists(st.sampled_from(["six", "Flax", "a.b", "torch_xla", "x-y"]), unique=True, max_size=5)
BOUNDS = st.sampled_from(["", "==1.0", " >= 1, <3", "[tpu]~=2.1"])
NEW = st.sampled_from(["new", "new[a,b]>=1", 'new; python_version < "4"', "new; os_name == 'posix'"])


def names(place, text):
    return [item.requirement.name for item in place.items(text)]


def comments(text):
    return re.findall(r"#.*", text)


def check_edits(place, text, line, keeps=lambda before, after: True):
    before = names(place, text)
    added = place.append(text, line)
    assert (
        names(place, added) == [*before, "new"] and comments(added) == comments(text) and keeps(text, added)
    )
    for number, item in enumerate(place.items(text)):
        replaced = place.replace(text, item, line.replace("new", item.requirement.name))
        assert names(place, replaced) == before and comments(replaced) == comments(text)
        assert place.items(replaced)[number].requirement.extras >= ({"a", "b"} if "[" in line else set())
        deleted = place.delete(text, item)
        assert names(place, deleted) == before[:number] + before[number + 1 :]
        # Only a comment on the removed line itself may go with it.
        assert set(comments(text)) - set(comments(deleted)) <= {f"# beside {number}"}
        for edited in (replaced, deleted):
            assert keeps(text, edited)
            others = [x.text for x in place.items(text) if x != item]
            assert [x.text for x in place.items(edited) if x.requirement.name != before[number]] == others


@given(st.data(), NAMES, NEW)
def test_a_requirements_file(data, listed, line):
    pieces = []
    for number, name in enumerate(listed):
        above = data.draw(st.sampled_from(["", "\n", f"# above {number}\n", "-r more.txt\n", "-e .\n"]))
        joint = data.draw(st.sampled_from(["", " \\\n   "]))
        beside = data.draw(st.sampled_from(["", " ", f"  # beside {number}"]))
        pieces.append(f"{above}{name}{joint}{data.draw(BOUNDS)}{beside}")
    text = "\n".join(pieces) + data.draw(st.sampled_from(["", "\n", "\n\n", "\n# end", "\n--pre \\\n"]))

    def keeps(before, after):
        return re.findall(r"(?m)^-.*", before) == re.findall(r"(?m)^-.*", after)

    check_edits(RequirementsFile(PATH), text, line, keeps)


HEAD, TAIL = "# top\n[project]\nname = 'x'   # name\n", "\n# next\n[tool.other]\nlist = [ 1,2 ]\n"


def keeps_the_rest(before, after):
    return after.startswith(HEAD) and after.endswith("[tool.other]\nlist = [ 1,2 ]\n")


@settings(max_examples=120)
@given(st.data(), NAMES, NEW, st.booleans(), st.sampled_from(["'", '"']))
def test_an_array(data, listed, line, is_one_line, quote):
    values = [f"{quote}{name}{data.draw(BOUNDS)}{quote}" for name in listed]
    body = ", ".join(values)
    if not is_one_line:
        body, indent = "\n", data.draw(st.sampled_from(["  ", "    ", "\t"]))
        for number, value in enumerate(values):
            body += data.draw(st.sampled_from(["", "\n", f"{indent}# above {number}\n"]))
            comma = "," if value != values[-1] or data.draw(st.booleans()) else ""
            body += f"{indent}{value}{comma}{data.draw(st.sampled_from(['', f'  # beside {number}']))}\n"
        body += data.draw(st.sampled_from(["", f"{indent}# last\n"]))
    text = f"{HEAD}dependencies = [{body}]  # after\n{TAIL}"
    place = TomlArray(PATH, ("project", "dependencies"))
    check_edits(place, text, line, keeps_the_rest)
    added = place.append(text, line)
    if listed and not is_one_line:
        # The comma that a last value may have lacked stays, and all else is as it was.
        assert place.delete(added, place.items(added)[-1]).replace(",", "") == text.replace(",", "")
    assert tomli.loads(place.append(text, line))["project"]["dependencies"][-1] == line


@given(st.data(), NAMES, NEW)
def test_poetrys_table(data, listed, line):
    text = f"{HEAD}[tool.poetry.dependencies]\npython = '^3.10'\n"
    for number, name in enumerate(listed):
        value = data.draw(st.sampled_from(['"^1.2"', "'*'", '{ version = "~2", source = "own" }']))
        text += data.draw(st.sampled_from(["", "\n", f"# above {number}\n"]))
        text += f'"{name}" = {value}{data.draw(st.sampled_from(["", f"  # beside {number}"]))}\n'
    place = PoetryTable(PATH, ("tool", "poetry", "dependencies"))
    check_edits(place, text + TAIL, line, keeps_the_rest)
    assert re.fullmatch(f"{re.escape(text)}new = .*\n{re.escape(TAIL)}", place.append(text + TAIL, line))


def test_a_new_list_goes_above_the_next_tables_comment():
    added = TomlArray(PATH, ("project", "dependencies")).append(HEAD + TAIL, "six")
    assert added == f'{HEAD}dependencies = [\n    "six",\n]\n{TAIL}'
    inline = TomlArray(PATH, ("project", "dependencies")).append('project = {name = "x"}\n', "six")
    assert tomli.loads(inline) == {"project": {"name": "x", "dependencies": ["six"]}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@settings(max_examples=15)
@given(ends=st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=1, max_size=6))
def test_the_encoding_and_each_line_end_stay(encoding, ends):
    raw = "".join(f"p{number}  # café{end}" for number, end in enumerate(ends))
    document = Document(PATH, raw.encode(encoding))
    assert document.with_text(document.text).data == document.data
    added = document.with_text(document.text + "new\n").data
    assert added == f"{raw}new{max(ends, key=ends.count)}".encode(encoding)
    assert files.as_text(added).splitlines()[-1] == "new"


PIECES = st.sampled_from(["", " ", "\n", "\n  ", ' # a, "b" ]\n'])
VALUES = st.sampled_from(['"a[b,c]"', "'#]'", '"\\""', '"""x"y\n"""', '{include-group = "a,b"}', "[1, [2]]"])


@settings(max_examples=200)
@given(st.lists(st.tuples(PIECES, VALUES, PIECES).map("".join), max_size=4), st.booleans(), PIECES)
def test_an_array_of_any_shape_keeps_its_other_values(values, has_last_comma, end):
    def read(source):
        return tomli.loads(f"x = {source}")["x"]

    source = f"[{','.join(values)}{',' if values and has_last_comma else ''}{end}]"
    before, new = read(source), "a'\"\\"
    assert read(arrays.append(source, new)) == [*before, new]
    for place in range(len(before)):
        assert read(arrays.replace(source, place, new)) == [*before[:place], new, *before[place + 1 :]]
        assert read(arrays.delete(source, place)) == before[:place] + before[place + 1 :]
