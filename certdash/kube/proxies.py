"""Chooses a server's proxy from the environment as kubectl does, by the rules of Go's httpproxy.

Python's rules differ: it reads ALL_PROXY, prefers lower-case names, and knows no `*.` or port.
"""

import os
import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

USUAL_PORTS = {"http": 80, "https": 443}
HOST_AND_PORT = re.compile(r"\[(.*)\]:([^:]*)|([^:]*):([^:]*)")


def proxy_for(server: str) -> str | None:
    parts = urlsplit(server)
    proxy = variable(f"{parts.scheme}_proxy")
    host, port = ascii_name(parts.hostname or ""), str(parts.port or USUAL_PORTS[parts.scheme])
    address = parsed_address(host)
    if not proxy or is_loopback(host):
        return None
    entries = (entry.strip() for entry in variable("no_proxy").lower().split(","))
    if any(excludes(entry, host, address, port) for entry in entries):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    address = parsed_address(host)
    return address.is_loopback if address else host == "localhost"


def variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def excludes(entry: str, host: str, address: Address | None, port: str) -> bool:
    """Whether one entry of NO_PROXY covers the server. A name is never resolved for this."""
    if entry == "*":
        return True
    if re.fullmatch(r".+/\d+", entry):
        with suppress(ValueError):
            return address is not None and address in ip_network(entry, strict=False)
    name, only_port = entry, ""
    if split := HOST_AND_PORT.fullmatch(entry):
        name, only_port = split[1] or split[3], split[2] or split[4]
    if not name or (only_port and only_port != port):
        return False
    if address:
        return parsed_address(name) == address
    if name.startswith((".", "*.")):  # only the names below it
        return host.endswith("." + ascii_name(name.partition(".")[2]))
    return f".{host}".endswith("." + ascii_name(name))


def parsed_address(text: str) -> Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def ascii_name(name: str) -> str:
    try:
        return name.encode("idna").decode()
    except UnicodeError:
        return name
