"""How a long-running process writes its log: lines for people, or JSON with TOKENFLOOR_LOG_FORMAT=json."""

import json
import logging
import os
from datetime import UTC, datetime

from tokenfloor.core.errors import InputError

FORMAT_VARIABLE = "TOKENFLOOR_LOG_FORMAT"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def start_logging(level: int) -> None:
    formatters = {"text": logging.Formatter("%(asctime)s %(levelname)s %(message)s"), "json": _JsonLines()}
    chosen = os.environ.get(FORMAT_VARIABLE) or "text"
    if chosen not in formatters:
        raise InputError(f"{FORMAT_VARIABLE} must be text or json, not {chosen!r}")
    handler = logging.StreamHandler()
    handler.setFormatter(formatters[chosen])
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)
