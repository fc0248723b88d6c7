#!/bin/sh
# The browser tests need Chromium: the one on PATH, else Debian's, else Playwright's own build.
set -eu
for name in chromium-headless-shell chromium chromium-browser google-chrome chrome; do
    command -v "$name" >/dev/null && exit 0
done
if [ "$(id -u)" = 0 ] && grep -qs '^ID=debian' /etc/os-release; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium-headless-shell >/dev/null
else
    "$1" -m playwright install --only-shell chromium
fi
