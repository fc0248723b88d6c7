"""Pods are stale between a rotation's write and its restart, and that is no cause for alarm."""

import datetime as dt

from msgspec.structs import replace

from certdash.inventory import models
from certdash.inventory.signals import rotations_asked
from certdash.rules.types import Assessment, Finding

CODE = "stale-pods"


def in_rotation(cluster: models.Cluster, read_at: dt.datetime) -> set[str]:
    answers = rotations_asked.send(models.Cluster, cluster=cluster, read_at=read_at)
    return {str(ref) for _, refs in answers for ref in refs or ()}


def excuse_stale_pods(
    cluster: models.Cluster, assessment: Assessment, read_at: dt.datetime
) -> Assessment:
    """Makes them notes until a read from after the rotation. One that warned before it stays."""
    if not any(each.code == CODE and each.severity != "info" for each in assessment.findings):
        return assessment
    if not (rotating := in_rotation(cluster, read_at)):
        return assessment
    warnings = cluster.findings.open().filter(code=CODE, severity__gt=models.Severity.INFO)
    warned = {(row.ref, row.key, row.about) for row in warnings}

    def excused(finding: Finding) -> Finding:
        is_new = finding.code == CODE and (finding.ref, finding.key, finding.about) not in warned
        if not (is_new and {str(finding.ref), finding.about} & rotating):
            return finding
        message = f"A rotation is under way, and has yet to restart {finding.about}."
        return replace(finding, severity="info", message=message, deadline=None)

    return replace(assessment, findings=tuple(map(excused, assessment.findings)))
