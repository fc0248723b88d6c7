# Any Debian image with Python 3.11 or later will do.
ARG BASE=python:3.13-slim

FROM $BASE AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY certdash certdash
COPY templates templates
COPY static static
# The root is read-only, so bytecode is made here, but not for the generated Kubernetes clients:
# they are most of the code, and certdash does not use them.
RUN python -m venv /opt/certdash \
    && /opt/certdash/bin/pip install --no-cache-dir --no-compile --constraint requirements.lock ".[vault,azure]" \
    && /opt/certdash/bin/python -m compileall -q -x '/kubernetes/(aio|client/(api|models))/' /opt/certdash/lib
# For rotating through Git. Both are static programs.
RUN CERTDASH_CACHE=/cache /opt/certdash/bin/python -m certdash.runtime.processes.programs sops kubeseal \
    && cp /cache/programs/go-sops/bin/sops /cache/programs/kubeseal/bin/kubeseal /opt/certdash/bin/

FROM $BASE
RUN apt-get update && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home certdash \
    && install --directory --owner certdash --group certdash --mode 700 /data
COPY --from=build /opt/certdash /opt/certdash
# certdash writes only to /data and /tmp, so the root file system can be read-only.
ENV PATH=/opt/certdash/bin:$PATH \
    HOME=/tmp \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    CERTDASH_HOME=/data \
    CERTDASH_LOG_FORMAT=json
USER 10001:10001
VOLUME /data
EXPOSE 8000
# As process 1, Python would ignore SIGTERM while it starts or reconnects, and leave zombies.
ENTRYPOINT ["tini", "--", "certdash"]
CMD ["web", "--bind", "0.0.0.0:8000"]
