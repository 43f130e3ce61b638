"""The conversation that calls are billed to, and what its calls share."""

from datetime import UTC, datetime
from secrets import token_hex

from tokenfloor.core.ledger import LedgerRow, evaluator_of
from tokenfloor.core.price import Price
from tokenfloor.core.usage import Role
from tokenfloor.metering.adapter import Purpose
from tokenfloor.metering.estimates import Previous
from tokenfloor.metering.placement import KeySelector
from tokenfloor.metering.providers import Providers
from tokenfloor.ratelimit.route import Route
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.manifest import Manifest


class Payer:
    def __init__(self, providers: Providers, claim: ConversationClaim, manifest: Manifest, conversation: str) -> None:
        self.providers, self.claim, self.manifest, self.conversation = providers, claim, manifest, conversation
        self.placement = KeySelector(claim, providers.routes)
        self.previous: dict[tuple[str, Role], Previous] = {}
        self.last_fields: dict[str, str] = {}  # by step, where the journal has its last reply
        self.workarounds = providers.workarounds(manifest.token, claim.run)
        self._knows_workarounds = False

    async def workaround_history(self, route: Route) -> list[frozenset[str]]:
        if not self._knows_workarounds:  # another worker may have adopted some, or this run before it was resumed
            await self.workarounds.refresh()
            self._knows_workarounds = True
        return self.workarounds.history(route)

    def price(self, route: Route) -> Price | None:
        return self.manifest.models[route.model_name].prices.get(route.key_name)

    def new_row(self, route: Route, purpose: Purpose) -> LedgerRow:
        return LedgerRow(
            attempt=token_hex(8),
            at=datetime.now(UTC),
            conversation=self.conversation,
            turn=purpose.turn,
            role=purpose.role,
            evaluator=evaluator_of(purpose.step),
            model=route.model_name,
            key=route.key_name,
            status="unconfirmed",
        )
