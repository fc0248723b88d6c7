"""List the certificates in clusters, manifests or files, what uses them, and what is wrong.

examples:
  certdash scan                                   the current context
  certdash scan --problems                        only what needs attention
  certdash scan --context prod --context staging  several clusters; issuers are found across them
  certdash scan --namespace shop --format csv > shop.csv
  certdash scan --format json | jq '.findings[] | select(.severity == "critical")'
  helm template ./chart | certdash scan --file - --fail-on warning
  certdash scan --endpoint shop.example.com --endpoint db.example.com:5432
  certdash scan --path /etc/kubernetes --path ~/.kube/config

A scan changes nothing and needs no database. The exit status is 1 if a finding is as severe as
--fail-on, if something that --fail-on covers could not be checked, or if a cluster or file cannot
be read at all.
"""

import argparse
import datetime as dt
import gc
import os
import sys

from certdash.cli import terminal
from certdash.cli.options import add_cluster_options, targets
from certdash.errors import CertdashError, Exit
from certdash.runtime.processes.memory import reuse_large_blocks
from certdash.text import count

FORMATS = ("table", "json", "csv")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        "--namespace",
        metavar="N",
        action="append",
        default=[],
        help="scan only this namespace; repeatable (default: all)",
    )
    parser.add_argument(
        "-f",
        "--file",
        metavar="F",
        action="append",
        default=[],
        help="read YAML or JSON manifests from a file, a folder or - (standard input); repeatable",
    )
    parser.add_argument(
        "--path",
        metavar="FILE_OR_FOLDER",
        action="append",
        default=[],
        help="read certificate files, keystores and kubeconfigs; repeatable",
    )
    parser.add_argument(
        "--probe",
        choices=("stale", "all", "none"),
        default="stale",
        help="see by TLS handshakes what is served: by pods that may hold an old certificate "
        "(default); by all pods with one, webhooks, hosts and kubelets; or by nothing",
    )
    parser.add_argument(
        "--endpoint",
        metavar="HOST[:PORT]",
        action="append",
        default=[],
        help="check what this address serves; postgres:// or smtp:// asks for STARTTLS; repeatable",
    )
    parser.add_argument("-o", "--format", choices=FORMATS, default="table", help="default: table")
    parser.add_argument(
        "--problems",
        action="store_true",
        help="list only what has a warning or a critical finding, or an unknown expiry",
    )
    parser.add_argument(
        "--fail-on",
        choices=("warning", "critical"),
        help="exit with status 1 if a finding is this severe, or anything could not be checked",
    )
    add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    # A scan makes many objects that all live to its end, so looking for garbage only costs time.
    gc.disable()
    from certdash.cli.scanning import as_csv, as_json, as_table, marks, sources
    from certdash.cli.scanning.report import Report
    from certdash.rotation.reverted.findings import reverted_in
    from certdash.rules.strength import all_published_keys

    published_keys = all_published_keys(os.environ.get("CERTDASH_PUBLISHED_KEYS", "").split(","))
    reuse_large_blocks()
    names_clusters = args.kubeconfig or args.context or args.in_cluster
    with terminal.progress() as show:
        snapshots = [sources.read_files(args.file, args.namespace)] if args.file else []
        errors: list[CertdashError] = []
        extra_findings = {}
        if args.path:
            from certdash.nodes.paths import read_paths

            snapshots.append(read_paths(args.path))
        if args.endpoint:
            from certdash.cli.scanning.probing import read_endpoints

            snapshots.append(read_endpoints(args.endpoint))
        if names_clusters or not snapshots:
            read, errors = sources.read_clusters(
                chosen := targets(args), args.namespace, args.probe, show
            )
            extra_findings = {
                s.cluster: reverted_in(t, s) for t, s in zip(chosen, read, strict=True)
            }
            if args.probe == "all":
                from certdash.cli.scanning.probing import never_tried

                for each in read:
                    extra_findings[each.cluster] += never_tried(each)
            snapshots += read
        show("Checking certificates")
        unmarked = ""
        try:
            published_keys = all_published_keys(published_keys, marks.marked_keys(snapshots))
        except CertdashError as failure:
            unmarked = f"{failure} Keys that are marked as compromised were not checked."
        report = Report(
            snapshots, dt.datetime.now(dt.UTC), published_keys, extra_findings, args.problems
        )
    if len(errors) < len(snapshots):
        {"table": as_table, "json": as_json, "csv": as_csv}[args.format].write(report)
        sys.stdout.flush()
    for error in errors:
        terminal.say(f"certdash: {error}", stream=sys.stderr)
    if unmarked:
        terminal.say(f"certdash: {unmarked}", stream=sys.stderr)
    if failing := report.count_at_least(args.fail_on) if args.fail_on else 0:
        found = f"{count(failing, 'finding')} at or above --fail-on {args.fail_on}"
        terminal.say(f"certdash: The scan has {found}.", stream=sys.stderr)
    if unchecked := report.unchecked() if args.fail_on and not errors else []:
        why = f"The scan could not check everything ({', '.join(unchecked)})"
        terminal.say(f"certdash: {why}, so it does not pass --fail-on.", stream=sys.stderr)
    is_unsure = unchecked or (unmarked and args.fail_on)
    return Exit.ERROR if errors or failing or is_unsure else Exit.OK
