import re

from django import forms

from certdash.accounts import tokens
from certdash.accounts.roles import Right, Role, parse_right


class RightForm(forms.Form):
    role = forms.TypedChoiceField(choices=Role.choices, coerce=int)
    clusters = forms.CharField(
        required=False, help_text="Names with commas between them. Leave empty for every cluster."
    )
    namespaces = forms.CharField(
        required=False,
        help_text="Names, or prefixes such as team-*. Leave empty for the whole cluster.",
    )

    def right(self) -> Right:
        typed = self.cleaned_data
        return parse_right(
            Role(typed["role"]),
            split(typed["clusters"], r"[^,\s](?:[^,]*[^,\s])?"),  # a context may hold a space
            split(typed["namespaces"], r"[^,\s]+"),
        )


def split(text: str, name: str) -> list[str]:
    # Text with no name in it is kept, to be refused rather than taken for "everywhere".
    return re.findall(name, text) or ([""] if text else [])


class InviteForm(RightForm):
    username = forms.CharField(label="Username", help_text="The name that they will sign in with.")
    field_order = ["username"]


class GroupForm(RightForm):
    group = forms.CharField(
        max_length=500,
        help_text="The group's name or id, exactly as the identity provider sends it.",
    )
    field_order = ["group"]


class TokenForm(RightForm):
    name = forms.CharField(
        max_length=100, help_text="Say what will use the token, such as prometheus."
    )
    purpose = forms.ChoiceField(choices=tokens.Purpose.choices)
    role = forms.TypedChoiceField(
        choices=Role.choices,
        coerce=int,
        help_text="Only an API token can be an operator or an admin.",
    )
    days = forms.IntegerField(
        label="Days until it expires",
        min_value=1,
        max_value=tokens.MOST_DAYS,
        initial=tokens.DEFAULT_DAYS,
    )
    field_order = ["name", "purpose"]


class AuditFilterForm(forms.Form):
    q = forms.CharField(
        label="Search",
        required=False,
        max_length=200,
        widget=forms.SearchInput({"placeholder": "Person, action, object or detail"}),
    )
    since = forms.DateField(label="From", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To", required=False, widget=forms.DateInput({"type": "date"}))
