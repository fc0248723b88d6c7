"""A short title for each finding code, for badges, headings and mail subjects."""

TITLES = {
    "expired": "Expired",
    "expiring": "Expires soon",
    "chain-expires-first": "Issuer expires first",
    "renewal-overdue": "Renewal overdue",
    "issuance-failing": "Issuance failing",
    "issuer-not-ready": "Issuer missing or not ready",
    "staging-issuer": "Staging issuer",
    "shared-secret": "Certificates share a Secret",
    "not-yet-valid": "Not yet valid",
    "key-mismatch": "Private key does not match",
    "chain-order": "Chain out of order",
    "chain-unchecked": "Chain not checked",
    "weak-key": "Weak key or signature",
    "published-key": "Private key is compromised",
    "unreadable": "Unreadable certificate or key",
    "load-refused": "Cannot be loaded",
    "locked-keystore": "Keystore could not be opened",
    "over-budget": "Too costly to read",
    "name-mismatch": "Host name not covered",
    "untrusted-webhook": "Webhook not trusted",
    "untrusted-certificate": "Not trusted by its peers",
    "wrong-usage": "Key usage missing",
    "missing-intermediate": "Intermediate CA missing",
    "staging-certificate": "Staging certificate in use",
    "not-a-ca": "Signer is not a CA",
    "missing-secret": "TLS Secret missing",
    "stale-pods": "Pods need a restart",
    "fallback-certificate": "Wrong certificate served",
    "replicas-disagree": "Replicas serve different certificates",
    "not-checked": "Endpoint not checked",
    "invalid-annotation": "Invalid annotation",
    "ignored": "Ignored",
    "policy-violation": "Policy violation",
    "rotation-reverted": "Rotation reverted",
    "agent-silent": "Node agent is silent",
    "scan-incomplete": "Scan incomplete",
}


def title_of(code: str) -> str:
    return TITLES.get(code, code)
