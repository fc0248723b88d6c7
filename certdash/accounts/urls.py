from django.urls import path, re_path

from certdash.accounts.people import disable, enable, revoke_superuser
from certdash.accounts.views import audit, people, signin, tokens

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
    path("people/", people.index, name="people"),
    path("people/groups/", people.groups, name="groups"),
    path("people/grants/<int:pk>/revoke/", people.revoke, name="revoke_grant"),
    path("people/<int:pk>/", people.person, name="person"),
    path("people/<int:pk>/password-link/", people.password_link, name="password_link"),
    path("people/<int:pk>/disable/", people.change(disable), name="disable_person"),
    path("people/<int:pk>/enable/", people.change(enable), name="enable_person"),
    path("people/<int:pk>/demote/", people.change(revoke_superuser), name="revoke_superuser"),
    path("tokens/", tokens.index, name="tokens"),
    path("tokens/<int:pk>/revoke/", tokens.revoke, name="revoke_token"),
    path("audit/", audit.index, name="audit"),
    path("audit/export.csv", audit.export, {"extension": "csv"}, name="audit_csv"),
    path("audit/export.jsonl", audit.export, {"extension": "jsonl"}, name="audit_jsonl"),
]
