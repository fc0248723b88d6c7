from certdash.inventory.models.certificates import Bundle, BundleEntry, Certificate, Issuance
from certdash.inventory.models.clusters import Cluster, Revision, SnapshotMetadata
from certdash.inventory.models.expiries import FurtherExpiry, Need, ServedHost
from certdash.inventory.models.findings import Finding, Severity
from certdash.inventory.models.keys import CompromisedKey
from certdash.inventory.models.listings import FacetCount, SavedView, SearchText
from certdash.inventory.models.locations import (
    Change,
    Consumer,
    EarlierBundle,
    Event,
    Location,
    Renewal,
)
from certdash.inventory.models.policies import Policy
from certdash.inventory.models.probes import ListedEndpoint, ProbeResult, ProbeSchedule

__all__ = [
    "Bundle",
    "BundleEntry",
    "Certificate",
    "Change",
    "Cluster",
    "CompromisedKey",
    "Consumer",
    "EarlierBundle",
    "Event",
    "FacetCount",
    "Finding",
    "FurtherExpiry",
    "Issuance",
    "ListedEndpoint",
    "Location",
    "Need",
    "Policy",
    "ProbeResult",
    "ProbeSchedule",
    "Renewal",
    "Revision",
    "SavedView",
    "SearchText",
    "ServedHost",
    "Severity",
    "SnapshotMetadata",
]
