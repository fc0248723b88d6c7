"""What one object and one namespace may cost. Work is counted, not timed, so that the same
content always gets the same verdict."""

# A unit of work is one round of key derivation. A million take about half a second.
# Tools ask for 2,048 to 600,000 rounds for each of a keystore's three parts.
OBJECT_WORK = 4_000_000
NAMESPACE_WORK = 20_000_000
SIGNATURE_WORK = 200  # one check with a common key
# Checks beyond the likeliest few, where many CAs have the name of a certificate's issuer.
CERTIFICATE_TRIES, NAMESPACE_TRIES = 100, 5_000


class OverBudget(Exception):
    pass


class Budget:
    def __init__(self, work: int | None = None) -> None:
        self.left = OBJECT_WORK if work is None else work

    def spend(self, work: int) -> None:
        """Called before the work is done. What it refuses costs nothing."""
        if not self.affords(work):
            raise OverBudget

    def affords(self, work: int) -> bool:
        """Spends it if so."""
        if work > self.left:
            return False
        self.left -= max(work, 0)
        return True
