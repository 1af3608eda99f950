# Ingest, its web page, Komga and OPDS on a SQLite catalog. See docs/setup.md.
name: h2hdb

x-service: &service
  user: ${PUID:?set it in .env}:${PGID:?set it in .env}
  init: true
  restart: unless-stopped

# The files in ./config take their database from these; SQLite ignores the password.
x-database: &database
  DB_TYPE: sqlite
  DB_NAME: /catalog/h2h.sqlite3
  DB_PASSWORD: ""

services:
  migrate:
    <<: *service
    build: &ingest-image {context: .., dockerfile: docker/Dockerfile, target: "${INGEST_TARGET:-ingest}"}
    entrypoint: [python, -m, h2hdb, migrate, --config, /config/core.json]
    healthcheck: {disable: true}
    restart: "no"
    environment: *database
    volumes:
      - ./config:/config:ro
      - ${DATA:?set it in .env}/catalog:/catalog

  ingest:
    <<: *service
    build: *ingest-image
    depends_on:
      migrate: {condition: service_completed_successfully}
    environment: &ingest-environment
      <<: *database
      KOMGA_API_KEY: ${KOMGA_API_KEY:-}
      WEB_TOKEN: ${WEB_TOKEN:-}
      KOMGA_PATH: /komga-library
      STORE_PATH: /opds-artifacts
      # An .env from before these existed keeps its library as it is.
      CBZ_FOLDERS: ${CBZ_FOLDERS:-}
      BOOK_SERIES: ${BOOK_SERIES:-false}
      OTHER_FORMATS: ${OTHER_FORMATS:-false}
      INSTALMENTS: ${INSTALMENTS:-false}
      LOCAL_BOOKS: ${LOCAL_BOOKS:-false}
      KOMGA_FIRST: ${KOMGA_FIRST:-false}
      PREFER_COMPLETE: ${PREFER_COMPLETE:-false}
      HISTORY_DAYS: ${HISTORY_DAYS:-}
      COMPACT_DAYS: ${COMPACT_DAYS:-}
      VERIFY_DAYS: ${VERIFY_DAYS:-}
      SIMILAR_DAYS: ${SIMILAR_DAYS:-}
      BACKUP_DAYS: ${BACKUP_DAYS:-}
    volumes: &ingest-volumes
      - ./config:/config:ro
      - ${DOWNLOADS:?set it in .env}:/download:ro
      - ${DATA}/catalog:/catalog
      - ${DATA}/store:/opds-artifacts
      - ${DATA}/komga:/komga-library
      - ${BACKUPS:-${DATA}/backups}:/backups

  # A container of its own, so that the page can say why ingest does not start.
  web:
    <<: *service
    build: *ingest-image
    command: [web, --listen, "0.0.0.0:8765"]
    healthcheck: {disable: true}
    depends_on:
      migrate: {condition: service_completed_successfully}
    environment:
      <<: *ingest-environment
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}
    ports: ["${WEB_LISTEN:-127.0.0.1:8765}:8765"]
    volumes: *ingest-volumes

  opds:
    <<: *service
    build: {context: .., dockerfile: docker/Dockerfile, target: opds}
    depends_on:
      migrate: {condition: service_completed_successfully}
    environment:
      <<: *database
      STORE_PATH: /opds-artifacts
      OPDS_URL: ${OPDS_URL:-http://localhost:8000}
    ports: ["${OPDS_LISTEN:-127.0.0.1:8000}:8000"]
    volumes:
      - ./config:/config:ro
      - ${DATA}/catalog:/catalog:ro
      # The catalog records absolute paths, so this one is the same as ingest's.
      - ${DATA}/store:/opds-artifacts:ro

  komga:
    <<: *service
    image: gotson/komga:1.x
    ports: ["25600:25600"]
    volumes:
      - ${DATA}/komga-config:/config
      - ${DATA}/komga:/komga-library:ro
