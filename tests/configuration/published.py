"""The copies of the JSON Schema. `python -m tests.configuration.published` rewrites them."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "docs/configuration.schema.json"
CHART_SCHEMA = ROOT / "deploy/helm/values.schema.json"

if __name__ == "__main__":
    text = subprocess.check_output([sys.executable, "-m", "certdash", "export", "--schema"])
    SCHEMA.write_bytes(text)
    inner = {key: value for key, value in json.loads(text).items() if key != "$schema"}
    line = f'  "configuration": {json.dumps(inner)},'
    chart = re.sub(r'(?m)^  "configuration": .*', lambda _: line, CHART_SCHEMA.read_text())
    CHART_SCHEMA.write_text(chart)
