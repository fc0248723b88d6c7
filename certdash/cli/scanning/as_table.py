"""`--format table`: each location, soonest to expire first; then the findings; then a summary."""

import datetime as dt
import io
import sys
from collections import defaultdict
from collections.abc import Iterator

from certdash.cli import terminal
from certdash.cli.scanning.report import RANKS, Entry, Report
from certdash.discovery.snapshot import Location, Ref
from certdash.text import and_more, count, listed

HEADINGS = ("STATUS", "EXPIRES", "LEFT", "OBJECT", "KEY", "CERTIFICATE", "MANAGED BY", "USED BY")
LONGEST_LABEL, LONGEST_CONTACT = 48, 120
MOST_ALIKE = 4  # any more are folded


def write(report: Report) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for section in (location_lines(report), finding_lines(report), probe_lines(report)):
        if lines := list(section):
            print("\n".join(lines), end="\n\n")
    print("\n".join(terminal.wrapped(summary(report), 0)))


def location_lines(report: Report) -> Iterator[str]:
    unknown_first = dt.datetime.min.replace(tzinfo=dt.UTC)
    entries = sorted(report.entries(), key=lambda entry: entry.status.expires_at or unknown_first)
    rows = list(location_rows(entries, report))
    if not rows:
        return
    needed = sum(max(map(len, column)) + 2 for column in zip(HEADINGS, *rows, strict=True))
    if needed > terminal.columns():
        yield from folded(rows)
    else:
        yield from terminal.table(HEADINGS, [(cells, cells[0]) for cells in rows])


def location_rows(entries: list[Entry], report: Report) -> Iterator[list[str]]:
    """One row stands for what many namespaces hold alike. In a pipe, which may lead to grep,
    that is only the CA that Kubernetes itself puts in each."""
    groups: dict[object, list[tuple[Entry, list[str]]]] = defaultdict(list)
    is_terminal = terminal.is_terminal(sys.stdout)
    for entry in entries:
        ref, cells = entry.location.ref, row(entry, report)
        may_fold = ref.namespace and (is_terminal or ref.name == "kube-root-ca.crt")
        same = entry.cluster, ref.kind, ref.name, entry.status.primary, *cells[:3], *cells[4:7]
        groups[same if may_fold else id(entry)].append((entry, cells))
    for group in groups.values():
        if len(group) <= MOST_ALIKE:
            yield from (cells for _, cells in group)
            continue
        first, cells = group[0]
        ref = first.location.ref
        name = object_name(first.cluster, Ref(ref.kind, "", ref.name), report)
        users = dict.fromkeys(c.ref for entry, _ in group for c in entry.location.consumers)
        used_by = listed(users, 2) or "no consumer found"
        yield [*cells[:3], f"{name} in {count(len(group), 'namespace')}", *cells[4:7], used_by]


def folded(rows: list[list[str]]) -> Iterator[str]:
    """Two lines for each row, where one would wrap."""
    firsts = [([*cells[:3], f"{cells[3]} {cells[4]}"], cells[0]) for cells in rows]
    heading, *blocks = terminal.table(HEADINGS[:4], firsts)
    yield heading
    for block, (*_, label, owner, used_by) in zip(blocks, rows, strict=True):
        yield block
        details = [label, f"managed by {owner}", used_by] if owner != "-" else [label, used_by]
        for line in terminal.wrapped(f"    {'; '.join(details)}", 6):
            yield terminal.paint(line, "dim")


def row(entry: Entry, report: Report) -> list[str]:
    location, expiry, owner = entry.location, entry.status.expires_at, entry.location.owner
    # A tool that renews a certificate does not renew the CA that it stores beside it.
    renews = owner and owner.renews and (location.key_state != "none" or entry.status.renews)
    status = entry.findings[0].severity if entry.findings else "ok"
    return [
        "ignored" if entry.status.ignored else status,
        expiry.date().isoformat() if expiry else "unknown",
        time_left(expiry - report.now) if expiry else "-",
        object_name(entry.cluster, location.ref, report),
        short_key(location.ref, location.key) or "-",
        contents(entry, report),
        f"{owner.manager}{' (renews)' if renews else ''}" if owner else "-",
        consumer_names(location),
    ]


def short_key(ref: Ref, key: str) -> str:
    """Less a file's name, which its path has already."""
    name = ref.name.rpartition("/")[2]
    is_file = ref.kind == "File" and (key == name or key.startswith(f"{name}#"))
    return key[len(name) + 1 :] if is_file else key


def object_name(cluster: str, ref: Ref, report: Report) -> str:
    if not ref.name:  # a kind, a namespace or a whole cluster that could not be listed
        return " in ".join(filter(None, (ref.kind, ref.namespace, cluster)))
    return f"{cluster}: {ref}" if len(report.snapshots) > 1 else str(ref)


def time_left(left: dt.timedelta) -> str:
    if left < dt.timedelta(0):
        return "expired"
    return f"{left.days}d" if left.days >= 2 else f"{left // dt.timedelta(hours=1)}h"


def contents(entry: Entry, report: Report) -> str:
    location = entry.location
    if location.is_revocation_list:
        return f"(revocation list of {location.revocation_lists[0].label[:LONGEST_LABEL]})"
    if not location.certificates:
        if location.over_budget:
            return "(not read)"
        return "(locked keystore)" if location.locked else "(unreadable)"
    label = report.certificates.get(entry.status.primary, location.certificates[0]).label
    if len(label) > LONGEST_LABEL:
        label = label[: LONGEST_LABEL - 3] + "..."
    others = len(location.certificates) - 1
    return f"{label} +{others}" if others else label


def consumer_names(location: Location) -> str:
    if location.path:
        return "-"
    if location.served:
        return "certdash" if location.served == "kubeconfig" else "its clients"
    refs = dict.fromkeys(consumer.ref for consumer in location.consumers)
    return listed(consumer_name(ref, location.ref) for ref in refs) or "no consumer found"


def consumer_name(consumer: Ref, target: Ref) -> str:
    if consumer == target and not target.namespace:
        return "the API server"
    is_neighbour = consumer.namespace == target.namespace
    return f"{consumer.kind} {consumer.name}" if is_neighbour else str(consumer)


def finding_lines(report: Report) -> Iterator[str]:
    """A line for each object. Copies that have the same fault share one sentence."""
    objects = defaultdict(list)
    for cluster, finding in report.shown_findings():
        key = short_key(finding.ref, finding.key)
        where = f"{object_name(cluster, finding.ref, report)} {key}".rstrip()
        if finding.severity != "info" and (
            contact := report.contact(cluster, finding.ref.namespace)
        ):
            where += f"  (contact: {contact[:LONGEST_CONTACT]})"
        objects[finding.severity, finding.code, finding.message].append(where)
    for (severity, code, message), wheres in objects.items():
        heading = terminal.paint(f"{severity} {code}", severity)
        if len(wheres) > MOST_ALIKE and terminal.is_terminal(sys.stdout):
            wheres[MOST_ALIKE - 1 :] = [and_more(len(wheres) - MOST_ALIKE + 1, "object")]
        for where in wheres:
            yield from terminal.continued(f"{heading}  ", len(f"{severity} {code}  "), where)
        yield from terminal.wrapped(f"  {message}", 2)


def probe_lines(report: Report) -> Iterator[str]:
    unchecked = defaultdict(list)
    for cluster, probe in report.probes:
        if probe.error:
            port = f" port {probe.port}" if probe.port else ""
            unchecked[probe.error].append(object_name(cluster, probe.ref, report) + port)
    if report.probes:
        answered = len(report.probes) - sum(map(len, unchecked.values()))
        yield f"{answered:,} of {count(len(report.probes), 'endpoint')} checked."
    for reason, places in unchecked.items():
        yield from terminal.wrapped(
            f"  Not checked, because {reason}: {listed(dict.fromkeys(places))}", 4
        )


def summary(report: Report) -> str:
    objects = sum(len({each.ref for each in snapshot.locations}) for snapshot in report.snapshots)
    severities = report.counts()
    counts = [f"{severities[name]:,} {name}" for name in reversed(RANKS) if severities[name]]
    held = count(len(report.certificates), "certificate")
    locations = (each for snapshot in report.snapshots for each in snapshot.locations)
    if lists := {crl.sha256 for each in locations for crl in each.revocation_lists}:
        held += f" and {count(len(lists), 'revocation list')}"
    found = f"{held} in {count(objects, 'object')}."
    folded = severities.total() < len(report.findings)
    rule = " Each counts once for all copies of its certificate." if folded else ""
    return f"{found} Findings: {', '.join(counts) or 'none'}.{rule}"
