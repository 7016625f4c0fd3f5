"""The configuration: its shape, and reading it from a file."""

from relay.config.clients import Budget, Client
from relay.config.loading import ConfigError, for_upstream, load
from relay.config.model import Config, Limits, Policy, Price, Route, Target, Upstream

__all__ = [
    "Budget",
    "Client",
    "Config",
    "ConfigError",
    "Limits",
    "Policy",
    "Price",
    "Route",
    "Target",
    "Upstream",
    "for_upstream",
    "load",
]
