from certdash.rotation.models.freezes import Freeze
from certdash.rotation.models.rotations import Rotation, Step, Touched

__all__ = ["Freeze", "Rotation", "Step", "Touched"]
