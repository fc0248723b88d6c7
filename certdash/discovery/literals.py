"""Certificates that are written out in a container's variables or arguments.

Every other value is dropped here, since any of them may be a password.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from certdash.discovery import values
from certdash.discovery.objects import ApiObject
from certdash.discovery.pod_specs import Container, PodSpec
from certdash.discovery.records import CertificateObject
from certdash.discovery.snapshot import Location, Ref
from certdash.pki.embedded import SHORTEST_RUN
from certdash.pki.reading import Reader

# Until they are rolled up, so that sibling pods share one copy.
NO_OBJECT = Ref("", "", "")
FLAG = re.compile(r"(--[A-Za-z][\w.-]{0,63}|-D[\w.-]{1,64})(=|\Z)", re.ASCII)


def find_literals(spec: PodSpec, reader: Reader) -> list[Location]:
    """Their keys are CONTAINER/env/NAME, and CONTAINER/args/ with a flag or a position."""
    found = []
    for container in spec.all_containers():
        if has_long_value(container):
            candidates = values.encoded(dict(long_values(container)))
            locations = values.find_locations(NO_OBJECT, candidates, reader)
            if any(each.locked and not each.over_budget for each in locations):
                locations = with_passwords(container, candidates, reader)
            found += locations
    return found


def with_passwords(container: Container, long: values.Values, reader: Reader) -> list[Location]:
    """A keystore that is written out has its password in another variable."""
    variables = {f"{container.name}/env/{each.name}": each.value for each in container.env}
    locations = values.find_locations(NO_OBJECT, {**values.encoded(variables), **long}, reader)
    # They have no object to name yet.
    return [replace(each, passwords=()) for each in locations if each.key in long]


def has_long_value(container: Container) -> bool:
    """All that an ordinary container costs. Plain loops take half the time of generators."""
    for variable in container.env:
        if type(variable.value) is str and len(variable.value) >= SHORTEST_RUN:
            return True
    for word in container.command + container.args:
        if type(word) is str and len(word) >= SHORTEST_RUN:
            return True
    return False


def described(ref: Ref, workload: ApiObject, literals: list[Location]) -> list[Location]:
    """With the workload's labels and manager, but not its times, which each status moves on."""
    return [
        replace(location, changed_after=None, changed_before=None, created_at=None)
        for record in values.object_records(ref, workload, literals)
        if isinstance(record, CertificateObject)
        for location in record.locations
    ]


def long_values(container: Container) -> Iterator[tuple[str, str]]:
    for variable in container.env:
        if isinstance(value := variable.value, str) and len(value) >= SHORTEST_RUN:
            yield f"{container.name}/env/{variable.name}", value
    taken = set()
    for field, words in (("command", container.command), ("args", container.args)):
        for index, word in enumerate(words):
            if isinstance(word, str) and len(word) >= SHORTEST_RUN:
                flag, value = flag_and_value(str(words[index - 1]) if index else "", word)
                # A flag names it best, since it stays the same when other arguments are added.
                name = flag if flag and flag not in taken else index
                taken.add(flag)
                yield f"{container.name}/{field}/{name}", value


def flag_and_value(preceding: str, word: str) -> tuple[str, str]:
    if joined := FLAG.match(word):
        return joined[1], word[joined.end() :]
    separate = FLAG.match(preceding)
    return (separate[1] if separate and not separate[2] and preceding[1] == "-" else ""), word
