import datetime as dt

from django import forms
from django.utils import timezone

LONGEST_SNOOZE = dt.timedelta(days=366)


class SnoozeForm(forms.Form):
    reason = forms.CharField(
        max_length=300, help_text="Shown beside the finding and in the weekly digest."
    )
    until = forms.DateTimeField(
        widget=forms.DateTimeInput(format="%Y-%m-%dT%H:%M", attrs={"type": "datetime-local"}),
        input_formats=["%Y-%m-%d %H:%M"],  # and ISO 8601; nothing where day and month are ambiguous
        help_text="No alert is sent until then, even if the certificate expires. "
        "A reminder is sent when the snooze ends.",
        error_messages={"invalid": "Give a date and time, such as 2030-01-31 09:00."},
    )

    def clean_until(self) -> dt.datetime:
        until, now = self.cleaned_data["until"], timezone.now()
        if not now < until <= now + LONGEST_SNOOZE:
            raise forms.ValidationError("Choose a time in the future, and at most a year away.")
        return until
