"""The releases that certdash can be upgraded from. Their code comes out of Git's history."""

import subprocess

import pytest

from tests.fixtures.commands import ROOT

RELEASES = [
    "11ee5d7",
]


def extract(commit, folder):
    """Puts the code of that commit into `folder`, and returns the folder."""
    try:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        pytest.fail("The upgrade test needs git; install it.", pytrace=False)
    if archive.returncode:
        pytest.fail(
            f"The upgrade test needs the commit {commit}; fetch it with `git fetch --unshallow`. "
            f"git said: {archive.stderr.decode().strip()}",
            pytrace=False,
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
