from django.dispatch import Signal

# Sent with `cluster`, `snapshot` and `namespaces` once a snapshot is stored, whether or not it
# changed anything. It has the locations of only those namespaces, or with None of all.
snapshot_recorded = Signal()

# Sent with `cluster` and `read_at`. Each receiver returns the objects that a rotation was writing
# or restarting when that read began.
rotations_asked = Signal()

# Sent with `cluster` and its `former` name, in the transaction that renames it.
cluster_renamed = Signal()
