"""Where in the project each file of its wheel came from. An editable install needs to know."""

import posixpath
from collections import Counter
from collections.abc import Mapping

_UNLIKELY = {"test", "tests", "build", "examples", "docs"}


def sources(members: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Maps paths in the wheel to paths in the project. Both arguments give each file's sha256."""
    holders: dict[tuple[str, str], list[str]] = {}
    for path, sha256 in given.items():
        holders.setdefault((posixpath.basename(path), sha256), []).append(posixpath.dirname(path))
    groups: dict[str, list[str]] = {}
    for member in sorted(members):
        top, _, rest = member.partition("/")
        if not top.endswith((".dist-info", ".data")) and (rest or top.endswith(".py")):
            # Each top-level module may come from a folder of its own.
            groups.setdefault(posixpath.dirname(member) or member, []).append(member)
    folders: dict[str, str] = {}
    found: dict[str, str] = {}
    for group, inside in sorted(groups.items()):
        # Each file of the group votes for the project's folders that have a file of its name and content.
        votes = Counter(x for one in inside for x in holders.get((posixpath.basename(one), members[one]), ()))
        parent, name = posixpath.split(group)
        usual = posixpath.join(folders[parent], name) if parent in folders else None
        if usual is not None and (usual in votes or not votes):
            folders[group] = usual
        elif votes:
            most = max(votes.values())
            best = sorted(folder for folder, count in votes.items() if count == most)
            folders[group] = max(best, key=lambda one: _likeness(group, one, members, given))
        else:
            continue
        # A file that the build only edits, as for its version, is still taken from the project.
        paths = {member: posixpath.join(folders[group], posixpath.basename(member)) for member in inside}
        found |= {member: path for member, path in paths.items() if path in given}
    return found


def _likeness(
    group: str, folder: str, members: Mapping[str, str], given: Mapping[str, str]
) -> tuple[int, ...]:
    """Ranks folders that have the same files, as many do if that is one empty `__init__.py`."""
    below = [member for member in members if member.startswith(f"{group}/")]
    agreeing = sum(given.get(posixpath.join(folder, one[len(group) + 1 :])) == members[one] for one in below)
    parts = folder.split("/")
    return _UNLIKELY.isdisjoint(parts), agreeing, f"/{folder}".endswith(f"/{group}"), -len(parts)
