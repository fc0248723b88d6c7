from django.http import HttpRequest
from django.utils.http import url_has_allowed_host_and_scheme


def return_url(request: HttpRequest, default: str) -> str:
    """The page that an action was taken from, if it is one of ours."""
    named = (request.POST.get("next"), request.GET.get("next"), request.headers.get("Referer"))
    ours = (
        url for url in named if url and url_has_allowed_host_and_scheme(url, request.get_host())
    )
    return next(ours, default)
