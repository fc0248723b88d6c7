"""Reads files into entries, with their credentials. It needs no database, and holds no lock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from certdash.configuration.credentials import Credentials, Reference
from certdash.configuration.faults import Place, Refusal
from certdash.configuration.parsing import LARGEST_FILE, NOTHING, parse
from certdash.configuration.schema import BY_NAME, Configuration, faults_of
from certdash.configuration.sections import SECTIONS, Section
from certdash.configuration.sections.base import Values
from certdash.errors import CertdashError

MOST_ENTRIES = 10_000


@dataclass(frozen=True)
class Source:
    name: str
    content: bytes = field(repr=False)
    credentials: Credentials = field(repr=False)

    @classmethod
    def of_file(cls, path: str) -> "Source":
        name = "standard input" if path == "-" else path
        try:
            with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
                content = file.read(LARGEST_FILE + 1)
        except OSError as error:
            raise Refusal(f"{name} cannot be read: {error.strerror}.") from None
        return cls(name, content, Credentials.local(Path(path).parent))


@dataclass
class Entry:
    configuration: str
    section: Section
    place: Place
    values: Values = field(repr=False)
    absent: dict[str, str] = field(default_factory=dict)  # why an optional credential has no value


@dataclass
class Declared:
    sources: list[str] = field(default_factory=list)
    configurations: set[str] = field(default_factory=set)
    entries: list[Entry] = field(default_factory=list)
    unclosed: dict[str, str] = field(default_factory=dict)  # configuration: file, maybe cut short


def read(sources: Iterable[Source]) -> Declared:
    declared, faults = Declared(), list[str]()
    for source in sources:
        declared.sources.append(source.name)
        documents, is_closed = parse(source.content, source.name)
        for document, place in documents:
            configuration = validated(document, place)
            declared.configurations.add(configuration.name)
            if not is_closed:
                declared.unclosed[configuration.name] = source.name
            for entry in entries_of(configuration, place):
                declared.entries.append(entry)
                if len(declared.entries) > MOST_ENTRIES:
                    raise Refusal(f"There are over {MOST_ENTRIES:,} entries; apply fewer at once.")
                faults += resolve(entry, source.credentials)
    if faults:
        raise Refusal(*faults)
    return declared


def validated(document: Any, place: Place) -> Any:
    if isinstance(document, dict):
        # A list whose entries are all commented out.
        document = {k: [] if v is NOTHING and k in BY_NAME else v for k, v in document.items()}
    try:
        return Configuration.model_validate(document)
    except ValidationError as failure:
        raise Refusal(*faults_of(failure, place)) from None


def entries_of(configuration: Any, place: Place) -> Iterator[Entry]:
    for section in SECTIONS:
        for index, given in enumerate(getattr(configuration, section.name)):
            yield Entry(configuration.name, section, place.at(section.name, index), dict(given))


def resolve(entry: Entry, credentials: Credentials) -> Iterator[str]:
    """Puts each credential in the place of its reference. Gives the faults."""
    for name, reference in entry.values.items():
        if isinstance(reference, Reference):
            try:
                entry.values[name] = credentials.value_of(reference)
            except CertdashError as error:
                yield entry.place.at(name).fault(error)
            if entry.values[name] is None:
                entry.absent[name] = credentials.absence(reference)
