import json

import pytest


@pytest.fixture
def issuers_file(tmp_path, monkeypatch):
    """issuers_file(name={...settings}) writes the file, and returns its path."""

    def write(**issuers):
        path = tmp_path / "issuers.toml"
        lines = []
        for name, settings in issuers.items():
            lines += [f"[{name}]", *(f"{k} = {json.dumps(v)}" for k, v in settings.items())]
        path.write_text("\n".join(lines))
        monkeypatch.setenv("CERTDASH_ISSUERS_FILE", str(path))
        return path

    return write


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="credential"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write
