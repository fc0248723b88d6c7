"""schemathesis, seeded and brief. CERTDASH_TEST_EXAMPLES=200 makes it thorough."""

import os
import subprocess
import sys

from certdash.accounts.access import Role

# A filter's text can fit its schema and still mean nothing, which is answered with 422.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "403", "404", "409", "422", "502"]
"""


def test_the_api_keeps_to_its_openapi_document(live_server, estate, make_token, valkey, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    examples = os.environ.get("CERTDASH_TEST_EXAMPLES")
    phases = "coverage,fuzzing,stateful" if examples else "fuzzing"
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run"),
        f"{live_server.url}/api/v1/openapi.json",
        f"--header=Authorization: Bearer {make_token(Role.OPERATOR)}",
        f"--max-examples={examples or 8}",
        f"--phases={phases}",
        "--checks=all",
        "--seed=1",
        "--no-color",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert " passed" in run.stdout
