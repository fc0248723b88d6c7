from collections.abc import Iterator
from itertools import chain, islice

from django.http import HttpRequest, StreamingHttpResponse
from django.views.decorators.gzip import gzip_page
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, Right, Role, access_of
from certdash.accounts.tokens import Purpose, token_required
from certdash.api.metrics import exporter, exposition, own
from certdash.inventory import scope

LINES_PER_WRITE = 2000


def lines(access: Access) -> Iterator[str]:
    locations = scope.locations(access).filter(public_roots=False)
    return chain(
        own.scans(scope.clusters(access)),
        own.findings(scope.findings(access)),
        own.outbox(access),
        own.expiry(locations),
        exporter.families(locations),
    )


@token_required(Purpose.METRICS, Purpose.API)
@require_safe
@gzip_page
def metrics(request: HttpRequest) -> StreamingHttpResponse:
    """`?cluster=` splits a large fleet over several scrapes."""
    wanted = Right(Role.VIEWER, tuple(request.GET.getlist("cluster")))
    text = lines(access_of(request).within(wanted))
    chunks = iter(lambda: "".join(islice(text, LINES_PER_WRITE)), "")
    return StreamingHttpResponse(chunks, content_type=exposition.CONTENT_TYPE)
