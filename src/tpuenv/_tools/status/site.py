"""The files of a status folder: each target's badges and certificate, and one page with no script."""

from collections.abc import Sequence
from pathlib import Path

import anybadge
import jinja2

from tpuenv._formats.oci.reference import Reference
from tpuenv._ground.model.certificate import Check
from tpuenv._ground.util import files, ui
from tpuenv._ground.util.ui import display
from tpuenv._tools.status.rows import UNCERTIFIED, Row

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


def _group(check: Check) -> str:
    return check.name.partition(":")[0]


def _cell(row: Row, group: str) -> tuple[str, str] | None:
    """The worst status of a kind of check, and how many of them passed."""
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
    )


def write(rows: Sequence[Row], folder: Path, repository: Reference | None) -> None:
    for row in rows:
        name, colour = row.target.name, COLOURS[row.state]
        badge = anybadge.Badge(row.image, row.state, default_color=colour)
        endpoint = {"schemaVersion": 1, "label": row.image, "message": row.state, "color": colour[1:]}
        files.write(folder / f"badges/{name}.svg", badge.badge_svg_text.encode())
        files.write(folder / f"badges/{name}.json", files.pretty(endpoint))
        if row.certificate:
            files.write(folder / f"certificates/{name}.json", files.pretty(row.certificate))
    files.write(folder / "index.html", page(rows, repository).encode())
