"""schemathesis, seeded and brief. CERTDASH_TEST_EXAMPLES=50 makes it thorough.

No cluster has credentials, so nothing that it sends leads to a connection.
"""

import os
import subprocess
import sys

from certdash.accounts.access import Role
from certdash.discovery.snapshot import Ref
from tests.fixtures.estate import add_rotation

# A filter's text can fit its schema and still mean nothing, which is answered with 422.
# A plan meets a cluster that cannot be reached, which is answered with 502.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "403", "404", "409", "422", "502"]

[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "502"]

[parameters]
"path.sha256" = "{sha256}"
"""


def test_the_api_keeps_to_its_openapi_document(live_server, worker, estate, make_token, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(sha256=estate.web.sha256))
    for state in ("draft", "waiting", "running"):
        add_rotation(estate, Ref("Secret", "shop", "web-tls"), Ref("Job", "shop", "web"), state)
    examples = os.environ.get("CERTDASH_TEST_EXAMPLES")
    phases = "coverage,fuzzing,stateful" if examples else "fuzzing"
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run"),
        f"{live_server.url}/api/v1/openapi.json",
        f"--header=Authorization: Bearer {make_token(Role.OPERATOR)}",
        f"--max-examples={examples or 5}",
        f"--phases={phases}",
        "--checks=all",
        "--seed=1",
        "--no-color",
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert " passed" in run.stdout
