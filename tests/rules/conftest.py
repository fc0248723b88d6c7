import pytest

from tests.snapshots import NOW


@pytest.fixture(autouse=True)
def stopped_clock(time_machine):
    """Certificates are issued at the moment that they are evaluated, however late a test's turn."""
    time_machine.move_to(NOW, tick=False)
