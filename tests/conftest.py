"""Every module in tests/fixtures/ is a plugin, so its fixtures are available to all tests."""

import pkgutil
from pathlib import Path

pytest_plugins = [
    f"tests.fixtures.{module.name}"
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("fixtures"))])
]
