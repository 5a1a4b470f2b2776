"""Files that users upload as the input of skills. Only the account that uploaded a file can use it."""

import hashlib
import re
import time
import unicodedata
import uuid
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from sealift_agent.config import LiveConfig
from sealift_agent.errors import Failure
from sealift_agent.users import User

if TYPE_CHECKING:  # `check` reads references, and does not need SQLAlchemy
    from sealift_agent.audit.outbox import Outbox
    from sealift_agent.store.database import Store

_REFERENCE = re.compile(r"upload:([0-9a-f]{32})(?:/(.+))?")
_MAX_NAME_BYTES, _MAX_SUFFIX_LENGTH = 255, 16
_INVISIBLE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode categories. With these, a name can look like another.
_BYTES_PER_FILE = 4096  # added to each file's size for the quota, which thus limits their number too


class Upload(NamedTuple):
    id: str
    name: str
    size: int
    sha256: str
    created: float

    @property
    def reference(self) -> str:
        """What a skill or a tool is given in place of a path."""
        return f"upload:{self.id}/{self.name}"


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def name_of(text: str) -> str | None:
    """The file's name, if the text is a reference."""
    return found[2] if (found := _REFERENCE.fullmatch(text)) else None


def safe_name(given: str) -> str:
    """A name that a file can have on Linux. Windows allows longer ones, and some clients send the whole path."""
    last = re.split(r"[/\\]", unicodedata.normalize("NFC", given[-4096:]))[-1].strip()
    name = "".join("_" if unicodedata.category(character) in _INVISIBLE else character for character in last)
    if not name.strip("."):
        raise Failure("invalid_request", "The file has no name. Give it one, as in /uploads?name=report.pdf.")
    suffix = suffix if len(suffix := PurePosixPath(name).suffix) <= _MAX_SUFFIX_LENGTH else ""
    stem = name.removesuffix(suffix).encode()[: _MAX_NAME_BYTES - len(suffix.encode())]
    return stem.decode(errors="ignore") + suffix


class Uploads:
    def __init__(self, config: LiveConfig, store: "Store", outbox: "Outbox") -> None:
        self._config, self._store, self._outbox = config, store, outbox

    def save(self, user: User, name: str, content: bytes) -> Upload:
        config, name = self._config.current, safe_name(name)
        if not config.upload_quota_mb:
            raise Failure("forbidden", "This agent takes no uploads, because its upload_quota_mb is 0.")
        if not content:
            raise Failure("invalid_request", f"The file {name} is empty.")
        if len(content) > (limit := config.max_input_size_bytes):
            raise Failure("input_too_large", f"{name} is larger than the limit of {limit} bytes.")
        upload = Upload(uuid.uuid4().hex, name, len(content), hashlib.sha256(content).hexdigest(), time.time())
        self._outbox.require_writable()
        with self._store.transaction(f"uploads:{user.id}") as transaction:
            count, size = transaction.uploads.usage(user.id)
            if size + upload.size + count * _BYTES_PER_FILE > config.upload_quota_mb * 1_000_000:
                message = f"Your uploads may take {config.upload_quota_mb} MB in all (upload_quota_mb). Delete some."
                raise Failure("upload_quota", message)
            transaction.uploads.add(upload._asdict() | {"account_id": user.id}, content)
            facts: dict[str, Any] = {"input": [name, upload.sha256], "upload_id": upload.id, "size": upload.size}
            self._outbox.add(transaction, self._outbox.audit.event("upload:add", "success", None, user, **facts))
        return upload

    def find(self, user: User, id_or_reference: str) -> Upload:
        """An approver reads the name in a reference, so it must be the file's true name."""
        upload_id, name = (
            found.groups() if (found := _REFERENCE.fullmatch(id_or_reference)) else (id_or_reference, None)
        )
        row = self._store.uploads.find(user.id, upload_id)
        if row is None or name not in (None, row.name):
            raise _not_found()
        return Upload(*row)

    def list(self, user: User, offset: int = 0, limit: int = 1000) -> list[Upload]:
        return [Upload(*row) for row in self._store.uploads.page(user.id, offset, limit)]

    def parts(self, upload: Upload) -> Iterator[bytes]:
        size = 0
        for part in self._store.uploads.parts(upload.id):
            size += len(part)
            yield part
        if size != upload.size:  # it was deleted meanwhile
            raise _not_found()

    def content(self, upload: Upload) -> bytes:
        return b"".join(self.parts(upload))

    def delete(self, user: User, upload_id: str) -> None:
        upload = self.find(user, upload_id)
        with self._store.transaction() as transaction:
            transaction.uploads.delete(upload.id)
            event = self._outbox.audit.event("upload:delete", "success", None, user, upload_id=upload.id)
            self._outbox.add(transaction, event)


def _not_found() -> Failure:
    return Failure("not_found", "You have no such upload. If it was deleted or has expired, upload the file again.")
