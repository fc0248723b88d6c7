"""Sign-in settings, which certdash.settings imports."""

import datetime as dt

import environ

from certdash.environment import whole_number
from certdash.errors import CertdashError

_env = environ.Env()

ACCOUNTS_APPS = [
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "axes",
]
ACCOUNTS_MIDDLEWARE = [
    "allauth.account.middleware.AccountMiddleware",
    "certdash.accounts.middleware.SignInMiddleware",
    "axes.middleware.AxesMiddleware",
]

AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
_validators = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_validators}.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": f"{_validators}.UserAttributeSimilarityValidator"},
    {"NAME": f"{_validators}.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
# A provider's groups are read at sign-in, so this bounds how long a lost group keeps its rights.
SESSION_COOKIE_AGE = 12 * 3600

# certdash speaks plain HTTP, so an https address means at least one proxy.
_behind_proxy = _env.str("CERTDASH_URL", "").lower().startswith("https:")
CERTDASH_PROXY_COUNT = whole_number("CERTDASH_PROXY_COUNT", int(_behind_proxy), least=0)

AXES_HANDLER = "certdash.accounts.throttle.Throttle"
AXES_CLIENT_IP_CALLABLE = "certdash.accounts.proxy.client_address"
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = dt.timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_ENABLE_RETRY_AFTER_HEADER = True
AXES_LOCKOUT_TEMPLATE = "accounts/locked_out.html"
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = AXES_VERBOSE = False

CERTDASH_OIDC_ISSUER = _env.str("CERTDASH_OIDC_ISSUER", "").strip().rstrip("/")
CERTDASH_OIDC_NAME = _env.str("CERTDASH_OIDC_NAME", "") or "single sign-on"
CERTDASH_OIDC_GROUPS_CLAIM = _env.str("CERTDASH_OIDC_GROUPS_CLAIM", "") or "groups"
_scopes = _env.str("CERTDASH_OIDC_SCOPES", "") or "openid profile email"
_provider = {
    "provider_id": "oidc",
    "name": CERTDASH_OIDC_NAME,
    "client_id": _env.str("CERTDASH_OIDC_CLIENT_ID", "").strip(),
    "secret": _env.str("CERTDASH_OIDC_CLIENT_SECRET", "").strip(),
    "settings": {
        "server_url": CERTDASH_OIDC_ISSUER,
        "scope": list(dict.fromkeys(["openid", *_scopes.replace(",", " ").split()])),
        "oauth_pkce_enabled": True,
    },
}
if CERTDASH_OIDC_ISSUER and not _provider["client_id"]:
    raise CertdashError("CERTDASH_OIDC_ISSUER is set, so CERTDASH_OIDC_CLIENT_ID must be too.")

SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_provider] if CERTDASH_OIDC_ISSUER else []}}
SOCIALACCOUNT_ADAPTER = "certdash.accounts.oidc.ProviderAdapter"
SOCIALACCOUNT_REQUESTS_TIMEOUT = 10
ACCOUNT_ADAPTER = "certdash.accounts.oidc.LocalAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
