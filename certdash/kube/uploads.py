"""Credentials that come through the browser: nothing in them may run a program or name a file."""

import base64

import yaml

from certdash.kube.credentials import open_session
from certdash.kube.errors import KubeconfigError
from certdash.kube.kubeconfig import (
    PATH_FIELDS,
    Context,
    Json,
    is_server_address,
    parse_kubeconfig,
    resolve,
)
from certdash.kube.targets import Target
from certdash.pki.reading import read_value

SOURCE = "The kubeconfig"
PROGRAM_FIELDS = ("exec", "auth-provider")
CLUSTER_FIELDS = (
    "server",
    "certificate-authority-data",
    "insecure-skip-tls-verify",
    "tls-server-name",
    "proxy-url",
)
LOGIN_FIELDS = ("token", "client-key-data", "password")
IMPERSONATION_FIELDS = ("as", "as-uid", "as-groups", "as-user-extra")
USER_FIELDS = (*LOGIN_FIELDS, "client-certificate-data", "username", *IMPERSONATION_FIELDS)


def from_token(server: str, authority: str, token: str) -> Context:
    """`authority` is PEM, or the base64 that a kubeconfig holds; empty trusts the system's CAs."""
    cluster = {"server": server.strip()}
    if authority.strip():
        certificates = read_value(authority.encode()).certificates
        if not certificates:
            raise KubeconfigError("The certificate authority holds no certificate; paste its PEM.")
        pem = b"".join(certificate.pem for certificate in certificates)
        cluster["certificate-authority-data"] = base64.b64encode(pem).decode()
    # A token never holds white space, but one copied from a terminal often does.
    return checked(Context("this", cluster, {"token": "".join(token.split())}))


def from_kubeconfig(content: bytes, context_name: str = "") -> Context:
    document = parse_kubeconfig(content, "The upload")
    # Aliases let a small file expand without bound.
    if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(content)):
        raise KubeconfigError(f"{SOURCE} uses YAML aliases; flatten it with kubectl config view.")
    context = resolve(Target(context=context_name or None, document=document))
    for name in context.cluster | context.user:
        if name in PROGRAM_FIELDS and (context.user | context.cluster)[name]:
            raise KubeconfigError(
                f"{SOURCE} runs a credential plugin ({name}), which is not allowed in an upload. "
                "Give a ServiceAccount's token, or start the certdash server with this kubeconfig."
            )
        if name in PATH_FIELDS:
            raise KubeconfigError(
                f"{SOURCE} names a file ({name}), which is not allowed in an upload. "
                "Inline it with kubectl config view --minify --flatten."
            )
    cluster = {name: context.cluster[name] for name in CLUSTER_FIELDS if name in context.cluster}
    user = {name: context.user[name] for name in USER_FIELDS if name in context.user}
    return checked(Context(context.name, cluster, user, context.namespace))


def checked(context: Context) -> Context:
    if not is_server_address(context.server) or not context.server.startswith("https://"):
        raise KubeconfigError(
            "The server must be an https address, such as https://api.example:6443."
        )
    login = [context.user.get(name) for name in LOGIN_FIELDS]
    if not any(login) or {"REDACTED", "DATA+OMITTED"} & set(map(str, login)):
        raise KubeconfigError(
            "There is no token or client key; kubectl config view needs --flatten to show them."
        )
    open_session(context)
    return context


def as_document(context: Context, name: str) -> Json:
    """A kubeconfig of this one context, under the cluster's name."""
    binding = {"cluster": name, "user": name, "namespace": context.namespace}
    return {
        "current-context": name,
        "clusters": [{"name": name, "cluster": context.cluster}],
        "users": [{"name": name, "user": context.user}],
        "contexts": [{"name": name, "context": binding}],
    }
