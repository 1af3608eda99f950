# Build from the top of the repository: docker build -f docker/Dockerfile .
FROM python:3.14-slim AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

FROM base AS opds
RUN python -m venv /opt/venv && /opt/venv/bin/pip install h2hdb-opds==0.2.2
USER 1000:1000
ENTRYPOINT ["h2hdb-opds", "--config", "/config/opds.json"]

FROM base AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/venv && /opt/venv/bin/pip install /source

FROM build AS build-cluster
RUN /opt/venv/bin/pip install "/source[cluster]"

# A Dask scheduler or worker, for the machine that helps.
FROM base AS helper
COPY --from=build-cluster /opt/venv /opt/venv
USER 1000:1000
ENTRYPOINT ["dask"]

FROM base AS service
# For RAR and 7z. The library's own package changes its name between Debian's releases.
RUN apt-get update && apt-get install --yes --no-install-recommends libarchive-tools \
    && rm -rf /var/lib/apt/lists/*
ENV H2HDB_INGEST_CONFIG=/config/ingest.json
USER 1000:1000
HEALTHCHECK --interval=60s --timeout=30s --start-period=60s CMD ["h2hdb-ingest", "health"]
# In exec form, so that SIGTERM reaches the service itself.
ENTRYPOINT ["h2hdb-ingest"]

FROM service AS ingest-cluster
COPY --from=build-cluster /opt/venv /opt/venv

FROM service AS ingest
COPY --from=build /opt/venv /opt/venv
