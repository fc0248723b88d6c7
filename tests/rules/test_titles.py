import re
from pathlib import Path

from certdash.rules.titles import TITLES, title_of

MANUAL = Path(__file__).parents[2] / "docs/findings.md"


def test_every_documented_code_has_a_title():
    assert set(re.findall(r"(?m)^### ([a-z-]+)$", MANUAL.read_text())) == set(TITLES)
    assert title_of("chain-expires-first") == "Issuer expires first"


def test_an_unknown_code_is_its_own_title():
    assert title_of("from-a-newer-release") == "from-a-newer-release"
