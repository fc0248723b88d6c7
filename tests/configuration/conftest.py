import pytest
from django.apps import apps

from certdash.accounts.access import Access
from certdash.configuration import applying
from certdash.configuration.credentials import Credentials
from certdash.configuration.faults import Refusal
from certdash.configuration.reading import Source, read
from tests.configuration.samples import VARIABLES


@pytest.fixture
def apply(db):
    """Gives each change as "create route shop"."""

    def run(*texts, variables=VARIABLES, files=None, **options):
        credentials = Credentials.sent(variables, files or {})
        contents = (text.encode() if isinstance(text, str) else text for text in texts)
        declared = read(Source("a.yaml", content, credentials) for content in contents)
        run.changes = applying.apply(Access.unrestricted("tests"), declared, **options)
        return [f"{each.action} {each.kind} {each.name}" for each in run.changes]

    return run


@pytest.fixture
def stored(db):
    """Every row that an apply may write."""
    names = ("Cluster", "Channel", "Route", "Route_channels", "Policy", "ListedEndpoint")
    names += ("Repository", "Grant", "Declaration", "AuditEntry", "ProbeSchedule")
    models = [m for m in apps.get_models(include_auto_created=True) if m.__name__ in names]
    return lambda: {model.__name__: list(model.objects.order_by("pk").values()) for model in models}


@pytest.fixture
def refused(apply, stored):
    """Gives the message, once it has seen that nothing was stored and no credential shown."""

    def run(*texts, **options):
        before = stored()
        with pytest.raises(Refusal) as refusal:
            apply(*texts, **options)
        assert stored() == before
        assert "canary" not in str(refusal.value).lower()
        return str(refusal.value)

    return run
