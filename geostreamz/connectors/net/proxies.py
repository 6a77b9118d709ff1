"""The proxy that the environment, or the system's settings, name for a URL."""

import contextlib
import ipaddress
import urllib.request
from fnmatch import fnmatchcase

from yarl import URL

from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.contracts.link_errors import LinkError


def proxy_for(url: URL) -> URL | None:
    """Return the proxy, or None to connect directly. aiohttp's ``trust_env`` would also send logins from ``.netrc``."""
    if is_loopback(host := url.host or ""):
        return None
    proxies, scheme = urllib.request.getproxies(), "https" if url.scheme in ("https", "wss") else "http"
    name = scheme if scheme in proxies else "all"
    if name not in proxies or _is_listed(host, url.port, proxies.get("no", "")):
        return None
    if urllib.request.proxy_bypass(f"{host}:{url.port}"):
        return None
    with contextlib.suppress(ValueError):
        proxy = URL(proxies[name] if "://" in proxies[name] else f"http://{proxies[name]}")
        if proxy.scheme in ("http", "https") and proxy.host and proxy.port:
            return proxy
    advice = f"Correct it, or add {host} to NO_PROXY."  # its value is not quoted, since it may hold a password
    raise LinkError(f"{name.upper()}_PROXY should be a URL such as http://proxy:3128. {advice}", passing=False)


def _is_listed(host: str, port: int | None, no_proxy: str) -> bool:
    """Tell whether a host fits an entry such as ``*.example.org`` or ``10.0.0.0/8``, which urllib does not know."""
    for entry in map(str.strip, no_proxy.lower().split(",")):
        if "*" in entry and (fnmatchcase(host, entry) or fnmatchcase(f"{host}:{port}", entry)):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def proxy_place(proxy: URL) -> str:
    """Return how a message names a proxy."""
    return f"the proxy {proxy.host}:{proxy.port}"


def proxy_refusal(proxy: URL, status: int, host: str) -> LinkError:
    """Explain the status with which a proxy will not connect to a host."""
    passing = status in (408, 429) or status >= 500
    login = "Give it a login, as in http://USER:PASSWORD@proxy:3128."
    advice = "" if passing else login if status == 407 else "If that host needs no proxy, add it to NO_PROXY."
    return LinkError(f"{proxy_place(proxy)} answered {status} for {host}. {advice}".strip(), passing=passing)
