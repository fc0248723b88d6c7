"""The shape of a file, built from the pages' forms. It validates, and gives the JSON Schema."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from certdash.configuration.credentials import Reference
from certdash.configuration.faults import Place
from certdash.configuration.parsing import NOTHING
from certdash.configuration.sections import SECTIONS, Section

STRICT = ConfigDict(extra="forbid", str_strip_whitespace=True)
LITERAL = (
    "A credential is never written in the file. Give {env: VARIABLE} or {file: PATH}, and "
    "replace the credential if the file has been shared."
)
NAME_RULE = "Use 1 to 63 letters, digits, dots, hyphens and underscores."
# By the first word of pydantic's code. Its other sentences will do as they are.
MESSAGES = {
    "missing": "This field is required.",
    "list": "This must be a list, such as [a, b].",
    "model": "This must be a mapping of fields, such as name: shop.",
    "bool": "This must be true or false.",
    "int": "This must be a whole number.",
}


def entry_model(section: Section) -> type[BaseModel]:
    fields: Any = {
        name: (each.type, Field(each.default, description=each.description or None))
        for name, each in section.settings.items()
    }
    return create_model(section.name, __config__=STRICT, **fields)


def file_model() -> type[BaseModel]:
    about = "Says which configuration manages these entries. Each file needs its own."
    fields: Any = {"name": (str, Field(pattern=r"^[A-Za-z0-9._-]{1,63}$", description=about))}
    for section in SECTIONS:
        fields[section.name] = (list[entry_model(section)], [])  # type: ignore[misc]
    return create_model("Configuration", __config__=STRICT, **fields)


Configuration = file_model()
BY_NAME = {section.name: section for section in SECTIONS}


def faults_of(failure: ValidationError, place: Place) -> Iterator[str]:
    for error in failure.errors(include_url=False):
        yield place.at(*error["loc"]).fault(message_for(error))


def message_for(error: Any) -> str:
    path, code = error["loc"], error["type"]
    if code == "extra_forbidden":
        known = list(fields_beside(path))
        if meant := get_close_matches(path[-1][:50], known, 1):
            return f"There is no such field. Did you mean {meant[0]}?"
        return f"There is no such field. The fields here are {', '.join(known)}."
    if error["input"] is NOTHING:
        return "This has no value. Give one, or remove it. Quote the word null if it is a name."
    if len(path) == 3 and BY_NAME[path[0]].settings[path[2]].is_credential:
        return LITERAL
    return {
        "string_type": "This must be text, not a list or mapping.",
        "string_too_short": "This is empty. Give a value, or remove it.",
        "string_pattern_mismatch": NAME_RULE,
    }.get(code) or MESSAGES.get(
        code.partition("_")[0], f"{error['msg'].removeprefix('Value error, ').rstrip('.')}."
    )


def fields_beside(path: tuple[Any, ...]) -> Any:
    if len(path) == 3:
        return BY_NAME[path[0]].settings
    return (Configuration if len(path) == 1 else Reference).model_fields


def json_schema() -> dict[str, Any]:
    """With no $ref, so that the chart's schema can hold a copy."""
    schema = Configuration.model_json_schema()
    definitions = schema.pop("$defs")

    def inlined(node: dict[str, Any]) -> dict[str, Any]:
        node = definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
        kept = {key: value for key, value in node.items() if key not in ("$ref", "title")}
        if kept.get("default") in (None, "", []):
            kept.pop("default", None)
        if "items" in kept:
            kept["items"] = inlined(kept["items"])
        if "properties" in kept:
            kept["properties"] = {name: inlined(each) for name, each in kept["properties"].items()}
        return kept

    return inlined(schema)


def published_schema() -> dict[str, Any]:
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, "title": "certdash configuration", **json_schema()}
