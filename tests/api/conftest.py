import pytest
from django.test import Client


@pytest.fixture
def api(make_token):
    """A client that sends a new token: api(Role.OPERATOR, namespaces=["shop"])."""

    def connect(*role, **limits):
        headers = {"Authorization": f"Bearer {make_token(*role, **limits)}"}
        return Client(headers=headers, enforce_csrf_checks=True)

    return connect
