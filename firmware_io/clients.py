"""Who may connect to a listener whose protocol has no login.

- With no list, only this box may. So a listener that was opened too widely by mistake still serves nobody else.
- Settings that listen beyond loopback must name their clients, and a network that holds every address names nobody.
- The check is on the peer's address. It keeps out other machines on a shared network, and not a forger on it.
"""

import logging
from collections.abc import Collection
from ipaddress import ip_address, ip_network

log = logging.getLogger(__name__)


def is_loopback(host: str) -> bool:
    """A name other than `localhost` may stand for any address, so it does not count."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_clients(host: str, allow: Collection[object]) -> None:
    """For a validator. `allow` holds addresses or networks."""
    if not allow and not is_loopback(host):
        raise ValueError(
            f"listening on '{host}' would let in any machine that can reach this box. "
            "List those that may connect, as in 'allow: [192.0.2.10]', or listen on 127.0.0.1."
        )
    for entry in allow:
        if ip_network(str(entry), strict=False).prefixlen == 0:
            raise ValueError(f"'allow' has {entry}, which is every address. List the clients, or their own network.")


class Clients:
    def __init__(self, allow: Collection[object], listener: str) -> None:
        self._networks = [ip_network(str(entry), strict=False) for entry in allow]
        self._listener = listener

    def admit(self, peer: str) -> bool:
        """`peer` is the address that `accept` gave. A refusal is logged."""
        address = ip_address(peer)
        admitted = any(address in network for network in self._networks) if self._networks else address.is_loopback
        if not admitted:
            log.warning("%s refused %s. If that machine belongs here, add it to 'allow'", self._listener, peer)
        return admitted
