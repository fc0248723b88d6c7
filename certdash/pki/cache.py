"""A bounded cache whose keys and values are chosen by the caller, unlike `lru_cache`'s."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Keeps what was used lately, up to twice `capacity`. A race between threads only forgets."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._recent: dict[K, V] = {}
        self._older: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        value = self._recent.get(key)
        if value is None and (value := self._older.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: K, value: V) -> V:
        if len(self._recent) >= self._capacity:
            self._older, self._recent = self._recent, {}
        self._recent[key] = value
        return value
