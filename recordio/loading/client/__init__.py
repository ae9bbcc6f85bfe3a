"""The service's client. Only a loader with `service=` imports it, and with it HTTP and TLS."""

from recordio.loading.client.settings import TOKEN_VARIABLE, Service, Token
from recordio.loading.client.source import Client, ServedDataset, open_served

__all__ = ["TOKEN_VARIABLE", "Client", "ServedDataset", "Service", "Token", "open_served"]
