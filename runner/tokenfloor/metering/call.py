"""The metered call: look in the journal, choose a key, and make attempts until one is answered."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

from tokenfloor.allowance.ticket import KeyUnusable
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.usage import Usage
from tokenfloor.metering.asking import Asking
from tokenfloor.metering.attempt import Attempt
from tokenfloor.metering.errand import Errand, Purpose, Receipt, Result
from tokenfloor.metering.payer import Payer
from tokenfloor.metering.reporting import Report, reporting
from tokenfloor.metering.retries import Retries

__all__ = ["Caller", "Purpose"]


class Caller(Payer):
    """Makes one conversation's calls. Each raises CallFailed when it cannot succeed, and Halted when the run stops."""

    async def ask(self, model: str, prompt: Prompt, purpose: Purpose) -> Reply:
        return await self.call(model, Asking(prompt), purpose)

    def report(
        self, model: str, purpose: Purpose, budget: Usage, requests: int = 1
    ) -> AbstractAsyncContextManager[Report]:
        """Around a turn whose calls go straight to the provider. It is entered once the budget is reserved."""
        return reporting(self, model, purpose, budget, requests)

    async def call(self, model: str, errand: Errand[Result], purpose: Purpose) -> Result:
        retries, fields = Retries(), dict[bytes, str]()
        while True:
            route = await self.placement.route(model)
            history = await self.workaround_history(route)
            # A reply in the journal may answer the request as it was written before a workaround.
            for workarounds in history if self.hold.has_replies else history[-1:]:
                request = errand.request(route, workarounds)
                if request.body not in fields:
                    fields[request.body] = self.hold.journal_field(purpose.step, request.body)
                field = fields[request.body]
                if journalled := self.hold.found.get(field):
                    return errand.recall(request, journalled)
            try:
                outcome = await Attempt(self, errand, route, request, purpose, field, retries).make()
            except KeyUnusable as error:
                await self.placement.retire(route, str(error))
                continue
            if isinstance(outcome, Receipt):
                return outcome.result
            async with errand.watch.stage(sending=False):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.providers.bucket.closed.wait(), outcome)
