"""What starts a job on this machine: Docker, or else Podman, or else the sandbox."""

from pathlib import Path

from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Unavailable
from tpuenv._internal.engines.client import Client, PodmanClient
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.run.request import Request
from tpuenv._internal.utils import ui
from tpuenv.errors import InputError


def _why_not(name: str, request: Request) -> str:
    """Names what the request has that this engine can't do."""
    if name != "docker" and request.sudo:
        return "--sudo"
    needs_container = {
        "a published image": "/" in request.target,
        "--detach": request.detach,
        "--dry-run": request.dry_run,
        "--privileged": request.privileged,
    }
    return next((what for what, is_given in needs_container.items() if is_given and name == "sandbox"), "")


def choose(request: Request, os_path: Path, store: Store) -> Client | Sandbox:
    if request.engine and (what := _why_not(request.engine, request)):
        raise InputError(f"--engine {request.engine} can't do {what}.", "Drop one of the two.")
    names = [request.engine] if request.engine else [x for x in choice.NAMES if not _why_not(x, request)]
    failures: list[Unavailable] = []
    for name in names:
        client = PodmanClient() if name == "podman" else Client(request.sudo)
        try:
            engine = choice.sandbox(os_path, store) if name == "sandbox" else client
            if engine is client and not request.dry_run:
                client.version()
        except Unavailable as error:
            failures.append(error)
            continue
        if failures:
            ui.say(f"{failures[0].message} Running under {name}.")
        return engine
    raise Unavailable(" ".join(error.message for error in failures), failures[0].hint)
