"""kafka:// URLs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from streamfm.errors import StreamfmError

DEFAULT_PORT = 9092
MAX_PORT = 65535

_URL = re.compile(r"kafka://(?P<servers>[^/]+)/(?P<topic>[\w.-]{1,249})/?", re.ASCII)
_SERVER = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-f:.]+\])(:(?P<port>\d{1,5}))?", re.ASCII)
# No message repeats the URL, since a mistyped one may hold a password.
_MALFORMED = "a Kafka URL looks like kafka://host:9092/topic or kafka://host1:9092,host2:9092/topic"


class Topics(NamedTuple):
    """Topics of one cluster."""

    servers: list[str]
    names: list[str]


def parse_urls(urls: Sequence[str]) -> Topics:
    """URLs are taken to name one cluster when each shares a server with the first."""
    if not urls:
        raise StreamfmError(_MALFORMED)
    servers: list[str] = []
    names = []
    for url in urls:
        its_servers, name = _parse_url(url)
        if servers and set(servers).isdisjoint(its_servers):
            raise StreamfmError(
                f"all topics must be in one cluster, but {','.join(servers)} and {','.join(its_servers)} "
                "have no server in common"
            )
        servers = servers or its_servers
        names.append(name)
    return Topics(servers, list(dict.fromkeys(names)))


def _parse_url(url: str) -> tuple[list[str], str]:
    if "@" in url or "?" in url:
        raise StreamfmError(
            "a Kafka URL takes no user, password or query; give them as Kafka options, such as sasl_plain_username"
        )
    if (match := _URL.fullmatch(url)) is None:
        raise StreamfmError(_MALFORMED)
    return [_parse_server(server) for server in match["servers"].lower().split(",")], match["topic"]


def _parse_server(server: str) -> str:
    match = _SERVER.fullmatch(server)
    if match is None or not 0 < (port := int(match["port"] or DEFAULT_PORT)) <= MAX_PORT:
        raise StreamfmError(_MALFORMED)
    return f"{match['host']}:{port}"
