"""What the image of a Dockerfile's last stage has installed, and the Python that it starts from."""

import glob
import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from tpuenv._internal.requirements.commands import applying, installers, instructions, programs, unknown
from tpuenv._internal.requirements.commands.calls import Call
from tpuenv._internal.requirements.commands.disk import Changed, Disk
from tpuenv._internal.requirements.commands.flow import Flow
from tpuenv._internal.requirements.commands.instructions import Instruction
from tpuenv._internal.requirements.commands.shell import Shell, Source
from tpuenv._internal.requirements.commands.state import State, Value
from tpuenv._internal.requirements.commands.steps import Change, Remark, Step
from tpuenv._internal.requirements.commands.words import Words
from tpuenv._internal.requirements.declared import Dependencies, public
from tpuenv._internal.utils import ui

_PYTHON_IMAGE = re.compile(r"(?:^|/)python:(3\.\d+)|[:-]python(3\.\d+)")
_CHANGE_NOTHING = ("LABEL", "MAINTAINER", "SHELL", "EXPOSE")
_FOR_THE_CONTAINER = ("CMD", "ENTRYPOINT", "HEALTHCHECK", "ONBUILD")
_OF_PYTHON_PACKAGES = ("install", "uninstall", "sync", "conda")
_PLATFORM = {"TARGETPLATFORM": "linux/amd64", "TARGETOS": "linux", "TARGETARCH": "amd64"}
_SYSTEMS_PACKAGES = re.compile(r"/(usr(/local)?(/lib(/python[\d.]*)?)?|opt/conda.*)?|.*/(site|dist)-packages")


def is_dockerfile(path: Path, text: str) -> bool:
    lines = (line.split() for line in text.split("\n"))
    first = next((words for words in lines if words and not words[0].startswith(("#", "ARG"))), [""])
    return bool(re.search("(?i)(docker|container)file", path.name)) or (first[0] == "FROM" and len(first) > 1)


class _Build:
    """Follows the Dockerfile as `docker build CONTEXT` would, with no other option."""

    def __init__(self, path: Path, context: Path) -> None:
        self._path = path
        self._context = Disk(projects=(context,)).with_file("/", context)
        self._empty = Disk(projects=(context,))
        self._flow = Flow(State(self._empty, "/", dict(_PLATFORM)))
        self._before_any_stage = self._flow.state
        self._stages: dict[str, State] = {}
        self._names: tuple[str, ...] = ()
        """The number of the stage that is being read, and its name."""
        self._count = 0

    @property
    def _state(self) -> State:
        return self._flow.state

    def steps(self, text: str) -> list[Step]:
        for instruction in instructions.of(str(self._path), text):
            self._flow.count()
            self._follow(f"{self._path}:{instruction.line}", instruction)
            self._stages |= dict.fromkeys(self._names, self._state)
        kept = {id(step) for step in self._state.steps}
        for name, stage in self._stages.items():
            left_out = [x for x in stage.steps if isinstance(x, Change) and id(x) not in kept]
            if left_out and not name.isdigit():
                self._state.note(left_out[0].origin, f"The last stage lacks what the stage {name} installs.")
        return self._state.steps

    def _expanded(self, raw: str, is_document: bool = False) -> str:
        return Words(self._flow, lambda text: unknown.output("sh")).text(raw, is_document)

    def _follow(self, origin: str, instruction: Instruction) -> None:
        match instruction.keyword:
            case "FROM":
                self._start_stage(origin, instruction.words or [""])
            case "ARG" | "ENV":
                self._set(origin, instruction)
            case "WORKDIR":
                self._state.change_folder(self._expanded(instruction.text))
            case "COPY" | "ADD":
                self._copy(origin, instruction)
            case "RUN":
                self._run(origin, instruction)
            case keyword if keyword not in _CHANGE_NOTHING:
                self._state.not_carried(origin, ui.plain(keyword[:20]))
                if keyword not in _FOR_THE_CONTAINER:
                    programs.refuse_install(origin, f"{keyword} {instruction.text}", keyword, self._state)
                if keyword == "USER":
                    user = self._expanded(instruction.text).partition(":")[0]
                    self._state.variables["HOME"] = "/root" if user in ("root", "0") else f"/home/{user}"

    def _start_stage(self, origin: str, words: list[str]) -> None:
        self._flow.state = self._before_any_stage
        image = unknown.shown(self._expanded(words[0]))
        if parent := self._stages.get(image.lower()):
            self._flow.state = parent.copy()
        else:
            self._flow.state = State(self._empty, "/", {"HOME": "/root", "PWD": "/"}, {"HOME"})
            if self._stages and re.fullmatch(r"[\w.-]*\$\{(?!\w*IMAGE)\w+\}[\w.-]*", image):
                self._state.stop(origin, f"{image} may name any stage. Give that argument a default.")
            elif found := _PYTHON_IMAGE.search(image):
                self._state.steps.append(Remark(origin, "python", found[1] or found[2]))
            elif image != "scratch":
                self._state.not_carried(origin, f"what the image {public(image)[:80]} holds")
        self._names = (str(self._count), *(name.lower() for name in words[2:3]))
        self._count += 1

    def _set(self, origin: str, instruction: Instruction) -> None:
        words, is_argument = instruction.words, instruction.keyword == "ARG"
        if words and "=" not in words[0] and not is_argument:
            words = [f"{words[0]}={' '.join(words[1:])}"]
        # Each value sees the variables as they were before this instruction.
        values: dict[str, Value] = {}
        for name, equals, raw in (word.partition("=") for word in words):
            if equals:
                values[name] = self._expanded(raw)
            elif name in self._before_any_stage.variables:
                values[name] = self._before_any_stage.variables[name]
        for name, value in values.items():
            # `ENV X=$X` hands on an argument that has no default, and so leaves it as unset as it was.
            if value != unknown.variable(name):
                self._state.assign(name, value)
            if is_argument:
                self._state.exported.add(name)
                installers.take_index(origin, name, str(value), self._state)
            else:
                programs.export(origin, name, self._state)

    def _disk_of(self, origin: str, stage: str) -> Disk:
        if not stage:
            return self._context
        found = self._stages.get(self._expanded(stage).lower())
        return found.disk if found else Disk().with_file("/", Changed(origin))

    def _copy(self, origin: str, instruction: Instruction) -> None:
        state, stage = self._state, dict(instruction.flags).get("from", "")
        *sources, goal = [self._expanded(x) for x in instruction.listed or instruction.words] or [""]
        is_into = goal.endswith("/") or state.path(goal) == state.folder
        for document in instruction.documents:
            text = document.text if document.is_literal else self._expanded(document.text, True)
            state.disk = state.disk.with_file(
                state.path(f"{goal}/{document.name}" if is_into else goal), text
            )
        disk = self._disk_of(origin, stage)
        for source in (
            x for pattern in sources if not pattern.startswith("<<") for x in self._matches(pattern)
        ):
            path = posixpath.normpath("/" + source.lstrip("/"))
            found = disk.find(path)
            is_file = isinstance(found, str) or (isinstance(found, Path) and not os.path.isdir(found))
            if unknown.is_in(source):
                state.disk = state.disk.with_file(state.path(goal), Changed(origin, is_folder=True))
            # The base image may have a folder at `goal`, so a file is put both there and inside it.
            if is_file:
                state.disk = state.disk.with_copy(
                    state.path(f"{goal}/{posixpath.basename(path)}"), disk, path
                )
            if not (is_file and is_into):
                state.disk = state.disk.with_copy(state.path(goal), disk, path)
            if stage:
                self._take_packages(self._stages.get(self._expanded(stage).lower()), path)
        if sources and not stage:
            first = public(unknown.shown(sources[0]))[:60]
            state.not_carried(origin, f"{instruction.keyword} {first}; [files] can add it")

    def _matches(self, pattern: str) -> list[str]:
        if not glob.has_magic(pattern):
            return [pattern]
        return sorted(glob.glob(pattern.lstrip("/"), root_dir=self._context.projects[0])) or [pattern]

    def _take_packages(self, stage: State | None, copied: str) -> None:
        """Takes the installs of another stage that went into the folder which is copied from it."""
        if stage is None:
            return
        copied = copied.removesuffix("/*")
        installs = [x for x in stage.steps if isinstance(x, Change) and x.action in _OF_PYTHON_PACKAGES]
        taken = {id(step) for step in installs if any(_holds(copied, place) for place in step.places)}
        if not (taken or any(_holds(copied, place) for place in ("", *stage.environments))):
            return
        # A refusal or a remark may be about those packages too.
        known = {id(step) for step in self._state.steps}
        for step in stage.steps:
            if id(step) not in known and (id(step) in taken or not isinstance(step, Change)):
                self._state.steps.append(step)

    def _run(self, origin: str, instruction: Instruction) -> None:
        state, before = self._state, self._state.disk
        mounted = []
        for kind, value in instruction.flags:
            mount = dict(one.partition("=")[::2] for one in self._expanded(value).split(","))
            if kind == "mount" and mount.get("type", "bind") == "bind":
                goal = state.path(mount.get("target") or mount.get("dst") or mount.get("destination", ""))
                source = posixpath.normpath("/" + (mount.get("source") or mount.get("src", "")).lstrip("/"))
                state.disk = state.disk.with_mount(goal, self._disk_of(origin, mount.get("from", "")), source)
                mounted.append(goal)
        if not state.disk.entries:
            # With nothing copied, a file can only be in the base image, which is then built from the project.
            state.disk = state.disk.with_copy(state.folder, self._context, "/")
        self._run_command(origin, instruction)
        # A mount lasts for one instruction, and takes what was written there with it.
        for goal in mounted:
            self._state.disk = self._state.disk.with_mount(goal, before, goal)

    def _run_command(self, origin: str, instruction: Instruction) -> None:
        documents = instruction.documents
        if words := instruction.listed:
            Shell(self._flow, Source(origin)).apart(Call(origin, tuple(words)))
        elif documents and instruction.text.startswith("<<") and len(instruction.words) == 1:
            interpreter = re.match(r"#!(?!.*sh\b).*/(?:env )?(\S+)", documents[0].text)
            shell = Shell(self._flow, Source(str(self._path), documents[0].line))
            shell.apart(
                Call(origin, (interpreter[1],), input=documents[0].text) if interpreter else documents[0].text
            )
        else:
            bodies = "".join(f"{document.text}{document.name}\n" for document in documents)
            Shell(self._flow, Source(origin)).apart(f"{instruction.text}\n{bodies}")


def _holds(copied: str, place: str) -> bool:
    """Says whether a folder holds the packages that were installed into `place`."""
    if not place:
        return bool(_SYSTEMS_PACKAGES.fullmatch(copied))
    return Path(place).is_relative_to(copied) or Path(copied).is_relative_to(f"{place}/lib")


def read(path: Path, text: str, declared: Dependencies, read_folders: Callable[[], None]) -> None:
    declared.opening(path)
    # A Dockerfile doesn't say which folder it is built in, so it is followed in both likely ones.
    contexts = [path.parent]
    if declared.inside(path.parent) not in (None, Path()):
        contexts.append(declared.project_folder)
    with applying.limited(path):
        readings = [_Build(path, context).steps(text) for context in contexts]
    chosen, *rivals = applying.best(readings, declared)
    if rivals:
        declared.notes.append(
            f"{path} is read as `docker build {path.parent}` would. Built in the project's folder, it would "
            "install other packages: for those, give their files with -r."
        )
    applying.apply(readings[chosen], declared, read_folders)
