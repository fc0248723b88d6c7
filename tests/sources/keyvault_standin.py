"""A loopback stand-in for Azure Key Vault and for the Microsoft Entra token endpoint.

It follows the Key Vault REST reference, version 7.5: GET /secrets/{name}/{version} answers with a
SecretBundle, a failure with a KeyVaultError, and a request without a token with a bearer challenge.
"""

import json
import re
import secrets
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TENANT = "11111111-1111-1111-1111-111111111111"
CLIENT = "22222222-2222-2222-2222-222222222222"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body, **headers):
        content = json.dumps(body).encode()
        self.send_response(status)
        headers |= {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def fail(self, status, code, message, **headers):
        self.reply(status, {"error": {"code": code, "message": message}}, **headers)

    def do_GET(self):
        vault, url = self.server, urlsplit(self.path)
        authority = f"{vault.url}/{TENANT}"
        if url.path == f"/{TENANT}/v2.0/.well-known/openid-configuration":
            endpoints = {
                "issuer": f"{authority}/v2.0",
                "authorization_endpoint": f"{authority}/oauth2/v2.0/authorize",
                "token_endpoint": f"{authority}/oauth2/v2.0/token",
            }
            return self.reply(200, endpoints)
        if self.headers["Authorization"] != f"Bearer {vault.token}":
            challenge = f'Bearer authorization="{authority}", resource="{vault.resource}"'
            return self.fail(401, "Unauthorized", "No token.", **{"WWW-Authenticate": challenge})
        asked = re.fullmatch(r"/secrets/([0-9a-zA-Z-]+)/(\w*)", url.path)
        if not asked or dict(parse_qsl(url.query)) != {"api-version": "7.5"}:
            return self.fail(400, "BadParameter", "Not a request of version 7.5.")
        return self.get_secret(*asked.groups())

    def get_secret(self, name, version):
        versions = self.server.stored.get(name, {})
        version = version or next(reversed(versions), "")
        if name in self.server.forbidden:
            return self.fail(403, "Forbidden", "The caller lacks the secrets/get permission.")
        if version not in versions:
            return self.fail(404, "SecretNotFound", f"{name} was not found in this key vault.")
        identity = {"id": f"{self.server.url}/secrets/{name}/{version}", "managed": True}
        attributes = {"enabled": True, "created": 1700000000, "updated": 1700000000}
        return self.reply(200, versions[version] | identity | {"attributes": attributes})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        proof = form.get("client_secret") or form.get("client_assertion")
        expected = (CLIENT, self.server.credential, f"{self.server.resource}/.default")
        if (form["client_id"], proof, form["scope"]) != expected:
            refusal = {"error": "invalid_client", "error_description": "AADSTS7000215: Invalid."}
            return self.reply(401, refusal)
        grant = {"token_type": "Bearer", "expires_in": 3600, "access_token": self.server.token}
        return self.reply(200, grant)


class KeyVaultStandIn(ThreadingHTTPServer):
    def __init__(self, pair_file):
        super().__init__(("127.0.0.1", 0), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pair_file)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        # The SDK insists that a token's audience, which is only a name, be the vault's host less
        # its first label, as vault.azure.net is.
        self.resource = self.url.replace("127.", "")
        self.token, self.credential = secrets.token_hex(), secrets.token_hex()
        self.stored, self.forbidden = {}, set()

    def store(self, name, value, content_type):
        """Add a version, and return its identifier."""
        version = secrets.token_hex(16)
        self.stored.setdefault(name, {})[version] = {"value": value, "contentType": content_type}
        return version


@contextmanager
def running(pair_file):
    with KeyVaultStandIn(pair_file) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
