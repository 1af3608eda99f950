# Gives ingest the store and Komga's folder through one mount, so that copies can be reflinks
# before Linux 5.18: docker compose -f compose.yaml -f compose.one-mount.yaml up
services:
  ingest: &one-mount
    environment:
      KOMGA_PATH: /data/komga
      STORE_PATH: /data/store
    volumes:
      - ${DATA}:/data

  web: *one-mount

  opds:
    environment:
      STORE_PATH: /data/store
    volumes:
      - ${DATA}/store:/data/store:ro
