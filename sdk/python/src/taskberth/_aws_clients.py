"""boto3's sessions and clients, set up to go where a target says."""

# A first request would import this, and a child that is forked during an import can wait for its lock for ever.
import encodings.idna  # noqa: F401
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import NoCredentialsError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from ._durations import backoff
from ._payloads import without_none
from ._target import Target

Service = Literal["lambda", "sqs"]

_CONNECT_TIMEOUT = 5.0
_SOCKETS = 50
# botocore asks EC2's metadata service once, and takes a missed reply to mean that there are no credentials.
_CREDENTIAL_SEARCHES = 3

# The settings of the request that is under way, if it is one of ours.
_request_config: ContextVar[Config | None] = ContextVar("taskberth_request_config", default=None)


class AwsClients:
    """The boto3 clients of one process. boto3 sets timeouts by client, so each timeout has its own."""

    def __init__(self, target: Target, session: boto3.Session | None) -> None:
        self._target = target
        self._session = session
        self._clients: dict[tuple[Service, float], tuple[Any, Config]] = {}
        self._http: dict[tuple[str, float], URLLib3Session] = {}
        # A boto3 client may be shared between threads, but a session may not.
        self._session_lock = threading.Lock()

    @contextmanager
    def using(self, service: Service, timeout: float) -> Iterator[Any]:
        """Gives a client. Within the block, requests for credentials have the same proxy, region and timeouts."""
        with self._session_lock:
            if (service, timeout) not in self._clients:
                self._clients[service, timeout] = self._new_client(service, timeout)
            client, config = self._clients[service, timeout]
        with _configured(config):
            yield client

    def http(self, url: str, timeout: float) -> URLLib3Session:
        """Sends requests that are signed already, with the proxy and the CA bundle that a client would use."""
        key = urlsplit(url).netloc, timeout
        with self._session_lock:
            if key not in self._http:
                self._http[key] = self._new_http(url, timeout)
            return self._http[key]

    def close(self) -> None:
        with self._session_lock:
            for client, _ in self._clients.values():
                client.close()
            self._clients.clear()
            for http in self._http.values():
                http.close()
            self._http.clear()

    def _open_session(self) -> boto3.Session:
        self._session = self._session or (_local_session() if self._target.endpoint else boto3.Session())
        return self._session

    def _proxies(self) -> dict[str, str] | None:
        """None leaves the choice to the environment."""
        if proxy := self._target.proxy:
            return {"http": proxy, "https": proxy}
        return {} if self._target.endpoint else None

    def _new_http(self, url: str, timeout: float) -> URLLib3Session:
        bundle = self._open_session()._session.get_config_variable("ca_bundle")
        proxies = self._proxies()
        settings: dict[str, Any] = {
            "verify": bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True,
            "proxies": get_environ_proxies(url) if proxies is None else proxies,
            "timeout": timeout,
            "max_pool_connections": _SOCKETS,
        }
        return URLLib3Session(**settings)

    def _new_client(self, service: Service, timeout: float) -> tuple[Any, Config]:
        endpoint = self._target.endpoint
        session = self._open_session()
        settings = without_none(
            connect_timeout=min(_CONNECT_TIMEOUT, timeout),
            read_timeout=timeout,
            retries={"total_max_attempts": 1, "mode": "standard"},
            max_pool_connections=_SOCKETS,
            proxies=self._proxies(),
        )
        if endpoint:
            config = Config(**settings, use_fips_endpoint=False, use_dualstack_endpoint=False)
            return session.client(service, endpoint_url=endpoint, config=config), config

        core: Any = session._session
        # boto3 itself reads only AWS_DEFAULT_REGION, whereas ECS, Lambda and the other SDKs use AWS_REGION.
        region = self._target.region or core.instance_variables().get("region") or os.environ.get("AWS_REGION")
        config = Config(**settings, **without_none(region_name=region or None))
        core.get_default_client_config = partial(_default_config, core)
        with _configured(config):
            _find_credentials(session)
            return session.client(service, config=config), config


def unlock_credentials(session: boto3.Session) -> None:
    """For a forked child, which does not have the thread that may have been renewing the session's credentials."""
    credentials: Any = getattr(session._session, "_credentials", None)
    if hasattr(credentials, "_refresh_lock"):
        credentials._refresh_lock = threading.Lock()


@contextmanager
def _configured(config: Config) -> Iterator[None]:
    outer = _request_config.set(config)
    try:
        yield
    finally:
        _request_config.reset(outer)


def _default_config(core: botocore.session.Session) -> Config | None:
    """botocore makes its clients for STS and SSO with a session's default settings, and with none of the caller's.

    Ours are added to those defaults only during our own requests, so the program's other clients keep theirs.
    """
    usual, ours = type(core).get_default_client_config(core), _request_config.get()
    return usual.merge(ours) if usual and ours else ours or usual


def _find_credentials(session: boto3.Session) -> None:
    """A client that is made without credentials never looks for them again."""
    failures = 0
    while session.get_credentials() is None:
        failures += 1
        if failures == _CREDENTIAL_SEARCHES:
            raise NoCredentialsError
        time.sleep(backoff(failures + 2, 1))


def _local_session() -> boto3.Session:
    """A local runtime takes any credentials, so the user's own and their AWS settings are left out of it."""
    fixed = {"profile": None, "config_file": os.devnull, "defaults_mode": "standard"}
    # Each entry is a key of the settings file, an environment variable, a default and a conversion.
    bare = botocore.session.Session(session_vars={name: (None, None, value, None) for name, value in fixed.items()})
    return boto3.Session("local", "local", region_name="us-east-1", botocore_session=bare)
