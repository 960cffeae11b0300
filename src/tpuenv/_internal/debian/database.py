"""dpkg's database, as it stands once every package is configured."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from debian.deb822 import Deb822

from tpuenv._internal.archive.entries import Entry, directory, file, symlink
from tpuenv._internal.debian.archive import Archive
from tpuenv._internal.debian.layout import excluded, merged
from tpuenv._internal.debian.scripts import Alternative

_HOME = "/var/lib/dpkg"
# dash's script claims these, so that an upgrade of bash leaves them alone.
_DASH_DIVERSIONS = {
    "/bin/sh": "/bin/sh.distrib",
    "/usr/share/man/man1/sh.1.gz": "/usr/share/man/man1/sh.distrib.1.gz",
}


def entries(archives: Mapping[Archive, Mapping[str, str]]) -> Iterator[Entry]:
    """Gives the database. `archives` has each package with the MD5 of each of its conffiles."""
    yield file(f"{_HOME}/status", "".join(_status(*package) for package in archives.items()))
    yield file(f"{_HOME}/available", "")
    yield file(f"{_HOME}/info/format", "1\n")  # names in info/ carry the architecture where needed
    yield directory(f"{_HOME}/updates")
    diversions = _DASH_DIVERSIONS if any(archive.name == "dash" for archive in archives) else {}
    yield file(f"{_HOME}/diversions", "".join(f"{old}\n{new}\ndash\n" for old, new in diversions.items()))
    yield from _triggers(archives)


def _status(archive: Archive, conffiles: Mapping[str, str]) -> str:
    paragraph = Deb822({"Package": archive.name, "Status": "install ok installed"})
    paragraph.update(archive.control)
    if conffiles:
        paragraph["Conffiles"] = "".join(f"\n {path} {md5}" for path, md5 in sorted(conffiles.items()))
    return f"{paragraph}\n"


def _triggers(archives: Iterable[Archive]) -> Iterator[Entry]:
    listings: dict[str, str] = defaultdict(str, {"Unincorp": ""})
    for archive in archives:
        for line in archive.text("triggers").splitlines():
            match line.partition("#")[0].split():
                case ["interest" | "interest-await" | "interest-noawait" as kind, trigger]:
                    who = archive.key + ("/noawait" if kind.endswith("noawait") else "")
                    if trigger.startswith("/"):
                        listings["File"] += f"{trigger} {who}\n"
                    else:
                        listings[trigger] += f"{who}\n"
    for name, text in sorted(listings.items()):
        yield file(f"{_HOME}/triggers/{name}", text)


def alternatives(offers: Iterable[Alternative]) -> Iterator[Entry]:
    """Gives the links to each group's best choice, and the record that `update-alternatives` keeps."""
    groups: dict[str, dict[str, Alternative]] = defaultdict(dict)
    for offer in offers:
        if not excluded(offer.main.target):
            groups[offer.main.name][offer.main.target] = offer
    for name, by_target in sorted(groups.items()):
        choices = [by_target[target] for target in sorted(by_target)]
        best = max(choices, key=lambda choice: choice.priority)
        for link in (best.main, *best.followers):
            if not excluded(link.target):
                yield symlink(merged(link.path), f"/etc/alternatives/{link.name}")
                yield symlink(f"/etc/alternatives/{link.name}", link.target)
        followers = sorted({link.name: link.path for c in choices for link in c.followers}.items())
        lines = ["auto", best.main.path, *(word for pair in followers for word in pair), ""]
        for choice in choices:
            targets = {link.name: link.target for link in choice.followers}
            lines += [choice.main.target, str(choice.priority), *(targets.get(n, "") for n, _ in followers)]
        yield file(f"{_HOME}/alternatives/{name}", "\n".join(lines) + "\n\n")
