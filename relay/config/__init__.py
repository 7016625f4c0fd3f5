"""The configuration: its shape, and reading it from a file."""

from relay.config.loading import ConfigError, for_upstream, load
from relay.config.model import Config, Limits, Policy, Price, Route, Target, Upstream

__all__ = ["Config", "ConfigError", "Limits", "Policy", "Price", "Route", "Target", "Upstream", "for_upstream", "load"]
