"""Bring your own: a new set of certificates, before installing."""

import ssl

import pytest

from certdash.lab import manifests
from certdash.pki.uploads import read_pair


def shake_hands(folder, server, client, server_ca, client_ca, host):
    """Mutual TLS in memory, as strict as OpenSSL gets."""

    def context(protocol, pair, ca):
        made = ssl.SSLContext(protocol)
        (folder / "pair.pem").write_bytes(pair["tls.crt"] + pair["tls.key"])
        made.load_cert_chain(folder / "pair.pem")
        made.load_verify_locations(cadata=ca.decode())
        made.verify_mode, made.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_STRICT
        return made

    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [
        context(ssl.PROTOCOL_TLS_CLIENT, client, server_ca).wrap_bio(down, up, False, host),
        context(ssl.PROTOCOL_TLS_SERVER, server, client_ca).wrap_bio(up, down, True),
    ]
    while ends:
        end = ends.pop(0)
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            ends.append(end)


def contents(lab, namespace):
    return {
        each["metadata"]["name"]: (each["type"], sorted(each["data"]))
        for each in lab.items("Secret", namespace)
    }


def test_the_agones_set_works_for_mutual_tls_and_can_be_reissued(
    command, lab, new_namespace, tmp_path
):
    home, games = new_namespace(), new_namespace()
    obj = f"{games}/allocator-client.default"
    outcome = command("create", "agones", "-n", home, "--name", "10.9.8.7", "--client", obj, "-y")

    assert outcome.status == 0
    assert "agones.allocator.disableSecretCreation=true" in outcome.output
    pair = ("kubernetes.io/tls", ["tls.crt", "tls.key"])
    assert contents(lab, home) == {
        "allocator-tls": pair,
        "allocator-tls-ca": ("Opaque", ["tls-ca.crt"]),
        "allocator-client-ca": ("Opaque", ["client-ca.crt"]),
        "allocator-tls-signer": pair,
        "allocator-client-signer": pair,
    }
    server_ca = lab.secret_data(home, "allocator-tls-ca")["tls-ca.crt"]
    client_ca = lab.secret_data(home, "allocator-client-ca")["client-ca.crt"]
    client = lab.secret_data(games, "allocator-client.default")
    first = lab.secret_data(home, "allocator-tls")
    assert command("rotate", f"{home}/allocator-tls", "--reissue", "-y").status == 0
    second = lab.secret_data(home, "allocator-tls")
    assert first != second
    for server, host in ((first, "10.9.8.7"), (second, f"agones-allocator.{home}.svc")):
        shake_hands(tmp_path, server, client, server_ca, client_ca, host)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(tmp_path, first, client, server_ca, server_ca, "10.9.8.7")


def test_chosen_names_may_share_a_secret_and_the_set_can_be_undone(command, lab, namespace):
    objs = "--server db:cert,key --client-ca db:ca --client app --server-ca app --no-signers"
    words = ["create", "mtls", "-n", namespace, "--name", "db.test", "--days", 30, *objs.split()]

    assert command(*words, "--dry-run").status == 0
    assert contents(lab, namespace) == {}
    outcome = command(*words, "--yes")

    assert contents(lab, namespace) == {
        "db": ("Opaque", ["ca", "cert", "key"]),
        "app": ("kubernetes.io/tls", ["ca.crt", "tls.crt", "tls.key"]),
    }
    db = lab.secret_data(namespace, "db")
    leaf = read_pair(db["cert"], db["key"]).certificate
    assert (leaf.names, leaf.lifetime.days) == (("db.test",), 30)
    assert command("rollback", outcome.id).status in (0, 4)
    assert contents(lab, namespace) == {}


def test_nothing_is_created_if_one_part_cannot_be(command, lab, namespace):
    lab.create(manifests.secret(namespace, "client-ca", {"mine": "kept"}))
    words = ["create", "mtls", "-n", namespace, "--name", "db.test", "--yes"]
    assert command(*words).codes == {"exists"}
    homeless = command(*words, "--client-ca", "no-such-namespace/ca")
    assert homeless.status == 3
    assert "no-such-namespace" in homeless.output
    assert contents(lab, namespace) == {"client-ca": ("Opaque", ["mine"])}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("mtls --name a.test", "needs --namespace"),
        ("mtls -n shop", "from 1 to 100 host names"),
        ("agones --name not!a!host", "is not a host name"),
        ("agones --days 0", "from 1 to 3650 days"),
        ("agones -n Shop", "'Shop' is not a valid namespace"),
        ("agones --server a/b/c", "is not [NAMESPACE/]NAME"),
        ("agones --server a:../b", "is not a valid key"),
        ("agones --server a:same,same", "would go into same"),
        ("agones --server-ca allocator-tls:tls.crt", "would go into tls.crt"),
    ],
)
def test_a_mistake_is_named_before_any_cluster_is_asked(capsys, words, cause):
    from certdash.cli.main import main

    assert main(["create", *words.split()]) in (1, 2)
    assert cause in capsys.readouterr().err
