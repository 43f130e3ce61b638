"""`plan --accuracy`. It reads archives alone, and needs no config and no Redis."""

from pathlib import Path

from tokenfloor.archive import HEAD_FILE, Archive, runs_folder
from tokenfloor.cli import output
from tokenfloor.core.errors import InputError
from tokenfloor.planning.accuracy import LeftOut, Scored, accuracy, score
from tokenfloor.reports.plan import accuracy_view


def show_accuracy(as_json: bool) -> None:
    results = (_score(head.parent) for head in sorted(runs_folder().glob(f"*/{HEAD_FILE}")))
    found = accuracy(list({result.run_id: result for result in results}.values()))  # a copied folder counts once
    if as_json:
        output.document(found.model_dump(mode="json"))
    else:
        output.show(accuracy_view(found))


def _score(folder: Path) -> Scored | LeftOut:
    try:
        return score(Archive(folder))
    except InputError as error:
        output.warn(str(error))
        return LeftOut(run_id=folder.name, reason="unreadable")
