import json
from uuid import uuid4

import pytest

from tokenfloor.analysis.data import read_results
from tokenfloor.archive import Archive
from tokenfloor.importing.run import import_run


@pytest.fixture
def imported(tmp_path):
    def import_text(text, **options):
        """Import bytes, text, or a value to write as JSON."""
        text = text if isinstance(text, bytes | str) else json.dumps(text, indent=1)
        path = tmp_path / "chats.json"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_results(Archive(import_run([path], uuid4().hex, **options).folder))

    return import_text
