FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY certdash certdash
COPY templates templates
COPY static static
RUN python -m venv /opt/certdash \
    && /opt/certdash/bin/pip install --no-cache-dir --constraint requirements.lock ".[vault,azure]"

FROM python:3.13-slim
COPY --from=build /opt/certdash /opt/certdash
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home certdash \
    && install --directory --owner certdash --group certdash --mode 700 /data
# certdash writes only to /data and /tmp, so the root file system can be read-only.
ENV PATH=/opt/certdash/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    CERTDASH_HOME=/data \
    CERTDASH_LOG_FORMAT=json
USER 10001:10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["certdash"]
CMD ["web", "--bind", "0.0.0.0:8000"]
