"""The addresses in a project's files: how a source is spelled, and which indexes are known to be public."""

import re
from collections.abc import Mapping
from typing import Any

NEEDLESS = re.compile(
    r"https://(storage\.googleapis\.com/(jax-releases/libtpu_|libtpu-)|pypi\.(python\.)?org/simple)"
)
"""PyPI and the pages of libtpu builds, which a target never has to name."""
VENDORS = ("https://download.pytorch.org/", "https://storage.googleapis.com/")
_PUBLIC = re.compile(
    r"https?://(pypi\.(python\.)?org|download\.pytorch\.org|pypi\.nvidia\.com|data\.pyg\.org"
    r"|storage\.googleapis\.com/(jax-releases|libtpu-[\w-]+|pytorch-xla-releases)"
    r"|(pypi|mirrors?)\.([\w.]+\.edu\.cn|aliyun\.com|cloud\.tencent\.com|douban\.com))(/|$)"
)


def is_public(index: str) -> bool:
    """Says whether the index is PyPI, a well-known mirror of it, or a framework vendor's."""
    return bool(_PUBLIC.match(index))


def is_remote(address: str) -> bool:
    return bool(re.match(r"https?://|\$\{\w+\}", address))


def place(table: Mapping[str, Any]) -> str:
    """Spells the source in a table of Poetry's, uv's or a lock's as pip does. They share their keys."""
    inside = f"#subdirectory={table['subdirectory']}" if table.get("subdirectory") else ""
    if "git" in table:
        ref = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
        # `git@host:path` is short for an address of SSH's.
        address = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", table["git"].removeprefix("git+"))
        return f"git+{address}{ref}{inside}"
    if table.get("url"):
        return f"{table['url']}{inside}"
    path = table.get("path") or table.get("file")
    if path and inside:
        path = f"{path}/{table['subdirectory']}"
    return "" if not path else str(path) if path.startswith("/") else f"./{path}"
