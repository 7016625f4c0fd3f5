"""Everything outside /v1: probes, metrics, the status page and its JSON."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from relay.gateway import Gateway


def build_site(gateway: "Gateway") -> "Starlette":
    from relay.web import site  # only now, so that the command line can use `display` without loading the server

    return site.build_site(gateway)
