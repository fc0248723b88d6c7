from certdash.rotation.models.drafts import Remediation, SigningRequest
from certdash.rotation.models.freezes import Freeze
from certdash.rotation.models.plan_requests import Errand
from certdash.rotation.models.rotations import Rotation, Step, Touched

__all__ = ["Errand", "Freeze", "Remediation", "Rotation", "SigningRequest", "Step", "Touched"]
