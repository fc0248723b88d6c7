"""What in an object may be a keystore's password. Nothing found here is ever kept."""

import html
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from certdash.discovery.objects import Json, nodes, text, texts
from certdash.discovery.snapshot import PasswordSource, Ref

LONGEST_PASSWORD = 256
MOST_SETTINGS = 100  # in one file
CERTIFICATE_STORES = ("spec.keystores.pkcs12", "spec.keystores.jks")
BUNDLE_STORES = ("spec.target.additionalFormats.pkcs12", "spec.target.additionalFormats.jks")

_PASSWORD_WORD = re.compile(r"pass|pw|secret|credential|(?<![a-z])pin(?![a-z])", re.IGNORECASE)
_STORE_WORD = re.compile(r"store|ssl|tls|key|cert|trust|p12|pfx|pkcs|jks", re.IGNORECASE)
_OPTIONS_WORD = re.compile(r"opt|args|flags|json", re.IGNORECASE)
# In properties, YAML, JSON, XML or a command line. They are searched and never parsed.
_SETTING = re.compile(
    r"""(?:pass|pw|secret|store[._-]key)[\w.-]{0,40}+["']?"""
    # Hadoop and Spring have the name and the value in elements or attributes of their own.
    r"(?:</name>\s{0,80}+<value>|\s{1,80}+value=|[ \t]{0,40}[:=>]|[ \t])"
    r"[ \t]{0,40}(?=(.{1,300}))",
    re.IGNORECASE,
)
_QUOTED = re.compile(r""""((?:\\.|[^"\\])*)"|'((?:''|[^'])*)'""")
_FALLBACK = re.compile(r"\$\{[\w.-]+:-?(.*)\}")  # ${KEYSTORE_PASSWORD:fallback}


class Likelihood(IntEnum):
    NAMED = 0  # by an annotation or a controller's resource
    OF_A_STORE = 1
    A_PASSWORD = 2
    DEFAULT = 3
    ANY_TEXT = 4


@dataclass(frozen=True)
class Password:
    source: PasswordSource
    likelihood: Likelihood
    text: str = field(repr=False)


def likelihood_of(name: str) -> Likelihood:
    if not _PASSWORD_WORD.search(name):
        return Likelihood.ANY_TEXT
    return Likelihood.OF_A_STORE if _STORE_WORD.search(name) else Likelihood.A_PASSWORD


def in_values(ref: Ref, values: Mapping[str, bytes | None]) -> Iterator[Password]:
    for key, value in sorted(values.items()):
        if value and b"\0" not in value and not value.startswith(b"-----BEGIN "):
            try:
                content = value.decode("utf-8-sig")
            except UnicodeError:
                content = value.decode("latin-1")  # as Java reads a properties file
            yield from _in_text(PasswordSource(ref, key), content)


def in_resource(ref: Ref, item: Json) -> Iterator[Password]:
    """The literal ones of a Certificate, a Bundle, a pod or a pod template."""
    for path in (*CERTIFICATE_STORES, *BUNDLE_STORES):
        for literal in texts(item, f"{path}.password"):
            yield Password(PasswordSource(ref, f"{path}.password"), Likelihood.NAMED, literal)
    for container in _containers(item):
        for variable in nodes(container, "env"):
            yield from _in_text(
                PasswordSource(ref, text(variable, "name")), text(variable, "value")
            )
        words = texts(container, "command", "args")
        yield from _in_settings(PasswordSource(ref, "args"), "\n".join([*words, " ".join(words)]))


def references(ref: Ref, item: Json) -> list[tuple[Likelihood, Ref, str]]:
    """The objects that it may take a password from, each with a key or "" for any."""
    found = []

    def add(kind: str, sources: list[Json], likelihood: Likelihood, name: str = "") -> None:
        for source in sources:
            target = Ref(kind, ref.namespace, text(source, "secretName", "name"))
            key = text(source, "key")
            best = min(likelihood, likelihood_of(name), likelihood_of(f"{target.name} {key}"))
            found.append((best, target, key))

    for path in CERTIFICATE_STORES:
        add("Secret", nodes(item, f"{path}.passwordSecretRef"), Likelihood.NAMED)
    for kind, field_name in (("Secret", "secret"), ("ConfigMap", "configMap")):
        for container in _containers(item):
            for variable in nodes(container, "env"):
                name = text(variable, "name")
                least = Likelihood.DEFAULT if _OPTIONS_WORD.search(name) else Likelihood.ANY_TEXT
                add(kind, nodes(variable, f"valueFrom.{field_name}KeyRef"), least, name)
            add(kind, nodes(container, f"envFrom.{field_name}Ref"), Likelihood.A_PASSWORD)
        for spec in _pod_specs(item):
            volumes = nodes(
                spec, f"volumes.{field_name}", f"volumes.projected.sources.{field_name}"
            )
            add(kind, volumes, Likelihood.ANY_TEXT)
    return sorted(set(found))


def _pod_specs(item: Json) -> list[Json]:
    return nodes(item, "spec", "spec.template.spec", "spec.jobTemplate.spec.template.spec")


def _containers(item: Json) -> list[Json]:
    return nodes(_pod_specs(item), "containers", "initContainers")


def _in_text(source: PasswordSource, content: str) -> Iterator[Password]:
    line = content.rstrip("\r\n")
    if line and len(line) <= LONGEST_PASSWORD and "\n" not in line:
        # `echo` adds a newline, which some programs strip and others take as it is.
        for spelling in dict.fromkeys((line, content, line.strip())):
            yield Password(source, likelihood_of(source.key), spelling)
    yield from _in_settings(source, content)


def _in_settings(source: PasswordSource, content: str) -> Iterator[Password]:
    for setting in itertools.islice(_SETTING.finditer(content), MOST_SETTINGS):
        name = content[max(setting.start() - 20, 0) : setting.end()]
        for spelling in dict.fromkeys(_spellings(setting[1].strip())):
            if spelling and not spelling.startswith(("${", "$(")):
                yield Password(source, likelihood_of(name), spelling)


def _spellings(rest_of_line: str) -> Iterator[str]:
    """Where a value ends, and how it is escaped, depends on a syntax that is not known."""
    if quoted := _QUOTED.match(rest_of_line):
        values = [quoted[1] or (quoted[2] or "").replace("''", "'")]
    else:
        ends = (r"\s", r"\s+#", r"</", r"""["',}]""", r"[;<]", "&")
        values = [rest_of_line, *(re.split(end, rest_of_line)[0] for end in ends)]
    for value in values:
        fallback = _FALLBACK.fullmatch(value)
        bare = fallback[1] if fallback else value
        yield from (bare, re.sub(r"\\(.)", r"\1", bare), html.unescape(bare))
