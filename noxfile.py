"""Thin sessions that call the package. Each file in `images/` gets a `build-*` session."""

import argparse
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2024.4.15"
nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"
nox.options.error_on_external_run = True

INDEX_ONLY = {"TPUENV_INDEX_ONLY": "1"}
OUTSIDE_FAILURE = 3
LAST_RELEASE = "e21c3fb"


def _build_session(target: str, name: str) -> None:
    def build(session: nox.Session) -> None:
        # A build imports few of the installed modules, so compiling them all would only delay it.
        session.install("--no-compile", "-e", ".")
        session.run("tpuenv", "lock", target, "--check")
        links = argparse.ArgumentParser()
        links.add_argument("--find-links", action="append", default=[])
        folders = [
            f"--find-links={folder}" for folder in links.parse_known_args(session.posargs)[0].find_links
        ]
        # Where a runtime can't be had, `certify` says so and goes on with the -no-tpu variant.
        pin_runtimes = ["tpuenv", "lock", target, "--fetch-runtimes", *folders]
        session.run(*pin_runtimes, silent=True, success_codes=[0, OUTSIDE_FAILURE])
        session.run("tpuenv", "certify", target, *session.posargs)

    build.__doc__ = f"Build and certify {target}. Options after -- go to `tpuenv certify`."
    nox.session(name=f"build-{name}")(build)


for _path in sorted(Path(__file__).parent.glob("images/*.toml")):
    _build_session(_path.stem, nox.project.load_toml(_path).get("alias", _path.stem))


@nox.session
def lock(session: nox.Session) -> None:
    """Relock every target. Options after -- go to `tpuenv lock`."""
    session.install("-e", ".")
    session.run("tpuenv", "lock", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the unit tests, which reach only loopback."""
    session.install("-e", ".[dev]")
    session.run("pytest", "-q", "-n", "auto", *session.posargs, env=INDEX_ONLY)


@nox.session
def integration(session: nox.Session) -> None:
    """Run the tests that need real packages, Docker and Podman."""
    session.install("-e", ".[dev]")
    # A file's tests share a built image, so each file stays on one worker.
    workers = ["-n", "auto", "--maxprocesses=4", "--dist=loadfile"]
    chosen = ["-m", "integration and not heavy", "-o", "testpaths=tests/integration"]
    session.run("pytest", "-q", *workers, *chosen, *session.posargs, env=INDEX_ONLY)


@nox.session
def founding(session: nox.Session) -> None:
    """Build each founding failure from real packages, and see certification name its cause."""
    session.install("-e", ".[dev]")
    suite = "tests/integration/test_founding.py"
    session.run("pytest", "-v", "-m", "integration", suite, *session.posargs, env=INDEX_ONLY)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything, strict mypy on the source, and check the order of imports."""
    session.install("-e", ".[dev]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")


@nox.session
@nox.parametrize("end", ["lowest", "highest"], ids=["oldest", "newest"])
def uv(session: nox.Session, end: str) -> None:
    """Test that we read the messages of the oldest and the newest uv that we allow."""
    session.install("-e", ".[dev]")
    needs = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    allowed = next(need for need in needs if need.startswith("uv>="))
    wanted = allowed.replace(">=", "==") if end == "lowest" else allowed
    session.install("--upgrade", wanted)
    suites = [f"tests/lock/test_{name}.py" for name in ("resolver_errors", "steering", "origins")]
    suites.append("tests/adopt/test_new.py")
    session.run("pytest", "-q", "-n", "auto", *suites, env=INDEX_ONLY)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz our own parsers, for ten minutes each. Options after -- go to `python -m ci.fuzz`."""
    session.install("-e", ".[dev]", "atheris")
    session.run("python", "-m", "ci.fuzz", *session.posargs, env=INDEX_ONLY)


@nox.session
def memory(session: nox.Session) -> None:
    """Score the open compiler against what real TPUs did. Options after -- go to `python -m ci.memory`."""
    session.install("-e", ".")
    session.run("python", "-m", "ci.memory", *session.posargs, env=INDEX_ONLY)


@nox.session
def native(session: nox.Session) -> None:
    """Build the virtual TPU's library from its C source. With `-- --check`, fail if that would change it."""
    session.install("ziglang==0.17.1")
    library = Path("smoke/virtual/client/libvirtualtpu.so")
    built = Path(session.create_tmp(), library.name)
    compiler = ["python", "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu"]
    flags = ["-shared", "-nostdlib", "-fno-stack-protector", "-O2", "-s", "-Wall", "-Werror"]
    session.run(*compiler, *flags, "-o", str(built), str(library.with_name("native.c")))
    if "--check" not in session.posargs:
        library.write_bytes(built.read_bytes())
    elif library.read_bytes() != built.read_bytes():
        session.error(f"{library} is not what its source gives. Run `nox -s native`.")


@nox.session(name="doctor-fixes")
def doctor_fixes(session: nox.Session) -> None:
    """Break real environments, and count how many doctor's first fix repairs. Options go after --."""
    session.install("-e", ".")
    session.run("python", "-m", "ci.doctor_fixes", *session.posargs, env=INDEX_ONLY)


@nox.session
def wheel(session: nox.Session) -> None:
    """Build the wheel into dist/, and see that it works. A version after -- must be the project's."""
    version = nox.project.load_toml("pyproject.toml")["project"]["version"]
    if session.posargs not in ([], [version]):
        session.error(f"The version in pyproject.toml is {version}.")
    session.install("build")
    session.run("python", "-m", "build", "--wheel")
    session.install("--force-reinstall", f"dist/tpuenv-{version}-py3-none-any.whl")
    with session.chdir(session.create_tmp()):
        session.run("tpuenv", "lock", "--check", "jax-only")


@nox.session
def portable(session: nox.Session) -> None:
    """Run the commands that also work on macOS and arm64, with the real indexes."""
    session.install(".")
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        Path("images").mkdir()
        Path("images/base.toml").write_text('python = "3.12"\naccelerator = "v4-8"\nrequirements = ["six"]\n')
        Path("requirements.txt").write_text("humanize\n")
        for command in (
            *("lock base", "new mine --from base -r .", "lock --check", "list", "diff base mine"),
            *("export mine", "export mine --format bundle", "doctor lockfiles/mine/requirements.txt"),
            *("compat jax==0.7.2", "status --output site", "cache"),
        ):
            session.run("tpuenv", *command.split())


@nox.session
def ci(session: nox.Session) -> None:
    """Run a step of the workflows: list, certify TARGET, on-tpu TARGET, relock or propose."""
    session.install("-e", ".")
    session.run("python", "-m", "ci.matrix", *session.posargs)


@nox.session
def status(session: nox.Session) -> None:
    """Write the badges and the status page to out/status. Options after -- go to `tpuenv status`."""
    session.install("-e", ".")
    session.run("tpuenv", "status", "--output", "out/status", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Take the measurements of docs/benchmark.md. It needs root, and takes over an hour."""
    session.install("-e", ".[dev]")
    session.run("python", "-m", "ci.bench", *session.posargs, env=INDEX_ONLY)
    for module in ("install", "running", "disk_space", "pull"):
        session.run("python", "-m", f"ci.bench.{module}", env=INDEX_ONLY)
    for module in ("certify", "first_run"):
        session.run("python", "-m", f"ci.bench.{module}", LAST_RELEASE, "HEAD", env=INDEX_ONLY)


@nox.session
def releases(session: nox.Session) -> None:
    """Add new releases to the tables of versions and of names. It needs Python 3.12, and 3.11 too."""
    session.install("-e", ".")
    for module in ("ci.releases", "ci.imports", "ci.names", "ci.compat_page", "ci.kernel"):
        session.run("python", "-m", module)
