"""Scores `doctor` on labelled reports, and checks its fixes on variations of them.

Each folder in FOLDER has text files, and `expect.json` with the `kind` and perhaps a second one, `also`.
"""

import argparse
import io
import json
import random
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ci import fix_oracle
from tpuenv import api
from tpuenv.cli.doctor import as_text


def broken_promises(report: str, seed: str, variations: int) -> Iterator[str]:
    """Checks what doctor prints for a report, for its variations, and for each after its first fix failed."""
    draw = random.Random(seed)
    for text in (report, *(fix_oracle.varied(report, draw) for _ in range(variations))):
        findings = api.doctor(stream=io.StringIO(text)).findings
        yield from (f"{fault}\n{text}" for fault in fix_oracle.faults(text, as_text(findings)))
        if findings and findings[0].fix.startswith("pip install "):
            again = f"{text}\n$ {findings[0].fix.partition('  # ')[0]}\n{text.splitlines()[-1]}"
            printed = as_text(api.doctor(stream=io.StringIO(again)).findings)
            yield from (f"{fault}\n{again}" for fault in fix_oracle.faults(again, printed))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ci.cases", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--variations", type=int, default=0, help="how many to check of each report")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for label in sorted(arguments.folder.glob("*/expect.json")):
        name, expected = label.parent.name, json.loads(label.read_bytes())
        files = sorted(label.parent.glob("*.txt"))
        findings = api.doctor(files).findings
        first = findings[0].kind if findings else "nothing"
        if expected["kind"] == "healthy":
            group, right = "healthy", all(found.severity != "error" for found in findings)
        else:
            group, right = "faults", first in (expected["kind"], expected.get("also"))
        counts.update({group: 1, f"{group} right": right, "exact": first == expected["kind"]})
        if not right:
            print(f"{name}: {first}, labelled {expected['kind']}")
        report = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in files)
        for fault in broken_promises(report, f"{arguments.seed} {name}", arguments.variations):
            counts["broken"] += 1
            print(f"{name}: {fault}\n")
    print(f"Faults: {counts['faults right']} of {counts['faults']} right, {counts['exact']} without `also`.")
    print(f"Healthy: {counts['healthy right']} of {counts['healthy']} with no error.")
    print(f"Fixes and statements that break a check: {counts['broken']}.")
    return 1 if counts["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())
