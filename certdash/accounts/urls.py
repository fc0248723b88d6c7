from django.urls import path, re_path

from certdash.accounts.views import signin

# Of allauth's routes only these two exist: there is no sign-up, and no reset by mail.
OIDC = r"^accounts/(?P<provider_id>oidc)"

urlpatterns = [
    path("accounts/login/", signin.SignIn.as_view(), name="account_login"),
    path("accounts/logout/", signin.sign_out, name="account_logout"),
    re_path(rf"{OIDC}/login/$", signin.oidc_start, name="openid_connect_login"),
    re_path(rf"{OIDC}/callback/$", signin.oidc_callback, name="openid_connect_callback"),
    path("accounts/first-admin/<slug:secret>/", signin.first_admin, name="first_admin"),
    path("accounts/link/<slug:secret>/", signin.sign_in_link, name="sign_in_link"),
    path("accounts/password/<slug:secret>/", signin.choose_password, name="choose_password"),
    path("accounts/me/", signin.account, name="account"),
]
