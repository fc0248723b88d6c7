"""The flags that name clusters, shared by the commands."""

import argparse

from certdash.errors import UsageError
from certdash.kube.targets import Target


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("clusters")
    group.add_argument(
        "--kubeconfig",
        metavar="F",
        help="the kubeconfig file (default: $KUBECONFIG or ~/.kube/config)",
    )
    group.add_argument(
        "--context",
        metavar="C",
        action="append",
        default=[],
        help="a context of the kubeconfig (default: the current one)",
    )
    group.add_argument("--in-cluster", action="store_true", help="use the pod's ServiceAccount")


def targets(args: argparse.Namespace) -> list[Target]:
    named = [Target(args.kubeconfig, context) for context in dict.fromkeys(args.context)]
    if args.kubeconfig and not named:
        named = [Target(args.kubeconfig)]
    if args.in_cluster:
        return [Target(in_cluster=True), *named]
    return named or [Target()]


def single_target(args: argparse.Namespace) -> Target:
    first, *others = targets(args)
    if others:
        raise UsageError("This command acts on one cluster; give one --context or --in-cluster.")
    return first


def add_action(
    actions: "argparse._SubParsersAction[argparse.ArgumentParser]",
    name: str,
    summary: str,
    doc: str | None,
) -> argparse.ArgumentParser:
    """An action such as `user add`. Its help shows its own examples from the command's `doc`."""
    examples = [line for line in (doc or "").splitlines() if line.split()[2:3] == [name]]
    return actions.add_parser(
        name,
        help=summary,
        description=summary,
        epilog="\n".join(["examples:", *examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
