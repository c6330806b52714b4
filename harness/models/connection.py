"""Plain HTTP to a model's server: post JSON, and read the objects that come back."""

import ipaddress
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic_core import to_json

from harness.errors import InputError, ModelError
from harness.files.secrets import Secrets
from harness.models import faults
from harness.models.response import limited, objects_in

CONNECT_SECONDS = 10


class Connection:
    """One client for all of a model's conversations."""

    def __init__(
        self, server: str, headers: Mapping[str, str], secrets: Secrets, socket: str | None = None
    ) -> None:
        self._server = server
        self._secrets = secrets
        try:
            self._client = httpx.Client(
                headers={"Content-Type": "application/json", **headers},
                verify=_trusted_certificates(secrets.child_env()),
                proxy=None if socket else proxy_for(server),
                transport=httpx.HTTPTransport(uds=socket) if socket else None,
                trust_env=False,  # httpx would stumble over settings that concern other hosts.
                follow_redirects=True,
                limits=httpx.Limits(max_connections=None),
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise InputError(f"the proxy or certificate settings cannot be used: {error}") from None

    def close(self) -> None:
        self._client.close()

    def post(
        self,
        url: str,
        body: dict[str, Any],
        silence: float,
        check: Callable[[], None] = lambda: None,
    ) -> Iterator[dict[str, Any]]:
        """Yield the reply's objects, and call `check` as bytes arrive. Raises ModelError."""
        timeout = httpx.Timeout(silence, connect=min(silence, CONNECT_SECONDS))
        content = to_json(body)
        try:
            with self._client.stream("POST", url, content=content, timeout=timeout) as response:
                data = limited(response, response.iter_bytes(), check)
                yield from objects_in(response, data, self._secrets.redact)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            unusable = ModelError(f"cannot use the address {self._server}: {error}")
            raise faults.from_transport(error, self._server) or unusable from None


def proxy_for(address: str) -> str | None:
    """The environment's proxy for an address. None serves loopback, which is its own to a proxy."""
    parts = urlsplit(address)
    host = parts.hostname or ""
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _trusted_certificates(environment: Mapping[str, str]) -> ssl.SSLContext:
    """httpx reads SSL_CERT_FILE and SSL_CERT_DIR. The other two names are litellm's."""
    verify = environment.get("SSL_VERIFY", "")
    if verify and Path(verify).is_file():
        context = ssl.create_default_context(cafile=verify)
    else:
        context = httpx.create_ssl_context(verify=verify.lower() != "false")
    if environment.get("SSL_CERTIFICATE"):
        context.load_cert_chain(environment["SSL_CERTIFICATE"])
    return context
