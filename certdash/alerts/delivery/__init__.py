"""Packs stored alerts into messages (outbox.py), and sends each at least once (sending.py)."""
