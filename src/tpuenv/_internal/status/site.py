"""The badges and the page that show where each target stands."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import anybadge
import jinja2

from tpuenv._internal.certify import records
from tpuenv._internal.model import written
from tpuenv._internal.model.certificate import Certificate, Check
from tpuenv._internal.model.project import Project
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.status import standing
from tpuenv._internal.status.standing import UNCERTIFIED
from tpuenv._internal.status.standing import Row as Row
from tpuenv._internal.utils import checksums, files, ui, user_files
from tpuenv._internal.utils.ui import display
from tpuenv.errors import InputError

COLOURS = {
    "hardware": "#116329",
    "compiled": "#1a7f37",
    "simulated": "#0969da",
    "failed": "#cf222e",
    "stale": "#9a6700",
    UNCERTIFIED: "#6e7781",
}
_VERSIONS = ("python", "jax", "libtpu", "flax", "torch", "torch-xla")
_WORST_FIRST = ("crashed", "hung", "failed", "skipped", "passed")


def collect(project: Project, certificates: Iterable[Certificate]) -> list[Row]:
    found, rows = records.current(x for x in certificates if x.is_of_image), []
    for name in project.files():
        try:
            rows.append(standing.of_target(project, project.target(name), found))
        except InputError as error:
            ui.warn(error.message)
    return rows


def _group(check: Check) -> str:
    return check.name.partition(":")[0]


def _cell(row: Row, group: str) -> tuple[str, str] | None:
    """Gives the worst status among the checks of a kind, and how many of them passed."""
    checks = row.certificate.predicate.checks if row.certificate else ()
    if not (statuses := [check.status for check in checks if _group(check) == group]):
        return None
    return min(statuses, key=_WORST_FIRST.index), f"{statuses.count('passed')}/{len(statuses)}"


def page(rows: Sequence[Row], repository: Reference | None) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"size": ui.size, "display": display, "pretty": lambda x: files.pretty(x).decode()}
    checks = (check for row in rows if row.certificate for check in row.certificate.predicate.checks)
    return templates.get_template("page.html").render(
        rows=rows,
        groups=list(dict.fromkeys(map(_group, checks))),
        cell=_cell,
        versions=_VERSIONS,
        colours=COLOURS,
        repository=repository,
        checksum=checksums.BLANK,
    )


def write(rows: Sequence[Row], folder: Path, repository: Reference | None, overwrite: bool) -> None:
    contents: dict[user_files.Output, bytes] = {}

    def add(name: str, is_ours: Callable[[bytes], bool], data: bytes) -> None:
        contents[user_files.claim(folder / name, is_ours, overwrite)] = data

    for row in rows:
        name, colour = row.target.name, COLOURS[row.state]
        badge = anybadge.Badge(row.image, row.state, default_color=colour).badge_svg_text
        badge = badge.replace("<svg", f"<!-- {checksums.BLANK} -->\n<svg", 1)
        add(f"badges/{name}.svg", written.is_badge, checksums.filled(badge.encode()))
        endpoint = {"schemaVersion": 1, "label": row.image, "message": row.state, "color": colour[1:]}
        is_endpoint = partial(written.is_badge_endpoint, target=name, colours=COLOURS.values())
        add(f"badges/{name}.json", is_endpoint, files.pretty(endpoint))
        if row.certificate:
            add(f"certificates/{name}.json", written.is_certificate, files.pretty(row.certificate))
    add("index.html", written.is_status_page, checksums.filled(page(rows, repository).encode()))
    user_files.write_together(contents)
