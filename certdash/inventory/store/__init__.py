"""Keeps each cluster's snapshot and findings in SQL, writing only what differs."""

from certdash.inventory.store.findings import sync_findings
from certdash.inventory.store.loading import load_snapshot
from certdash.inventory.store.recording import Recorder, record

__all__ = ["Recorder", "load_snapshot", "record", "sync_findings"]
