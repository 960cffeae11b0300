"""conda's `environment.yml`. Its Python packages are taken from the index, and its programs from Debian."""

import re
from pathlib import Path

import yaml

from tpuenv._internal.requirements import requirements_file
from tpuenv._internal.requirements.declared import Dependencies, shaped, unknown_kind
from tpuenv._internal.utils import files
from tpuenv.errors import InputError

MAX_CHARACTERS = 1 << 20
_MAX_SPEC = 150
_ON_THE_INDEX = {
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "matplotlib-base": "matplotlib",
    "opencv": "opencv-python-headless",
    "py-opencv": "opencv-python-headless",
    "pytables": "tables",
    "msgpack-python": "msgpack",
    "python-graphviz": "graphviz",
    "python-xxhash": "xxhash",
    "python-flatbuffers": "flatbuffers",
    "dask-core": "dask",
    "seaborn-base": "seaborn",
    "ray-core": "ray",
    "py-xgboost": "xgboost",
    "brotli-python": "brotli",
    "python-tzdata": "tzdata",
}
# On the index, these names are other projects' or nobody's.
_FROM_DEBIAN = {
    **{
        name: name
        for name in ("git", "git-lfs", "ffmpeg", "graphviz", "curl", "wget", "make", "jq", "nodejs")
    },
    **{
        name: name
        for name in ("tmux", "htop", "vim", "unzip", "rsync", "sox", "pandoc", "pkg-config", "swig")
    },
    **dict.fromkeys(("gcc", "gxx", "compilers", "c-compiler", "cxx-compiler"), "build-essential"),
    **dict.fromkeys(("gcc_linux-64", "gxx_linux-64"), "build-essential"),
}
_NEEDLESS = re.compile(r"pip|cpuonly|python_abi|ca-certificates|openssl|tzdata|nomkl|_.*")
_NATIVE = re.compile(
    r"lib(?!rosa$|cst$|clang$).*|(cuda|cudnn|nccl|mkl|xorg-|r-|pytorch-(cuda|mutex)).*|.*(_linux-64|-devel)"
    r"|(open)?blas|hdf5|zlib|zstd|xz|bzip2|tk|ncurses|readline|sqlite|openmpi|mpich|openjdk|rust|go|bazel|conda"
    r"|anaconda|mamba"
)
_PUBLIC_CHANNEL = re.compile(r"(https://(conda\.anaconda\.org|repo\.anaconda\.com)/(?!t/))?\w[\w./-]*")
_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>[\w.-]+)\s*(?P<bounds>[=<>!~]*\s*[^=\s]*(?:(?<=[<>!])=[^=\s]*)*)[=\s]*(?P<build>\S*)"
)


def _as_pips(bounds: str) -> str:
    """To conda, `=1.2` and `1.2` both mean any 1.2.x."""
    found = re.fullmatch(r"=?(\d[\w.]*?)\.?\*?", bounds)
    if not found:
        return "" if bounds.strip("=") == "*" else bounds
    return f"=={found[1]}" if found[1].count(".") >= 2 else f"=={found[1]}.*"


def check_channel(declared: Dependencies, origin: str, channel: str) -> bool:
    """Refuses a private channel, since the index's packages of the same names may be strangers'."""
    is_public = _PUBLIC_CHANNEL.fullmatch(channel)
    if not is_public:
        reason = "This channel's packages can't be taken from the Python index: list them for pip instead."
        declared.refuse(origin, f"--channel {channel}", reason)
    return bool(is_public)


def add(declared: Dependencies, origin: str, text: str) -> None:
    """Adds one of conda's packages, like `conda-forge::numpy=1.26=py310h0`."""
    if "::" in text and not check_channel(declared, origin, text.partition("::")[0]):
        return
    found = len(text) <= _MAX_SPEC and _SPEC.fullmatch(re.sub(r"\s*,\s*", ",", text.strip()))
    if not found:
        declared.refuse(origin, text, "It is not a package as conda names one.")
        return
    name, bounds = found["name"].lower(), found["bounds"].replace(" ", "")
    # An exported environment gives each build, and those of Python packages have `py` in their names.
    is_native = found["build"] and not re.search(r"py|\*", found["build"])
    if name == "python" and re.match(r"={0,2}\d", bounds):
        declared.state_python(origin, bounds)
    elif name == "python":
        declared.requires_python = bounds
    elif name in _FROM_DEBIAN:
        declared.system_packages[_FROM_DEBIAN[name]] = origin
    elif _NEEDLESS.fullmatch(name):
        return
    elif is_native or _NATIVE.fullmatch(name):
        declared.not_carried.append(f"{origin}: conda's {name}")
    else:
        line = _ON_THE_INDEX.get(name, name) + _as_pips(bounds.rpartition("|")[2])
        requirements_file.Reader(declared).line(origin, line, Path())
        declared.notes.append(f"{origin}: conda's Python packages are taken from the index, by their names.")


def read(path: Path, declared: Dependencies) -> None:
    declared.opening(path)
    try:
        data = yaml.load(files.read_text(path, MAX_CHARACTERS), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1}" if mark else ""
        raise InputError(f"{path} is not valid YAML{where}.", "Correct it: a title needs a #.") from None
    if not (isinstance(data, dict) and isinstance(data.get("dependencies"), list)):
        raise unknown_kind(path)
    with shaped(path):
        of_pip = [entry.get("pip", []) for entry in data["dependencies"] if isinstance(entry, dict)]
        if len(data["dependencies"]) + sum(map(len, of_pip)) > requirements_file.MAX_LINES:
            raise InputError(
                f"{path} has over {requirements_file.MAX_LINES} packages.", "Is it the right file?"
            )
        for channel in data.get("channels", ()):
            check_channel(declared, str(path), channel)
        for entry in data["dependencies"]:
            if not isinstance(entry, dict):
                add(declared, str(path), entry)
        reader = requirements_file.Reader(declared)
        for line in (line for lines in of_pip for line in lines):
            reader.line(str(path), line.strip(), path.parent)
        reader.finish()
        declared.not_carried += [
            f"{path}: the variable {x}; [env] can set it" for x in data.get("variables", ())
        ]
