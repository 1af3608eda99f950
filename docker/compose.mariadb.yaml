# Moves the catalog to MariaDB: docker compose -f compose.yaml -f compose.mariadb.yaml up
x-database: &database
  DB_TYPE: mariadb
  DB_NAME: h2h
  DB_PASSWORD: ${DB_PASSWORD:?set it in .env}

services:
  mariadb:
    image: mariadb:10.11
    command: [--character-set-server=utf8mb4, --collation-server=utf8mb4_bin]
    restart: unless-stopped
    environment:
      MARIADB_DATABASE: h2h
      MARIADB_USER: h2h
      MARIADB_PASSWORD: ${DB_PASSWORD}
      MARIADB_RANDOM_ROOT_PASSWORD: "yes"
    healthcheck:
      test: [CMD, healthcheck.sh, --connect, --innodb_initialized]
      interval: 10s
      start_period: 2m
    volumes:
      - ${DATA}/mariadb:/var/lib/mysql

  migrate:
    environment: *database
    depends_on:
      mariadb: {condition: service_healthy}

  ingest: &ingest
    environment:
      <<: *database
      # Only a SQLite catalog can be compacted in place.
      COMPACT_DAYS: ""

  web: *ingest

  opds:
    environment: *database
