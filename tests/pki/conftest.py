import subprocess
from types import SimpleNamespace

import pytest

from certdash.runtime.processes.programs import find_program
from tests.certs import authority, issue


@pytest.fixture(scope="session")
def family():
    root = authority("Root CA")
    middle = authority("Middle CA", 1800, root)
    return SimpleNamespace(root=root, middle=middle, leaf=issue("shop.test", 90, middle))


@pytest.fixture
def tool(tmp_path):
    """Runs openssl or keytool in a scratch folder that holds the given files."""

    def run(command, **files):
        program, *rest = command.split()
        arguments = [find_program(program), *rest]
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, input=b"", check=False)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    return run
