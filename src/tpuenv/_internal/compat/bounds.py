"""All that is known of what one release needs of other libraries: declared, found in use, or measured."""

from functools import cache

from packaging.version import Version

from tpuenv._internal.compat import companions, rules
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.compat.rules import Rule


@cache
def of(name: str, version: Version) -> tuple[Rule, ...]:
    """Leaves out jax's bounds on jaxlib and the frameworks' on libtpu, where a near miss often works."""
    declared = companions.needs(name, version)
    kind = "version-skew" if name in companions.WHOLE_STACKS else "api-mismatch"
    found = [
        Rule(name, version, other, allowed, "it declares that", kind)
        for other, allowed in declared.items()
        if allowed
    ]
    found += (rule for rule in rules.of_release(name, version) if rule.allowed is not None)
    if name == "jax":
        seen = companions.measured().get(Version(version.public), {})
        why = "releases past that were seen to fail with it"
        found += (Rule(name, version, other, x, why, "api-mismatch") for other, x in seen.items() if x)
    if name in companions.FRAMEWORKS:
        return tuple(rule for rule in found if rule.other not in ("jaxlib", *LIBTPUS))
    return tuple(found)
