from django import forms

from certdash.retention.models import FEWEST_DAYS, MOST_DAYS


class RetentionForm(forms.Form):
    prune = forms.BooleanField(label="Delete old history", required=False)
    days = forms.IntegerField(
        label="Days to keep",
        min_value=FEWEST_DAYS,
        max_value=MOST_DAYS,
        help_text="What is older is deleted within minutes, and cannot be brought back.",
    )
