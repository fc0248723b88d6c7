"""Whether Stakater's Reloader will restart a workload when a Secret or ConfigMap changes."""

from functools import lru_cache

from certdash.discovery.records import CertificateObject, Dependency, ReloadRule

DOMAIN = "reloader.stakater.com"
IGNORE = f"{DOMAIN}/ignore"
MATCH = f"{DOMAIN}/match"
SEARCH = f"{DOMAIN}/search"
AUTO = f"{DOMAIN}/auto"
GO_TRUE = ("1", "t", "T", "true", "True", "TRUE")
# Unless a Secret is listed by name, Reloader acts only if a container uses it in these ways.
WATCHED_VIAS = ("volume", "projected", "env", "envFrom")


def reload_rules(own: dict[str, str], template: dict[str, str]) -> tuple[ReloadRule, ...]:
    if not any(DOMAIN in name for name in (*own, *template)):
        return ()
    return tuple(reload_rule(kind, own, template) for kind in ("Secret", "ConfigMap"))


def reload_rule(kind: str, own: dict[str, str], template: dict[str, str]) -> ReloadRule:
    listed, typed_auto = f"{kind.lower()}.{DOMAIN}/reload", f"{kind.lower()}.{DOMAIN}/auto"
    # The pod template counts only where the workload itself says nothing, and never for excluding.
    asked = own if own.keys() & {listed, typed_auto, SEARCH, AUTO} else template
    return ReloadRule(
        kind,
        excluded=comma_list(own.get(f"{kind.lower()}s.exclude.{DOMAIN}/reload", "")),
        patterns=comma_list(asked.get(listed, "")),
        search=asked.get(SEARCH) == "true",
        auto=asked.get(AUTO) in GO_TRUE or asked.get(typed_auto) in GO_TRUE,
    )


def comma_list(value: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, value.split(","))))


def will_restart(rules: tuple[ReloadRule, ...], obj: CertificateObject, dep: Dependency) -> bool:
    name = obj.ref.name
    rule = next((rule for rule in rules if rule.kind == obj.ref.kind), None)
    if not rule or obj.reloader_ignores or name in rule.excluded:
        return False
    if any(pattern_matches(pattern, name) for pattern in rule.patterns):
        return True
    is_mounted = dep.via in WATCHED_VIAS and bool(dep.container)
    return is_mounted and (rule.auto or (rule.search and obj.reloader_matches))


@lru_cache(maxsize=4096)
def pattern_matches(pattern: str, name: str) -> bool:
    # RE2 is what Reloader runs, and no tenant's pattern can make it backtrack for ever.
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(f"^{pattern}$", options).search(name) is not None
    except re2.error:
        return False
