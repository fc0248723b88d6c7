"""Which of many CAs with one name to try as a certificate's issuer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from certdash.pki.certificates import Certificate

FEW = 4  # so many CAs of one name are simply all tried

Namespaces = Callable[[Certificate], Sequence[str]]


class Namesakes:
    """The CAs of one subject, indexed by key identifier and by the namespaces that store them."""

    def __init__(self, members: Iterable[Certificate], namespaces_of: Namespaces) -> None:
        # Under a namespace or None for all, and a key identifier or None for any.
        self._lists: dict[tuple[str | None, bytes | None], list[Certificate]] = defaultdict(list)
        rank: dict[Certificate, int] = {}
        offered = set()  # to other namespaces' certificates that name a key identifier
        seen = set()  # a key is tried once, however many certificates it has
        for member in members:
            for namespace in namespaces_of(member):
                if (namespace, member.key_sha256, member.key_id) in seen:
                    continue
                seen.add((namespace, member.key_sha256, member.key_id))
                own = self._lists[namespace, None]
                rank[member] = min(rank.get(member, len(own)), len(own))
                own.append(member)
                alike = self._lists[namespace, member.key_id]
                alike.append(member)
                # More with one identifier are imitations, and would use up the others' tries.
                if len(alike) <= FEW:
                    offered.add(member)
        # Namespaces take turns, so that one with hundreds of CAs delays the others by one try.
        for member in sorted(rank, key=rank.__getitem__):
            self._lists[None, None].append(member)
            if member in offered:
                self._lists[None, member.key_id].append(member)
        self._signers: dict[str, dict[Certificate, None]] = defaultdict(dict)

    def likeliest(self, certificate: Certificate, namespace: str) -> Iterator[Certificate]:
        if key_id := certificate.issuer_key_id:
            yield from self._lists.get((namespace, key_id), ())[:FEW]
            yield from self._lists.get((None, key_id), ())[:FEW]
        yield from islice(reversed(self._signers[namespace]), FEW)
        yield from self._lists.get((namespace, None), ())[:FEW]

    def possible(self, certificate: Certificate, namespace: str) -> Iterator[Certificate]:
        """All that no key identifier rules out. Some come twice."""
        key_ids = (certificate.issuer_key_id, b"") if certificate.issuer_key_id else (None,)
        lists = [
            self._lists.get((where, key), ()) for key in key_ids for where in (namespace, None)
        ]
        return chain.from_iterable(lists)

    def note_signer(self, signer: Certificate, namespace: str) -> None:
        self._signers[namespace][signer] = None
