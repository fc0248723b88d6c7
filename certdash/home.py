"""The data folder, and the secret keys that are generated into it."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from certdash.errors import CertdashError


def data_folder() -> Path:
    shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    folder = Path(os.environ.get("CERTDASH_HOME") or shared / "certdash").expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise CertdashError(
            f"The data folder {folder} cannot be created ({error.strerror}); "
            "set CERTDASH_HOME to a folder that you can write."
        ) from None
    return folder


def generated_key(name: str) -> str:
    """The key in the named file, which the first caller creates with mode 600."""
    path = data_folder() / name
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_urlsafe(48) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            # A link never replaces a file, so processes that start together agree on one key.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    return path.read_text().strip()
