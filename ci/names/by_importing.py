"""Lists a package's public modules and names by importing it, since NumPy makes many only at import.

The release's own Python runs this. Standard input has the names of earlier releases, which are tried too,
since `dir` omits deprecated ones.
"""

import importlib
import json
import pkgutil
import re
import sys
import warnings

_SKIPPED = re.compile(r"\.(_|(tests?|setup|conftest|distutils|f2py)(\.|$))")


def visit(name: str, earlier: "dict[str, list[str]]", found: "dict[str, list[str]]") -> None:
    try:
        module = importlib.import_module(name)
    except Exception:
        # The module exists, and needs a package that is not installed.
        found[name] = []
        return
    found[name] = []
    for attribute in sorted({*dir(module), *getattr(module, "__all__", ()), *earlier.get(name, ())}):
        try:
            getattr(module, attribute)
        except Exception:
            continue
        if not attribute.startswith("_"):
            found[name].append(attribute)
    for child in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        if not _SKIPPED.search(child.name):
            visit(child.name, earlier, found)
        elif child.name.count(".") == 1:
            found[child.name] = []


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    result: "dict[str, list[str]]" = {}
    visit(sys.argv[1], json.load(sys.stdin), result)
    with open(sys.argv[2], "w") as stream:
        json.dump(result, stream)
