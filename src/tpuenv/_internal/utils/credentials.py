"""Telling a password or a token from other text."""

import re

# Each kind of token, with the prefixes that it is issued with and the shape of the rest.
_ISSUED = (
    ("an AWS access key", "AKIA ASIA", r"[A-Z2-7]{16}"),
    ("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{36,}"),
    ("a GitLab token", "glpat- gldt-", r"[\w-]{20,}"),
    ("a Google API key", "AIza", r"[\w-]{35}"),
    ("a Google token", "ya29. GOCSPX-", r"[\w.-]{28,}"),
    ("a Hugging Face token", "hf_", r"[A-Za-z0-9]{34,}"),
    ("an API key", "sk-", r"(?:proj|ant|svcacct)-[\w-]{40,}|[A-Za-z0-9]{48}"),
    ("a PyPI token", "pypi-AgE", r"[\w-]{50,}"),
    ("a Slack token", "xox", r"[abps]-\d+-[\w-]{20,}"),
)
# A pattern that starts with plain text is searched for many times faster, so each prefix has its own, and
# the look at what stands before it comes second.
_TOKENS = [
    (kind, re.compile(rf"{prefix}(?<![\w+-]{prefix})(?:{rest})(?![\w+-])", re.ASCII))
    for kind, prefixes, rest in _ISSUED
    for prefix in map(re.escape, prefixes.split())
]
_PRIVATE_KEYS = [
    # The header alone is in every library that reads keys, so the key's first characters must follow it.
    re.compile(
        r"-----BEGIN (?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[\r\n]|\\[nr])(?:\s|\\[nr]){0,99}[A-Za-z0-9+/]{3}|[\W\\nr]{0,99}[A-Za-z0-9+/]{40})"
    ),
    # These are the same headers in base64, as Kubernetes stores them.
    re.compile(r"LS0tLS1CRUdJTiB(?:QUklWQVRF|SU0EgUFJJVkFURS|FQyBQUklWQVRF|PUEVOU1NIIFBSSVZBVEU)"),
    re.compile(r"PuTTY-User-Key-File-\d: [a-z]"),
    re.compile(r"AGE-SECRET-KEY-1[A-Z0-9]{58}"),
]
_NAMES_A_PASSWORD = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|(^|_)PASS|_PWD|_PW)$")
_NAMES_A_TOKEN = re.compile(
    r"(TOKEN|SECRET|CREDENTIALS?|(API|ACCESS|SECRET|PRIVATE|ACCOUNT|AUTH|LICENSE|KAGGLE)_?KEY|_PAT)$"
)
_MAY_NAME_A_TOKEN = re.compile(r"(^|_)(KEY|AUTH|TOKEN|SECRET|PASSWORD)(_|$)")
_NAMES_NO_SECRET = re.compile(
    r"(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|START|END|IMAGE|SPECIAL|PER)_TOKEN"
    r"|(^|_)(PUBLIC|PUB|GPG|CACHE)_KEY|_(FILE|PATH|DIR|ID|NAME|URL)$"
)
_NO_SECRET = re.compile(
    r"(?i:\d?|true|false|yes|no|on|off|none)|\$\{?\w+\}?|<[^<>]*>|(~|\.{0,2})/[a-z._][a-z0-9._-]*(/\S*)?"
)
_RANDOM = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ASSIGNMENT = re.compile(r"\b([A-Z][A-Z0-9_]*)(\"? += *|=)(?:(?<= )(.+)|(\S+))")
# A login in a header, in an option, or in a database's connection string.
_WITHIN_VALUE = re.compile(
    r"(?i)\b(?:bearer |authorization[:=] ?(?:basic|token) |--(?:password|token|api-key)[= ]"
    r"|(?:password|pwd|accountkey)=|\"(?:auth|password|refresh_token|client_secret)\": ?\")[\w+/]"
)
# These are looked for in lower case, and each starts with the end of a name.
_IN_CODE = [
    re.compile(
        rf"""{end}["']?\]? {{0,40}}(?::|=|: str =) {{0,9}}(["']?)([\w+/=!@#%^&*.-]{{8,200}})(["'\r\n]|\Z)"""
    )
    for end in ("key", "token", "secret", "passw(?:or)?d")
]
_END_OF_A_NAME = re.compile(r"\w*\Z", re.ASCII)
_PLACEHOLDER = re.compile(r"(?i)pass|pwd|secret|token|key|your|test|dummy|fake|change|example|xxx|abc|123|^%")
_NAMES_A_PAGE = re.compile(r"(NEXT|PAGE|PAGINATION|CONTINUATION|REQUEST|CLIENT|IDEMPOTENCY|SYNC)_?TOKEN$")
HIDDEN = "***"


def looks_random(text: str) -> bool:
    runs = (found[0] for found in _RANDOM.finditer(text))
    return any(not run.isalpha() and not run.isdigit() for run in runs)


def _is_example(token: str) -> bool:
    return "EXAMPLE" in token or len(set(token[-16:])) < 4


def in_text(text: str) -> str:
    """Names the kind of key or token that the text holds, if it holds one that is known by its shape."""
    if any(pattern.search(text) for pattern in _PRIVATE_KEYS):
        return "a private key"
    for kind, pattern in _TOKENS:
        if not all(map(_is_example, pattern.findall(text))):
            return kind
    return ""


def is_named_as_secret(name: str, value: str) -> bool:
    """Says whether a variable's name promises a secret, and its value can be one."""
    name, value = name.upper(), value.strip()
    if _NAMES_NO_SECRET.search(name) or _NO_SECRET.fullmatch(value):
        return False
    if _NAMES_A_PASSWORD.search(name):
        return True
    if _NAMES_A_TOKEN.search(name):
        is_count = value.isdigit() and len(value) < 6
        return not (is_count or value.endswith(".json"))
    return bool(_MAY_NAME_A_TOKEN.search(name)) and looks_random(value)


def in_variable(name: str, value: str) -> bool:
    return bool(is_named_as_secret(name, value) or in_text(value) or _WITHIN_VALUE.search(value))


def _is_written_out(name: str, value: str, is_quoted: bool) -> bool:
    """Says whether the value can only be a secret. Code is full of such names, so doubt counts as no."""
    if _NAMES_A_PASSWORD.search(name) and is_quoted:
        is_mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
        return bool(is_mixed) and not _PLACEHOLDER.search(value)
    is_named = _NAMES_A_PASSWORD.search(name) or _NAMES_A_TOKEN.search(name)
    is_code = not is_quoted and ("." in value or "_" in value)
    has_digits = len(re.findall(r"\d", value)) >= 3
    if not is_named or is_code or _NAMES_A_PAGE.search(name) or _is_example(value):
        return False
    return has_digits and looks_random(re.sub("[+/]", "", value))


def assigned_secret(text: str) -> str:
    """Gives the name to which code or a file of settings assigns a secret, if it does."""
    # Latin-1 keeps its length in lower case, so a place in one text is the same in the other.
    lower = text.encode("latin-1", "replace").lower().decode("latin-1")
    for found in (found for pattern in _IN_CODE for found in pattern.finditer(lower)):
        start = _END_OF_A_NAME.search(text, max(found.start() - 60, 0), found.start())
        name = re.split(r"\W", (start[0] if start else "") + text[found.start() : found.end()])[0]
        value = text[found.start(2) : found.end(2)]
        if _is_written_out(name.upper(), value, bool(found[1])) and is_named_as_secret(name, value):
            return name
    return ""


def hide(text: str) -> str:
    """Replaces each token, and the value that is assigned to a secret's name."""

    def assigned(found: re.Match[str]) -> str:
        is_secret = is_named_as_secret(found[1], (found[3] or found[4]).strip("\"'"))
        return f"{found[1]}{found[2]}{HIDDEN}" if is_secret else found[0]

    for _, pattern in _TOKENS:
        text = pattern.sub(HIDDEN, text)
    return _ASSIGNMENT.sub(assigned, text)
