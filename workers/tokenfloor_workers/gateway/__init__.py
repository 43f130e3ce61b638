"""The gateway: an agent's own SDK calls it in place of the provider, and each request becomes a metered call."""

from tokenfloor_workers.gateway.server import Gateway
from tokenfloor_workers.gateway.session import GatewaySession, TurnCalls

__all__ = ["Gateway", "GatewaySession", "TurnCalls"]
