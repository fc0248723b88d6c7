from collections.abc import Iterator

from django.http import HttpRequest, StreamingHttpResponse
from django.utils.cache import patch_vary_headers
from django.views.decorators.http import require_safe

from certdash.accounts.access import Access, Right, Role, access_of
from certdash.accounts.tokens import Purpose, token_required
from certdash.api.metrics import exposition, own, shards
from certdash.inventory.queries import scope


def deflated_pieces(access: Access) -> Iterator[bytes]:
    clusters = list(scope.clusters(access).defer("contacts"))
    for each in (*own.scans(clusters), *own.findings(scope.findings(access)), own.outbox(access)):
        yield exposition.deflated(each.header + each.text())
    yield from shards.deflated_families(access, clusters)


@token_required(Purpose.METRICS, Purpose.API)
@require_safe
def metrics(request: HttpRequest) -> StreamingHttpResponse:
    """`?cluster=` splits a large fleet over several scrapes."""
    wanted = Right(Role.VIEWER, tuple(request.GET.getlist("cluster")))
    # All is read before the first byte is sent, so that a failure is not taken for no series.
    pieces = list(deflated_pieces(access_of(request).within(wanted)))
    takes_gzip = "gzip" in request.headers.get("Accept-Encoding", "")
    body = exposition.as_gzip(pieces) if takes_gzip else map(exposition.inflated, pieces)
    response = StreamingHttpResponse(body, content_type=exposition.CONTENT_TYPE)
    if takes_gzip:
        response["Content-Encoding"] = "gzip"
    patch_vary_headers(response, ["Accept-Encoding"])
    return response
