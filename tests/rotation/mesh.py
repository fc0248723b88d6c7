"""Simulated pods that hold what they mounted, and shake hands over real TLS."""

import random
import ssl
import threading
import time
from tempfile import NamedTemporaryFile


def tls_context(side, pair, trusted=b""):
    context = ssl.SSLContext(side)
    with NamedTemporaryFile() as file:
        file.write(pair)
        file.flush()
        context.load_cert_chain(file.name)
    if trusted:
        context.load_verify_locations(cadata=trusted.decode())
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def shake_hands(client, server, host):
    """A whole OpenSSL handshake, in which each side verifies the other. Raises if one fails."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    waiting = [client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)]
    for _ in range(10):
        for end in list(waiting):
            try:
                end.do_handshake()
                waiting.remove(end)
            except ssl.SSLWantReadError:
                pass
    assert not waiting


class Pods:
    """The live pods, each with the files of its Secret volumes as it last read them."""

    def __init__(self, lab, monkeypatch, *namespaces, reload_within=None):
        self.lab, self.namespaces, self.reload_within = lab, namespaces, reload_within
        self.live, self.lock, self.random = {}, threading.RLock(), random.Random(4)
        self.after_change = lambda: None
        for pod in lab.items("Pod", ""):
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
                self.start(pod)
        monkeypatch.setattr(lab, "start_pod", self.start)
        monkeypatch.setattr(lab, "stop_pod", self.stop)

    def start(self, pod):
        meta = pod["metadata"]
        if meta["namespace"] not in self.namespaces:
            return True
        names = [v["secret"]["secretName"] for v in pod["spec"].get("volumes", []) if "secret" in v]
        mounts = {name: self.mount(meta["namespace"], name) for name in names}
        with self.lock:
            self.live[meta["uid"]] = meta, mounts
            self.after_change()
        return True

    def stop(self, pod):
        with self.lock:
            self.live.pop(pod["metadata"]["uid"], None)

    def mount(self, namespace, name):
        delay = self.random.uniform(0, self.reload_within) if self.reload_within else float("inf")
        return self.lab.secret_data(namespace, name), time.monotonic() + delay

    def reload(self):
        """Each volume follows its Secret after a delay of its own, as under a kubelet."""
        with self.lock:
            for meta, mounts in self.live.values():
                for name, (files, due) in mounts.items():
                    if due < time.monotonic():
                        mounts[name] = self.mount(meta["namespace"], name)
                        if mounts[name][0] != files:
                            self.after_change()

    def of(self, app):
        with self.lock:
            return [
                {name: files for name, (files, _) in mounts.items()}
                for meta, mounts in self.live.values()
                if meta["labels"].get("app") == app
            ]
