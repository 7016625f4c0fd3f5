"""Reaching providers: connections, request headers, routes and health."""
