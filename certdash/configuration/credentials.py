"""References to credentials, and where their values come from."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from certdash.configuration.parsing import decode
from certdash.errors import CertdashError

LARGEST_CREDENTIAL = 1024 * 1024
# Anything else may be the credential itself, written where its variable's name belongs.
QUOTABLE_VARIABLE = re.compile(r"[A-Z]+(_[A-Z0-9]+)+|[A-Z]{1,16}")


class Reference(BaseModel):
    """Where to find a credential. Never the credential itself."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"oneOf": [{"required": ["env"]}, {"required": ["file"]}]}
    )

    env: str = Field("", min_length=1, description="The name of an environment variable.")
    file: str = Field("", min_length=1, description="A path, relative to this file's folder.")
    optional: bool = Field(False, description="If it does not exist, keep the stored credential.")


@dataclass(frozen=True)
class Credentials:
    variables: Mapping[str, str]
    read_file: Callable[[str], str | None]
    missing: str  # ends the sentence for one that is not there

    @classmethod
    def local(cls, folder: Path) -> "Credentials":
        """For a command, whose user can read all of this anyway."""
        return cls(os.environ, cache(partial(read_local, folder)), "does not exist")

    @classmethod
    def sent(cls, variables: Mapping[str, str], files: Mapping[str, str]) -> "Credentials":
        """For the API. A caller must never reach the server's own variables and files."""
        return cls(variables, files.get, "is not in the request, and the server's own are not read")

    def absence(self, reference: Reference) -> str:
        if QUOTABLE_VARIABLE.fullmatch(reference.env):
            return f"The variable {reference.env} {self.missing}."
        return f"That {'variable' if reference.env else 'file'} {self.missing}."

    def value_of(self, reference: Reference) -> str | None:
        """None means that the stored credential is kept."""
        if bool(reference.env) == bool(reference.file):
            raise CertdashError("Give either env or file.")
        found = (
            self.variables.get(reference.env) if reference.env else self.read_file(reference.file)
        )
        if found is None:
            if reference.optional:
                return None
            raise CertdashError(self.absence(reference))
        if not found.strip():
            raise CertdashError(f"That {'variable' if reference.env else 'file'} is empty.")
        if len(found) > LARGEST_CREDENTIAL:
            raise CertdashError("That credential is over 1 MiB.")
        if re.search("[\0\ud800-\udfff]", found):
            raise CertdashError("That credential is not text.")
        return found


def read_local(folder: Path, name: str) -> str | None:
    try:
        with (folder / Path(name).expanduser()).open("rb") as file:
            # Enough to be over the limit in any encoding.
            return decode(file.read(4 * LARGEST_CREDENTIAL + 4))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CertdashError(f"That file cannot be read: {error.strerror}.") from None
    except (ValueError, RuntimeError):
        raise CertdashError("That is not the path of a text file.") from None
