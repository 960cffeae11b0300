"""Regenerates `src/tpuenv/data/imports.json`: with each jax, which releases of a library still work.

A release is installed, with jax held, into the environment of that jax's last day. It works if it imports
and gets through a first use. The bounds are the ends of the run of working releases around the day's own,
and are found by bisecting.
Releases of jax that were measured before are kept.
"""

import bisect
import datetime
import sys
import tempfile
import threading
from functools import cache, partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ci.environments import Environment, jaxes, python_for
from ci.releases import write_table
from tpuenv._internal.compat import companions, matched
from tpuenv._internal.utils import parallel, ui

_START = "import jax, jax.numpy as jnp; key = lambda: jax.random.PRNGKey(0); x = lambda: jnp.ones((2, 2))\n"
_USES = {
    "chex": "import chex; use = lambda: chex.assert_shape(x(), (2, 2))",
    "dm-haiku": "import haiku as hk; use = lambda: hk.transform(lambda a: hk.Linear(2)(a)).init(key(), x())",
    "equinox": "import equinox as q; use = lambda: q.filter_jit(q.nn.Linear(2, 2, key=key()))(x())",
    "flax": """
import importlib.util, flax.linen
def use():
    flax.linen.Dense(2).init(key(), x())
    if importlib.util.find_spec("flax.nnx"):
        from flax import nnx
        nnx.Linear(2, 2, rngs=nnx.Rngs(0))(x())
""",
    "keras": "import keras; use = lambda: keras.ops.matmul(x(), x())",
    "ml-dtypes": "use = lambda: x().astype(jnp.bfloat16)",
    "numpy": "import numpy; use = lambda: jnp.array(numpy.ones(2)) + jnp.arange(2)",
    "optax": "import optax; o = optax.adamw(0.1); use = lambda: o.update(x(), o.init(x()), x())",
    "orbax-checkpoint": """
import orbax.checkpoint, os, tempfile
orbax.checkpoint.PyTreeCheckpointer().save(tempfile.mkdtemp(dir=os.getcwd()) + "/step", {"x": x()})
use = x
""",
    "scipy": "import jax.scipy.linalg; use = lambda: jax.scipy.special.erf(x())",
}
_FIRST = {"keras": Version("3")}
"""Keras before 3 is part of TensorFlow, and has nothing to do with jax."""
_UNDECLARED = ("packaging", "setuptools")
"""Some releases import these without saying so, and every real machine has them."""
_STRIDE = {"orbax-checkpoint": 12}
"""Some of orbax's releases fail where older ones work again, so bisecting alone would step over them."""
_NEAREST = 6
"""When the day's own release of a library fails with a new jax, one of the next few fixes it."""


class Tester:
    """One jax, and the libraries that are tried beside it."""

    def __init__(self, jax: Version, folder: Path, shared: Path) -> None:
        self.jax, self._shared, self._installing = jax, shared, threading.Lock()
        time, python = companions.time_of("jax", jax), python_for("jax", jax)
        assert time and python
        self._day = min(max(time[1], time[0] + datetime.timedelta(days=2)), datetime.date.today())
        self._held = [f"jax=={jax}", f"jaxlib=={matched.jaxlib_of(jax)}"]
        self._env = Environment(folder, python)
        self.is_built = self._env.install(f"--exclude-newer={self._day}", *self._held, *_USES, *_UNDECLARED)

    def _installed(self, pin: str) -> Path:
        """Gives a folder with that one release, which is compiled once for every jax."""
        folder = self._shared / f"{self._env.python}-{pin}"
        with self._installing:
            if not folder.exists() and not self._env.install("--no-deps", f"--target={folder}", pin):
                sys.exit(f"{pin} can't be installed. Check the index.")
        return folder

    def works(self, name: str, version: Version) -> bool:
        date = companions.table()[name][version].date or self._day
        day = max(self._day, date + datetime.timedelta(days=1))
        pins = self._env.would_install(f"--exclude-newer={day}", f"{name}=={version}", *self._held)
        script = f"{_START}{_USES[name]}\njax.eval_shape(use)"
        return pins is not None and not self._env.failure(script, [self._installed(pin) for pin in pins])

    def _allowed(self, name: str) -> list[Version]:
        """Lists the releases that no metadata rules out."""
        wanted = companions.needs("jax", self.jax).get(name, SpecifierSet())
        return [
            version
            for version in companions.available(name, self._env.python)
            if version >= _FIRST.get(name, version)
            and version in wanted
            and self.jax in companions.needs(name, version).get("jax", SpecifierSet())
        ]

    def bounds(self, name: str, before: SpecifierSet) -> str | None:
        """Gives None if no bounds are found. `before` is the last jax's answer, and is tried first."""
        allowed, works = self._allowed(name), cache(partial(self.works, name))
        dates = [companions.table()[name][version].date or self._day for version in allowed]
        own = max((i for i, date in enumerate(dates) if date <= self._day), default=0)
        anchor = next((v for v in allowed[own : own + _NEAREST] if works(v)), None)
        if anchor is None:
            # If even the newest release fails, only one that is yet to come can work.
            return f">{allowed[-1]}" if 0 < len(allowed) <= own + _NEAREST else None
        found = []
        older, newer = [v for v in reversed(allowed) if v < anchor], [v for v in allowed if v > anchor]
        for sign, outwards in ((">", older), ("<", newer)):
            low, high = 0, len(outwards)
            guess = sum(version in before for version in outwards)
            samples = range(_STRIDE[name], high, _STRIDE[name]) if name in _STRIDE else ()
            for i in sorted({guess - 1, guess, *samples}):
                if low <= i < high:
                    low, high = (i + 1, high) if works(outwards[i]) else (low, i)
            edge = bisect.bisect_left(outwards, True, low, high, key=lambda version: not works(version))
            if edge < len(outwards):
                found.append(f"{sign}{outwards[edge]}")
        return ",".join(found)

    def row(self, before: dict[str, SpecifierSet]) -> dict[str, SpecifierSet]:
        names = list(_USES)
        found = parallel.each(
            lambda x: self.bounds(x, before.get(x, SpecifierSet())), names, parallel.cores()
        )
        return {name: SpecifierSet(x) for name, x in zip(names, found, strict=True) if x is not None}


def main() -> None:
    table, row = dict(companions.measured()), dict[str, SpecifierSet]()
    with tempfile.TemporaryDirectory() as shared:
        for jax in jaxes():
            if jax not in table:
                with tempfile.TemporaryDirectory() as folder:
                    tester = Tester(jax, Path(folder), Path(shared))
                    if not tester.is_built:
                        ui.say(f"jax {jax}: no environment can be built")
                        continue
                    table[jax] = tester.row(row)
                ui.say(f"jax {jax}: {' '.join(f'{name}{bounds}' for name, bounds in table[jax].items())}")
                rows = {str(v): {name: str(x) for name, x in table[v].items()} for v in sorted(table)}
                write_table(companions.MEASURED, {"jax": rows})
            row = table[jax]


if __name__ == "__main__":
    main()
