"""The lists in a `pyproject.toml`: the standard tables, Poetry's, and those left to a build backend."""

from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup

from tpuenv._internal.requirements.projects import poetry, setup_py
from tpuenv._internal.requirements.projects.listed import Entry, Listed, Table, by_name, entries


def listed(path: Path, data: Table) -> Listed:
    """`data` is the content of `path`, which is empty if the package has only setuptools' files."""
    project, tool = data.get("project", {}), data.get("tool", {})
    found = Listed(path, project.get("name", ""), str(project.get("requires-python", "")))
    found.dependencies = entries(project.get("dependencies", ()))
    extras = by_name(project.get("optional-dependencies", {}))
    found.extras = {name: entries(lines) for name, lines in extras.items()}
    groups = by_name(data.get("dependency-groups", {}))
    # A group may include an extra as if it were a group.
    found.groups = {name: _group(extras | groups, name) for name in groups}
    if "dev-dependencies" in tool.get("uv", {}):
        found.groups.setdefault("dev", []).extend(entries(tool["uv"]["dev-dependencies"]))
    if "poetry" in tool:
        poetry.add(found, tool["poetry"])

    is_poetrys = "dependencies" in tool.get("poetry", {})
    left = set(project.get("dynamic", ())) - project.keys()
    if not project:
        left = {"dependencies", "optional-dependencies"}
    left -= _add_files(found, tool)
    if not is_poetrys:
        _add_computed(found, left, bool(project))
    return found


def _group(groups: Table, name: str) -> list[Entry]:
    try:
        return entries(resolve_dependency_groups(groups, name))
    except ExceptionGroup as faults:
        reason = str(faults.exceptions[0]).splitlines()[0]
        return [Entry(f"--group {name}", fault=f"That group can't be read: {reason}.")]


def _files(names: str | list[str]) -> list[Entry]:
    return [Entry(f"-r {name}") for name in ([names] if isinstance(names, str) else names)]


def _add_files(found: Listed, tool: Table) -> set[str]:
    """Adds the requirements files that setuptools or Hatch's plugin is told of, and names their fields."""
    of_setuptools = tool.get("setuptools", {}).get("dynamic", {})
    of_hatch = tool.get("hatch", {}).get("metadata", {}).get("hooks", {}).get("requirements_txt", {})
    found.dependencies += _files(of_setuptools.get("dependencies", {}).get("file", []))
    found.dependencies += _files(of_hatch.get("files", of_hatch.get("filename", [])))
    for name, table in by_name(of_setuptools.get("optional-dependencies", {})).items():
        found.extras.setdefault(name, _files(table["file"]))
    for name, names in by_name(of_hatch.get("optional-dependencies", {})).items():
        found.extras.setdefault(name, _files(names))
    return {"dependencies" if key in ("files", "filename") else key for key in (*of_setuptools, *of_hatch)}


def _add_computed(found: Listed, fields: set[str], has_project: bool) -> None:
    """Fills the fields that are left to the backend. Only setuptools' files can be read with no build."""
    if not fields & {"dependencies", "optional-dependencies", "requires-python"}:
        return
    script = setup_py.listed(found.path.parent)
    if script is None:
        found.has_hidden_extras = has_project and "optional-dependencies" in fields
        if has_project and "dependencies" in fields and not found.dependencies:
            reason = "Its build backend computes them. List them in [project], or give their file with -r."
            found.dependencies = [Entry("dependencies", fault=reason)]
        return
    found.name = found.name or script.name
    found.requires_python = found.requires_python or script.requires_python
    if "dependencies" in fields:
        found.path, found.dependencies, found.notes = script.path, script.dependencies, script.notes
    if "optional-dependencies" in fields:
        found.extras, found.has_hidden_extras = script.extras, script.has_hidden_extras
