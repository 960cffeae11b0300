"""A target's own indexes and pages of links, beside the main index."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage, RepositoryPage

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.model.manifest import filename
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.index import refuse_sign_in_page
from tpuenv._internal.utils import logins, ui, variables
from tpuenv.errors import DeniedError, UnreachableError

_VENDORS = re.compile(
    r"https://(download\.pytorch\.org|pypi\.nvidia\.com|data\.pyg\.org|storage\.googleapis\.com/"
    r"(jax-releases|libtpu-(nightly-releases|releases|wheels)|pytorch-xla-releases|cloud-tpu-tpuvm-artifacts))"
    r"(/|$)"
)


def is_vendors(url: str) -> bool:
    """Says whether a framework's vendor publishes at the address, which then has no private package."""
    return bool(_VENDORS.match(url))


def canonical(address: str) -> str:
    """Gives an index's address as a pin records it, with no login and no final slash."""
    return logins.split(address)[0].rstrip("/")


@dataclass(frozen=True)
class Extra:
    url: str
    login: str
    links: list[DistributionPackage] | None = None
    """The files on a page of links. It is None for an index, which has a page for each project."""

    @property
    def authorised(self) -> str:
        return logins.expanded(self.url, self.login)

    def files(self, store: Store, package: str) -> list[DistributionPackage]:
        if self.links is not None:
            return [file for file in self.links if canonicalize_name(file.project or "") == package]
        try:
            return store.index.files(package, store.settings.at(self.url, self.login))
        except UnreachableError as error:
            # PyTorch's index is a bucket, which answers 403 for a project that it doesn't have.
            # A mirror may refuse libtpu, and no private package has that name.
            if isinstance(error, DeniedError) and (is_vendors(self.url) or package == LIBTPU):
                return []
            raise _failed(self.url, error) from None

    def login_for(self, url: str) -> str:
        return self.login if urlsplit(url)[:2] == urlsplit(self.url)[:2] else ""


def _failed(url: str, error: UnreachableError) -> UnreachableError:
    return UnreachableError(
        logins.redact(f"{url} can't be read, and no other index stands in for it: {error.message}"),
        f"{error.hint} If the target no longer needs it, remove it from there.".strip(),
    )


def _page_of_links(url: str, login: str, store: Store) -> Extra:
    try:
        page = store.http.get(variables.filled(url), store.settings.at(url, login))
        links = RepositoryPage.from_html(page.content, page.url).links
        # A link's text may be a path, or anything else, so the file is named from its address.
        listed = [DistributionPackage.from_link(replace(link, text=filename(link.url))) for link in links]
        refuse_sign_in_page(variables.filled(url), page, listed)
    except UnreachableError as error:
        raise _failed(url, error) from None
    return Extra(url, login, listed)


def may_do_without(address: str, store: Store) -> bool:
    """Says whether the main index may stand in for an address that gives no answer.

    That is so where it is known to be public, or where the user has ruled it out with TPUENV_INDEX_ONLY
    and nothing shows it to be private.
    """
    url, login = logins.split(address)
    if login or "ssh://" in url or (variables.VARIABLE.search(url) and not is_vendors(url)):
        return False
    if is_vendors(url):
        return True
    if not (store.settings.index_only and re.match(r"(git\+)?https?://", url)):
        return False
    try:
        store.http.permit(url, store.settings.at(url))
    except UnreachableError:
        return True
    return False


def reachable(target: Target, store: Store) -> Iterator[Extra]:
    """Gives the target's indexes and pages. One that fails is an error, as it may hold any name."""
    for address in (*target.extra_indexes, *target.find_links):
        url, login = logins.split(address)
        if url in store.skipped:
            continue
        try:
            if address in target.find_links:
                yield _page_of_links(url, login, store)
            else:
                index = Extra(url.rstrip("/"), login)
                # Any answer, even that it has no pip, shows that the index can be reached.
                index.files(store, "pip")
                yield index
        except UnreachableError as error:
            if not may_do_without(address, store):
                raise
            store.skipped.add(url)
            reason = error.__context__ or error
            ui.warn(logins.redact(f"{url} is left out, so every package comes from the others. {reason}"))
