"""The URLs at which other devices reach the server."""

from ipaddress import IPv4Address

import ifaddr

from app.web.access import LOOPBACK_HOSTS, AccessConfig

# Home and office networks first. Docker and VPNs usually take addresses in the later ranges.
_PREFERRED_PREFIXES = ("192.168.", "10.")


def list_shared_urls(access: AccessConfig, port: int, share_url: str | None) -> list[str]:
    """Return the URLs with the most widely reachable first, or an empty list in local mode."""
    urls = [f"{url}/" for url in (share_url, access.public_url) if url]
    if access.public_url or access.embedding_origin or access.host in LOOPBACK_HOSTS:
        return urls
    hosts = _list_network_addresses() if access.host == "0.0.0.0" else [format_url_host(access.host)]
    return urls + [f"http://{host}:{port}/" for host in hosts]


def format_url_host(host: str) -> str:
    """Put an IPv6 address in brackets."""
    return f"[{host.strip('[]')}]" if ":" in host else host


def _list_network_addresses() -> list[str]:
    addresses = [IPv4Address(ip.ip) for adapter in ifaddr.get_adapters() for ip in adapter.ips if ip.is_IPv4]
    reachable = [str(address) for address in addresses if not (address.is_loopback or address.is_link_local)]
    return sorted(reachable, key=lambda host: [not host.startswith(prefix) for prefix in _PREFERRED_PREFIXES])
