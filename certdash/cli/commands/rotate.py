"""Replace a certificate and restart what uses it, rolling back if that fails.

examples:
  certdash rotate shop/web-tls --reissue --dry-run
  certdash rotate shop/web-tls --cert fullchain.pem --key privkey.pem --verify shop.example.com
  certdash rotate shop/web-tls --reissue --yes --at 2030-01-31T02:00Z
  certdash rotate shop/web-tls --cert renewed-intermediate.pem
  certdash rotate agones-system/allocator-tls --new-ca
  certdash rotate argocd/argocd-tls-certs-cm --data-key git.example.com --add-ca ca.pem
  certdash rotate shop/web-tls --cert fullchain.pem --key privkey.pem --git
  certdash rotate shop/web-tls --reissue --output ~/src/fleet
  certdash rotate shop/web-tls --restart
  certdash rotate shop/web-tls --renew
  certdash rotate shop/web-tls --issuer corp-vault
  certdash rotate shop/web-tls --issuer ClusterIssuer/letsencrypt --hand-over

exit status: 0 done; 1 error; 2 usage; 3 refused, nothing written; 4 failed and rolled back;
5 waiting for confirmation or for a merge
"""

import argparse
import datetime as dt
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from certdash.cli import options, rotating
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError, UsageError
from certdash.pki import uploads
from certdash.pki.certificates import Certificate
from certdash.pki.keys import PasswordNeeded
from certdash.pki.reading import read_value
from certdash.probes.addresses import parse_address
from certdash.rotation import goals
from certdash.rotation.plan import ACCEPTABLE, DEFAULT_TIMEOUT
from certdash.rotation.planner.context import RolloutOptions

PASSWORD_VARIABLE = "CERTDASH_KEY_PASSWORD"
KINDS = {"secret": "Secret", "configmap": "ConfigMap", "cm": "ConfigMap"}
DAY = 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="NAMESPACE/SECRET",
        help="the Secret to rotate; with --add-ca or --remove-ca it names a ConfigMap, "
        "unless you write NAMESPACE/secret/NAME",
    )
    add_sources(parser)
    plan = parser.add_argument_group("the plan")
    plan.add_argument(
        "--data-key", metavar="K", default="", help="the data key, if several hold certificates"
    )
    plan.add_argument(
        "--copies", action="store_true", help="also replace the copies, in each --context"
    )
    plan.add_argument(
        "--this-secret-only",
        action="store_true",
        help="with a certificate from another CA, leave the CA bundles in other objects alone",
    )
    plan.add_argument("--keep-old-ca", action="store_true", help="leave the old CA trusted")
    meaning = "restart only the workloads that do not reload the certificate by themselves"
    plan.add_argument("--only-stale", action="store_true", help=meaning)
    meaning = "do not restart this workload; NAMESPACE/KIND/NAME limits it to one namespace"
    rotating.add_repeated(plan, "--skip", "KIND/NAME", meaning)
    plan.add_argument(
        "--dry-run", action="store_true", help="show and check the plan; write nothing"
    )
    plan.add_argument("--verbose", action="store_true", help="list every step, without folding")
    plan.add_argument("--yes", "-y", action="store_true", help="do not ask before starting")
    codes = ", ".join(sorted(ACCEPTABLE))
    rotating.add_repeated(plan, "--accept", "CODE", f"confirm a problem with this code: {codes}")
    add_git_options(parser.add_argument_group("for an object that is deployed from Git"))
    add_rollout_options(parser.add_argument_group("the rollout"))
    options.add_cluster_options(parser)


def add_sources(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to do (one of these)")
    one = group.add_mutually_exclusive_group()
    one.add_argument(
        "--cert", metavar="F", help="use this certificate and chain: PEM, DER or PKCS#12"
    )
    one.add_argument(
        "--reissue", action="store_true", help="reissue from a CA whose key is in the cluster"
    )
    one.add_argument("--new-ca", action="store_true", help="change to a new private CA")
    one.add_argument("--add-ca", metavar="F", help="add these CAs to a bundle")
    one.add_argument("--restart", action="store_true", help="only restart pods with old content")
    one.add_argument("--signed", metavar="F", help="use the certificate signed for `certdash csr`")
    one.add_argument(
        "--issuer",
        metavar="NAME",
        help="get it from this Vault, Key Vault, Issuer/NAME or ClusterIssuer/NAME",
    )
    one.add_argument(
        "--renew", action="store_true", help="renew with cert-manager or External Secrets"
    )
    more = parser.add_argument_group("details of the source")
    more.add_argument(
        "--issuer-certificate",
        metavar="NAME[/VERSION]",
        default="",
        help="the certificate to fetch from Azure Key Vault",
    )
    meaning = "with --issuer: create a Certificate, so that cert-manager renews it from now on"
    more.add_argument("--hand-over", action="store_true", help=meaning)
    more.add_argument(
        "--key", metavar="F", help=f"the private key; a password goes in ${PASSWORD_VARIABLE}"
    )
    more.add_argument(
        "--ca",
        metavar="F",
        help="the root CA of --cert, --signed or --issuer, to add to bundles that lack it",
    )
    more.add_argument(
        "--ca-secret",
        metavar="[NAMESPACE/]NAME",
        help="the Secret of the CA to reissue from, or the Secret to create for --new-ca",
    )
    meaning = "remove this CA from a bundle; with --add-ca, replace it"
    rotating.add_repeated(more, "--remove-ca", "SHA256", meaning)


def add_git_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--git", action="store_true", help="open a pull request, and restart after its merge"
    )
    group.add_argument(
        "--output", metavar="FOLDER", help="edit this checkout, and leave the cluster alone"
    )
    group.add_argument(
        "--sealing-cert", metavar="F", help="with --output: from kubeseal --fetch-cert"
    )


def add_rollout_options(group: argparse._ArgumentGroup) -> None:
    usual = RolloutOptions()
    for flag, name, least, default, meaning in (
        (
            "--timeout",
            "SECONDS",
            1,
            DEFAULT_TIMEOUT,
            "time limit for each rollout, and for cert-manager",
        ),
        ("--wave-size", "N", 1, usual.wave_size, "workloads restarted together after the canary"),
        (
            "--reloader-wait",
            "SECONDS",
            1,
            usual.reloader_seconds,
            "time for Reloader to restart a workload",
        ),
        (
            "--settle",
            "SECONDS",
            0,
            usual.settle_seconds,
            "time for controllers to reload a CA bundle",
        ),
    ):
        explained = f"{meaning} (default: {default})"
        group.add_argument(
            flag, metavar=name, type=at_least(least), default=default, help=explained
        )
    group.add_argument(
        "--at", metavar="TIME", type=moment, help="start at this time, such as 2030-01-31T02:00Z"
    )
    group.add_argument(
        "--verify",
        metavar="HOST[:PORT]",
        default="",
        help="roll back unless this address serves the new certificate",
    )


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) <= DAY:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {DAY}")
        return int(text)

    whole_number.__name__ = "whole number"
    return whole_number


def moment(text: str) -> dt.datetime:
    try:
        # Without a zone it is local time.
        when = dt.datetime.fromisoformat(text).astimezone(dt.UTC)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time like 2030-01-31T02:00Z") from None
    if when < dt.datetime.now(dt.UTC) - dt.timedelta(minutes=1):
        raise argparse.ArgumentTypeError(f"{text} is in the past")
    return when


def target_of(text: str, usual_kind: str) -> Ref:
    match text.split("/"):
        case [namespace, name] if namespace and name:
            return Ref(usual_kind, namespace, name)
        case [namespace, kind, name] if kind.lower() in KINDS:
            return Ref(KINDS[kind.lower()], namespace, name)
    raise UsageError(f"Name the {usual_kind} as NAMESPACE/NAME, not {text!r}.")


def goal_of(args: argparse.Namespace) -> goals.Goal:
    if not args.cert and (args.key or (args.ca and not (args.signed or args.issuer))):
        raise UsageError("--key and --ca go with --cert.")
    if args.this_secret_only and not (args.cert or args.signed or args.issuer):
        raise UsageError("--this-secret-only goes with --cert, --signed or --issuer.")
    if args.issuer_certificate and not args.issuer:
        raise UsageError("--issuer-certificate goes with --issuer.")
    if args.hand_over and not args.issuer:
        raise UsageError("--hand-over goes with --issuer Issuer/NAME or ClusterIssuer/NAME.")
    if args.ca_secret and not (args.reissue or args.new_ca):
        raise UsageError("--ca-secret goes with --reissue or --new-ca.")
    edits_trust = args.add_ca or args.remove_ca
    ref = target_of(args.target, "ConfigMap" if edits_trust else "Secret")
    source = source_of(args, ref)
    if args.remove_ca and (source or args.restart):
        raise UsageError("--remove-ca goes alone, or with --add-ca.")
    if edits_trust:
        added = uploads.read_certificates(read_file(args.add_ca)) if args.add_ca else ()
        return goals.EditTrust(ref, args.data_key, goals.as_der(added), tuple(args.remove_ca))
    if args.restart:
        return goals.RestartStale(ref, args.data_key)
    if source is None:
        raise UsageError("Say what to do: --cert F --key F, --reissue or --new-ca; see --help.")
    goal = goals.Replace(ref, source, args.data_key, args.copies, args.keep_old_ca)
    return replace(goal, this_secret_only=args.this_secret_only, hand_over=args.hand_over)


def source_of(args: argparse.Namespace, ref: Ref) -> goals.Source | None:
    namespace, _, name = (args.ca_secret or "").rpartition("/")
    if args.reissue:
        return goals.Reissue(Ref("Secret", namespace or ref.namespace, name) if name else None)
    if args.new_ca:
        if namespace not in ("", ref.namespace):
            raise UsageError("A new CA is kept in the namespace of the Secret; give only a name.")
        return goals.NewCa(name)
    if args.issuer:
        cas = goals.as_der(given_cas(args))
        source = goals.FromIssuer(args.issuer, args.issuer_certificate, cas, timeout=args.timeout)
        return replace(source, accepted=tuple(args.accept))
    if args.signed:
        return goals.Signed(read_file(args.signed), goals.as_der(given_cas(args)))
    if args.renew:
        return goals.Renewal()
    return upload_of(args) if args.cert else None


def upload_of(args: argparse.Namespace) -> goals.Source:
    files = [read_file(path) for path in dict.fromkeys([args.cert, args.key]) if path]
    alone = read_value(files[0])
    lacks_key = not args.key and alone.format in ("pem", "der") and not alone.has_key
    if lacks_key and not uploads.read_intermediates(*files):
        raise UsageError(f"{args.cert} holds no private key, so give --key as well.")
    password = os.environ.get(PASSWORD_VARIABLE, "")
    try:
        return goals.uploaded(*files, password=password, cas=given_cas(args))
    except PasswordNeeded as error:
        raise CertdashError(f"{error} It is read from ${PASSWORD_VARIABLE}.") from None


def given_cas(args: argparse.Namespace) -> tuple[Certificate, ...]:
    return uploads.read_certificates(read_file(args.ca)) if args.ca else ()


def with_git(goal: goals.Goal, args: argparse.Namespace) -> goals.Goal:
    if args.sealing_cert and args.output is None:
        raise UsageError("--sealing-cert goes with --output.")
    if not args.git and args.output is None:
        return goal
    if not isinstance(goal, goals.Editing):
        raise UsageError("--restart changes no file, so it takes neither --git nor --output.")
    if args.output is None:
        return replace(goal, git=True)
    if args.git or args.at or args.verify:
        raise UsageError("--output only edits files, so it takes no --git, --at or --verify.")
    if not (args.output and Path(args.output).is_dir()):
        raise UsageError(f"{args.output!r} is not a folder; give --output a checkout.")
    given = uploads.read_certificates(read_file(args.sealing_cert)) if args.sealing_cert else ()
    return replace(goal, output=goals.Output(args.output, given[0].pem if given else b""))


def read_file(path: str) -> bytes:
    try:
        with Path("/dev/stdin" if path == "-" else path).open("rb") as file:
            return file.read(uploads.MAX_UPLOAD_BYTES + 1)
    except OSError as error:
        raise CertdashError(f"{path} cannot be read: {error.strerror}.") from None


def run(args: argparse.Namespace) -> int:
    args.accept = [code.strip() for each in args.accept for code in each.split(",")]
    goal = goals.with_options(goal_of(args), args.skip, args.only_stale)
    targets = options.targets(args)
    goal = with_git(goal, args)
    if targets[1:] and not args.copies:
        raise UsageError("A further --context is for the copies there, so it needs --copies.")
    if args.verify:
        parse_address(args.verify)
    rotating.open_rotations()
    from certdash.cli.rotating import running

    return running.plan_and_run(goal, targets, args)
