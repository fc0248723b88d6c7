from django.dispatch import Signal

# Sent with `cluster` and `snapshot` once a snapshot is stored, whether or not it changed anything.
snapshot_recorded = Signal()
