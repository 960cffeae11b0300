"""The smallest change that makes jax's libraries suit the installed jax, on which the TPU runtime hangs."""

from collections.abc import Sequence

from tpuenv._formats.dependencies.versions import Certainty, Versions
from tpuenv._ground.compat import companions, matched


def holding(versions: Versions) -> list[str]:
    """Gives the arguments that keep an installer from moving a framework along with another package."""
    known = versions.at_least(Certainty.ASKED)
    held = ((name, known.get(name)) for name in ("jax", "jaxlib", "torch"))
    return [f"{name}=={version.public}" for name, version in held if version and not version.is_devrelease]


def strays(name: str, versions: Versions) -> bool:
    """Says whether the installed release is known to be of another time than the installed jax."""
    jax, own = versions.get("jax"), versions.get(name)
    if not (jax and own and name in companions.NAMES and own in companions.table()[name]):
        return False
    likely = companions.likely(name, jax, versions.get("python"))
    return bool(likely) and own not in likely


def keeping_jax(culprits: Sequence[str], others: Sequence[str], versions: Versions) -> str:
    """Gives the command that moves the culprits to this jax's time. It is empty if there is none to give.

    `others`, and what all of them need, move only if they are of another time too.
    """
    jax, python = versions.get("jax"), versions.get("python")
    named = [name for name in (*culprits, *others) if name in companions.NAMES]
    if jax is None or not set(culprits) & set(named):
        return ""
    words, changes = [], False
    for name in companions.with_needs(named, jax, python):
        best, own = companions.best(name, jax, python), versions.get(name)
        if best is None:
            continue
        likely = companions.likely(name, jax, python)
        if name in culprits:
            words.append(f"{name}=={best}")
        else:
            # An installer leaves a release in this range alone, and otherwise takes the last.
            words.append(f"{name}>={likely[0]},<={max(best, own) if own and own in likely else best}")
        changes = changes or (own != best if name in culprits else strays(name, versions))
    return matched.pip_install([*words, *holding(versions)]) if changes else ""
