"""The bucket's operations. Each is its own Lua file, after the ones that it builds on."""

from typing import Any

from tokenfloor.store import keys
from tokenfloor.store.connection import Database, Script


class AccountScript(Script):
    def __init__(self, *names: str) -> None:
        super().__init__("tokenfloor.allowance", "meter", "account", *names)

    async def __call__(self, db: Database, **arguments: Any) -> Any:
        return await super().__call__(
            db,
            account_prefix=keys.ACCOUNT,
            credential_prefix=keys.CREDENTIAL,
            wake_channel=keys.WAKE_CHANNEL,
            **arguments,
        )


ACQUIRE = AccountScript("store/spend", "tickets", "feel", "acquire")
SETTLE = AccountScript("store/count", "store/spend", "store/entry", "feel", "headers", "pools", "trouble", "settle")
CHOOSE_KEY = AccountScript("choose_key")
LOOK = AccountScript("look")
KNOW = AccountScript("know")
