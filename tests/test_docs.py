"""The manual's links lead somewhere, and so do the pages and paths that it and the source name."""

import re

import pytest

FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?://)([^)\s]+)\)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
NAMED_PAGE = re.compile(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?")
NAMED_PATH = re.compile(r"`((?:src/tpuenv|smoke|ci|tests/integration|tests/fixtures)/[\w./-]+)`")


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """Gives the anchors that GitHub makes from the page's headings."""
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in HEADING.findall(prose(page))}


def resolves(link, page):
    name, _, anchor = link.partition("#")
    path = page.parent / name if name else page
    return path.exists() and (not anchor or anchor in anchors(path))


@pytest.fixture
def pages(shipped):
    return [*shipped.glob("*.md"), *shipped.glob("docs/*.md")]


def test_every_link_leads_to_a_file_and_a_heading(pages):
    links = [(link, page) for page in pages for link in LINK.findall(prose(page))]
    assert links
    assert [f"{page.name}: {link}" for link, page in links if not resolves(link, page)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `run --jobset` flag's use\n\n```sh\n# a comment\n```\n")
    assert resolves("#the-run---jobset-flags-use", page)
    assert not resolves("page.md#a-comment", page)
    assert not resolves("other.md", page)


def test_the_index_lists_every_page(shipped):
    listed = set(LINK.findall(prose(shipped / "docs/README.md")))
    assert {page.name for page in shipped.glob("docs/*.md")} - listed == {"README.md"}


def test_the_paths_that_the_manual_names_exist(shipped, pages):
    paths = {path for page in pages for path in NAMED_PATH.findall(prose(page))}
    assert paths
    assert [path for path in paths if not (shipped / path).exists()] == []


def test_the_pages_that_the_source_names_exist(shipped):
    sources = [*shipped.glob("src/**/*.py"), *shipped.glob("src/**/*.toml"), *shipped.glob("smoke/**/*.py")]
    links = {link for source in sources for link in NAMED_PAGE.findall(source.read_text())}
    assert links
    assert [link for link in links if not resolves(link, shipped / "README.md")] == []
