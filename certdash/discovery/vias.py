"""What a controller does with a value, by its `via`. PAIR_VIAS are those that serve or sign."""

# It presents the certificate as a client.
CLIENT_VIAS = frozenset(
    {
        "ingress-annotation",
        "gateway-backend",
        "traefik-backend",
        "istio-destination",
        "issuer-connection",
        "flux-source",
        "monitor",
    }
)
# It verifies its clients with these CAs.
CLIENT_CA_VIAS = frozenset(
    f"{controller}-client-ca"
    for controller in ("ingress", "gateway", "istio", "traefik", "contour")
)
# It verifies the servers that it calls with these CAs.
SERVER_CA_VIAS = frozenset(
    {
        *(f"{each}-backend-ca" for each in ("ingress", "gateway", "traefik", "contour", "route")),
        "istio-destination-ca",
        "issuer-connection-ca",
        "flux-source-ca",
        "monitor-ca",
    }
)
# These controllers need the first of a dependency's keys, and try no other name.
ONE_KEY_VIAS = frozenset(
    {"ingress-client-ca", "gateway-client-ca", "gateway-backend-ca", "monitor", "monitor-ca"}
)
