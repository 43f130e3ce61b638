"""One conversation's access to the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import token_urlsafe

from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.vendors import Vendor
from tokenfloor_workers.gateway.seen import Seen


class Visit:
    def __init__(self, client: MeteredClient, url: str) -> None:
        self.client, self._url = client, url
        self.api_key = f"tf-{token_urlsafe(32)}"
        manifest = client.manifest
        self.model = manifest.suite.arm(manifest.slot(client.claim.number).arm).agent.model  # in the config
        self.shared_key: str | None = None  # what the agent's process sends when a call belongs to no conversation
        self.seen: Seen | None = None  # of the turn under way

    def base_url(self, vendor: Vendor) -> str:
        """As that vendor's SDK wants it."""
        return self._url if vendor.url_form == "adds_v1" else f"{self._url}/v1"

    @asynccontextmanager
    async def turn(self, purpose: Purpose, earlier_words: str = "", replay: bool = False) -> AsyncIterator[Seen]:
        """Leaving waits for the calls in flight, or gives them up when it is by cancellation."""
        seen = self.seen = Seen(self.client, purpose, earlier_words, replay)
        cancelled = False
        try:
            yield seen
        except BaseException as error:
            cancelled = not isinstance(error, Exception)
            raise
        finally:
            self.seen = None
            await seen.close(at_once=cancelled)
