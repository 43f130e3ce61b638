"""The base of everything that is stored in Redis or in an archive."""

from typing import Any

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def compact_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)
