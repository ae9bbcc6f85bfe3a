"""Moved to `recordio.loading.client`."""

from recordio.loading.client import Service, Token

__all__ = ["Service", "Token"]
