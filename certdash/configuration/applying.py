"""Applies what files declare, in one transaction. A dry run does the same, and rolls back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.accounts.dependents import dependents_of
from certdash.accounts.people import keeping_an_admin
from certdash.configuration.changes import Change, summary
from certdash.configuration.faults import Invalid, Place, Refusal
from certdash.configuration.models import Declaration
from certdash.configuration.reading import Declared, Entry
from certdash.configuration.sections import SECTIONS, Section
from certdash.configuration.sections.base import Saved, Values
from certdash.errors import CertdashError
from certdash.text import listed

APPLY_LOCK = 0x636F6E66


def apply(
    access: Access, declared: Declared, *, dry_run: bool = False, prune: bool = False
) -> list[Change]:
    access.require_admin()
    run = Run(access, declared)
    with transaction.atomic():
        if connection.vendor == "postgresql":  # SQLite has one writer at a time anyway
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [APPLY_LOCK])
        with keeping_an_admin():
            for section in SECTIONS:
                run.declare_all(section)
            for section in reversed(SECTIONS):
                run.drop_the_rest(section, prune)
        run.record()
        transaction.set_rollback(dry_run)
    return run.changes


class Run:
    def __init__(self, access: Access, declared: Declared) -> None:
        self.access, self.declared = access, declared
        self.changes: list[Change] = []
        self.faults: list[str] = []
        self.rows: dict[Section, list[Any]] = {section: [] for section in SECTIONS}  # declared
        self.created: dict[Section, list[Any]] = {section: [] for section in SECTIONS}
        self.has_written = False

    def declare_all(self, section: Section) -> None:
        keyed: dict[str, Entry] = {}
        for entry in (each for each in self.declared.entries if each.section is section):
            with self.noting_faults(entry.place):
                first = keyed.setdefault(section.key_of_entry(entry.values), entry)
                if first is not entry:
                    raise CertdashError(f"This {section.noun} is also at {first.place}.")
        declarations = Declaration.by_row(section.model)
        rows = {section.key_of_row(row): row for row in section.rows()}
        # A row that a page renamed gets its name back, and keeps its history.
        renamed = {
            declarations[row.pk].key: row
            for key, row in rows.items()
            if key not in keyed
            and "name" in section.settings
            and self.owns(declarations.get(row.pk))
        }
        for key, entry in keyed.items():
            row = rows.get(key) or renamed.get(key)
            with self.noting_faults(entry.place):
                self.declare(entry, key, row, declarations.get(row.pk) if row else None)
        # Later sections would only report what follows from a missing cluster or channel.
        if self.faults and (section.name in ("clusters", "channels") or section is SECTIONS[-1]):
            raise Refusal(*self.faults)

    def owns(self, declaration: Declaration | None) -> bool:
        return bool(declaration and declaration.configuration in self.declared.configurations)

    def declare(self, entry: Entry, key: str, row: Any, known: Declaration | None) -> None:
        section = entry.section
        if known and not known.dropped and not self.owns(known):
            raise CertdashError(
                f"The configuration {known.configuration} manages this {section.noun}. To move it, "
                "take it out of that file and apply that without pruning."
            )
        if entry.absent and not row:
            raise Invalid(
                *((name, f"{why} Nothing is stored yet.") for name, why in entry.absent.items())
            )
        before = section.values_of(row) if row else {}
        saved, after = self.save(entry, row, before)
        self.rows[section].append(saved.row)
        wanted = {"configuration": entry.configuration, "key": key, "dropped": False}
        is_adopted = not known or any(getattr(known, k) != value for k, value in wanted.items())
        if is_adopted:
            link = {str(section.model._meta.model_name): saved.row}
            Declaration(pk=known.pk if known else None, **wanted, **link).save()
        change = Change("create", section.noun, key, entry.configuration)
        change.credentials, change.notes = saved.replaced, saved.notes
        if not row:
            change.after = section.briefly(after)
            self.created[section].append(saved.row)
        elif after != before or saved.replaced:
            change.action = "change"
            change.before = {name: value for name, value in before.items() if after[name] != value}
            change.after = {name: after[name] for name in change.before}
        elif is_adopted:
            change.action = "adopt"
        else:
            return
        self.changes.append(change)
        self.has_written = True

    def save(self, entry: Entry, row: Any, before: Values) -> tuple[Saved, Values]:
        section = entry.section
        values = section.completed(entry.values, row)
        # What is stored is not checked again: a route may have lost its only channel since.
        if row and says_the_same(values, before):
            return Saved(row), before
        with transaction.atomic():
            saved = section.save(self.access, values, row)
            after = section.values_of(saved.row)
            # Only the spelling differed, so nothing is to be audited or scanned again.
            transaction.set_rollback(after == before and not saved.replaced)
        return saved, after

    def drop_the_rest(self, section: Section, prune: bool) -> None:
        declarations, kept = Declaration.by_row(section.model), self.rows[section]
        still_listed, is_replaced = {row.pk for row in kept}, section.replaced_by(kept)
        for row in section.rows():
            if row.pk in still_listed or not self.owns(known := declarations.get(row.pk)):
                continue
            assert known
            change = Change("keep", section.noun, section.key_of_row(row), known.configuration)
            self.changes.append(change)
            if section.outlives_files(row):
                change.action = "release"
                known.delete()
            elif is_replaced(row) or prune:
                self.delete(section, row, change)
            elif known.dropped:
                continue
            else:
                known.dropped = True
                known.save()
            self.has_written = True

    def delete(self, section: Section, row: Any, change: Change) -> None:
        what = f"{section.noun} {change.name}"
        if source := self.declared.unclosed.get(change.configuration):
            raise Refusal(
                f"This would delete the {what}, but {source} may have been cut short. If it is "
                "complete, end it with a line of three dots (...), which is YAML's end marker."
            )
        change.action, change.before = "delete", section.briefly(section.values_of(row))
        change.notes = [each.text for each in dependents_of(row)]
        try:
            section.refuse_successor(row, self.created[section])
            section.remove(self.access, row)
        except CertdashError as error:
            raise Refusal(f"The {what} cannot be deleted. {error}") from None

    def record(self) -> None:
        """Each change also has the entry that a page would have made."""
        if self.has_written:
            adopted = (f"{c.kind} {c.name}" for c in self.changes if c.action == "adopt")
            audit.record(
                self.access.actor,
                "configuration.applied",
                target=", ".join(sorted(self.declared.configurations)),
                files=self.declared.sources,
                result=summary(self.changes),
                newly_managed=listed(adopted, most=100),
            )

    @contextmanager
    def noting_faults(self, place: Place) -> Iterator[None]:
        try:
            yield
        except CertdashError as error:
            errors = error.errors if isinstance(error, Invalid) else [("", str(error))]
            for name, message in errors:
                self.faults.append((place.at(name) if name else place).fault(message))


def says_the_same(given: Values, stored: Values) -> bool:
    """Credentials, and what goes with them, are only ever in `given`."""
    trimmed = {k: value.strip() if isinstance(value, str) else value for k, value in stored.items()}
    return trimmed == {k: value for k, value in given.items() if value or k in stored}
