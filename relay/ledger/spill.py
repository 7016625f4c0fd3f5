"""Files that keep the rows that were still waiting when a relay stopped, until a relay can write them."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from relay.accounting.record import Row
from relay.config.model import default_ledger
from relay.ledger.database import Database
from relay.wire import jsonx


class Spill:
    def __init__(self, database: Database) -> None:
        """They lie beside an SQLite file, and otherwise where the default ledger would be."""
        self._folder = (database.file or Path(default_ledger().removeprefix("sqlite:///"))).parent
        self._prefix = f"unwritten-{hashlib.sha256(os.fsencode(database.name)).hexdigest()[:12]}-"

    def save(self, rows: Iterable[Row]) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{self._prefix}{secrets.token_hex(4)}.jsonl"
        partial = path.with_suffix(".partial")
        try:
            partial.touch(0o600)
            with partial.open("wb") as file:
                file.writelines(jsonx.dumps(row._asdict()) + b"\n" for row in rows)
                file.flush()
                os.fsync(file.fileno())
            return partial.rename(path)
        finally:
            partial.unlink(missing_ok=True)

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._prefix}*.jsonl"))


def rows_in(path: Path) -> Iterator[Row | None]:
    """None stands for a line that is not a row."""
    with path.open("rb") as file:
        for line in file:
            fields = jsonx.loads_object(line)
            yield Row(*map(fields.get, Row._fields)) if "attempts" in fields else None  # type: ignore[arg-type]
