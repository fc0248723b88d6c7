import datetime as dt

import pytest

from certdash.discovery.snapshot import Ref
from certdash.pki.uploads import read_pair
from certdash.rotation import goals
from certdash.rotation.models.rotations import decrypt_goal, encrypt_goal
from tests import certs

REF, CA = Ref("Secret", "shop", "tls"), certs.authority("CA")
LEAF = certs.issue("shop.test", 9, CA)
SOURCES = [
    goals.Reissue(Ref("Secret", "pki", "ca"), dt.timedelta(days=3), 4096),
    goals.NewCa("next"),
    goals.Upload.of(read_pair(LEAF.key_pem, LEAF.pem), ("note",), "a file", [CA.parsed]),
    goals.FromIssuer("azure", "web"),
    goals.Signed(LEAF.pem + LEAF.key_pem),
    goals.Renewal(),
]
GOALS = [
    *(goals.Replace(REF, source, "tls.crt", True, True) for source in SOURCES),
    goals.EditTrust(REF, "ca.crt", (CA.der,), ("ab" * 32,)),
    goals.RestartStale(REF, "tls.crt"),
    goals.CreateSecrets((goals.NewSecret(REF, {"a": LEAF.key_pem}),), "Create", ("note",)),
]


@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: goal.method)
def test_a_goal_comes_back_as_it_was_stored_and_never_shows_a_key(goal):
    assert decrypt_goal(encrypt_goal(goal)) == goal
    assert "PRIVATE KEY" not in repr(goal)
