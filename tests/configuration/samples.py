"""A file with every section, and the credentials that it refers to."""

SLACK = "https://hooks.slack.com/services/T0000/B0000/canarycanarycanarycanary"
VARIABLES = {"PROD_TOKEN": "canary-prod", "SLACK_URL": SLACK, "GIT_TOKEN": "canary-git"}
PROD = """
clusters:
  - name: prod
    server: https://127.0.0.1:1
    token: {env: PROD_TOKEN}
    needs_approval: true
"""
OPS = """
channels:
  - name: ops
    url: {env: SLACK_URL}
"""
EVERYTHING = f"""\
name: platform{PROD}{OPS}
routes:
  - name: shop
    cluster: prod
    namespaces: [shop, team-*]
    thresholds: [7, 30]
    addresses: [Shop <shop@Example.com>]
    channels: [ops]
policies:
  - name: short
    effect: remediate
    max_lifetime_days: 90
    allowed_issuers: ["Example, Inc. CA"]
    annotated_objects: [Secret/legacy-*]
    never_rotate: yes
    renews_at_days: 14
    window_days: [sat, sun]
    window_start: 12:30
endpoints:
  - address: postgres://db.example.com:6432
    cluster: prod
    namespace: shop
repositories:
  - name: fleet
    provider: github
    url: https://git.example.com/example/fleet.git
    token: {{env: GIT_TOKEN}}
    cluster: prod
group_roles:
  - group: shop-team
    role: operator
    clusters: [prod]
    namespaces: [shop]
...
"""
