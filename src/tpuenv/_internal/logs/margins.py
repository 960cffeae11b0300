"""Strips margins: the prefixes that launchers, loggers and log viewers put before each line of output."""

import re
from collections import Counter
from collections.abc import Sequence

MAX_LEARNED = 64
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|(?:[A-Z][a-z]{{2}},? )?{_MONTH} +\d\d?(?:,? \d{{4}})?)"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d)?(?: [AP]M)?(?: (?:UTC|GMT|[A-Z]{1,2}[SD]T|CET))?"
_TIME = rf"(?:{_DATE}(?:T|_|,? +))?\d\d?:\d\d:\d\d(?:[.,]\d{{1,9}})?{_ZONE}"
_KINDS = (
    # syslog and journalctl add the host and the unit.
    rf"{_TIME} [\w.-]{{1,80}} [\w.-]{{1,80}}\[\d{{1,9}}\]",
    # `gh run view --log` adds the job and the step.
    rf"[^\t]{{1,100}}\t[^\t]{{1,100}}\t{_TIME}",
    # containerd adds the stream, and whether the line is whole.
    rf"{_TIME}(?: std(?:out|err) [FP])?",
    # This is a tag like [worker 0], [rank0] or mpirun's [1,0]<stdout>, but no pin in brackets.
    r"\[(?![^\]]{0,120}(?:==|[a-z] \d+\.\d))[^\[\]\"{]{1,120}\](?:<std(?:out|err)>)?",
    # These are Ray's, BuildKit's, Cloud Build's, Kaggle's and Slurm's.
    r"\([^()]{0,80}pid=\d{1,9}[^()]{0,80}\)",
    r"#\d{1,4} \d{1,6}\.\d{1,3}",
    r"Step #\d{1,4}(?: - \"[^\"]{1,80}\")?",
    r"\d{1,6}\.\ds[ \t]+\d{1,7}",
    r" {0,4}\d{1,5}(?=: )",
    # These name a worker or its host, as pdsh and Compose do.
    r"(?i:worker|rank|host|node|process|task)[ _=#-]?\d{1,5}(?=:| +\|)",
    r"[a-z][\w-]{0,80}[-_]\d{1,4}(?=: | +\| )",
)
_MARGIN = re.compile(rf"(?:(?:{'|'.join(_KINDS)})(?::| {{1,40}}\|| -(?= ))?(?:[ \t]|(?<=[:\]])|$)){{1,6}}")

_PIN = r"[A-Za-z][\w.-]{0,80}==\d[\w.!+-]{0,80}"
_REPORTED = (
    r"(?i:jax|jaxlib|libtpu|flax|torch|torch.xla|numpy|scipy|python)(?: version)?:? +\d+\.\d[\w.+]{0,40}"
)
_HEADING = r"Package +Version\b|Name +Version +Build|Successfully installed |Name: [\w.-]{1,80}\s*$"
_ENTRY = re.compile(rf"(?<=[\s:|\]>),;])(?:(?P<pin>{_PIN}|{_REPORTED})\s*$|{_HEADING})")
_MAY_BE_ENTRY = re.compile(r"\d\.\d[\w.!+-]{0,40}\s{0,200}$|==|Version|Name: |installed")
"""A line without these can't match `_ENTRY`, and this is much quicker to find out."""
_LEVEL = re.compile(r"\b(?:INFO|DEBUG)\b|^[DI]\d{4} ")
_ENDS_A_MARGIN = re.compile(r"(?:[:|\]>),;\t-]|\d |\b[A-Z]{4,8} )\s*$")
# This text is no margin: a pin after it is commented out, asked for or refused, and so not installed.
# If INFO follows, though, a word like `install` is only a logger's name.
_NO_MARGIN = re.compile(
    r"^\s*#|=="
    r"|(?i:uninstall|install(?!e[dr])|requir|depend|collect|download|want|need|expect|conflict)(?!.*INFO)"
)
_HOLDS_A_VERSION = re.compile(
    r"(?i)(?:jax|tpu|flax|torch|xla|py|tensor|transformers)\w{0,20}\W{1,12}v?\d+\.\d"
)
"""In `jax 0.4.23, torch 2.2.1`, the first half is no margin."""
_MAX_MARGIN = 300


def strip(line: str) -> str:
    """Gives the line without the margins of well-known tools. The program's own indentation stays."""
    found = _MARGIN.match(line)
    return line[found.end() :] if found else line


class Learner:
    """Learns the margin of an unknown logger from the text that precedes each line of a package list."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._learned: set[str] = set()

    def strip_all(self, lines: Sequence[str]) -> list[str]:
        lines = [strip(line) for line in lines]
        for line in lines:
            if len(self._learned) < MAX_LEARNED and _MAY_BE_ENTRY.search(line):
                self._learn(line)
        if not self._learned:
            return lines
        longest_first = sorted(self._learned, key=lambda pattern: (-len(pattern), pattern))
        margin = re.compile(f"^(?:{'|'.join(longest_first)})")
        return [margin.sub("", line) for line in lines]

    def _learn(self, line: str) -> None:
        if not (entry := _ENTRY.search(line[: 2 * _MAX_MARGIN])):
            return
        before = line[: entry.start()]
        if len(before) > _MAX_MARGIN or _NO_MARGIN.search(before) or not _ENDS_A_MARGIN.search(before):
            return
        if _HOLDS_A_VERSION.search(before):
            return
        pattern = _pattern(before)
        if len(self._seen) > MAX_LEARNED**2:
            self._seen.clear()
        self._seen[pattern] += 1
        # A single pin after some words may be prose, like `I tried: jax==0.4.1`.
        if not entry["pin"] or self._seen[pattern] > 1 or _LEVEL.search(before):
            self._learned.add(pattern)


def _pattern(margin: str) -> str:
    """Gives a regular expression for this margin with any numbers in it, and any padding."""
    pieces = [r"\s*"]
    for digits, spaces, other in re.findall(r"([0-9]+)|(\s+)|([^0-9\s]+)", margin.lstrip()):
        if digits:
            pieces.append("[0-9]+")
        elif spaces:
            pieces.append(r"\s+")
        else:
            pieces.append(re.escape(other))
    return "".join(pieces)
