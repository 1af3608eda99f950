# For the machine that helps: a Dask scheduler, and a worker for each core. See docs/cluster.md.
name: h2hdb-helper

x-dask: &dask
  build: {context: .., dockerfile: docker/Dockerfile, target: helper}
  user: ${PUID:-1000}:${PGID:-1000}
  init: true
  restart: unless-stopped
  # Pages go straight to each worker, at the address that it announces.
  network_mode: host
  volumes: ["./certificates/helper:/certificates:ro"]

services:
  scheduler:
    <<: *dask
    command: >
      scheduler --host tls://${HELPER:?set it to the address of this machine}:8786
      --no-dashboard --dashboard-address 127.0.0.1:0
      --tls-ca-file /certificates/ca.pem --tls-cert /certificates/cert.pem
      --tls-key /certificates/key.pem

  workers:
    <<: *dask
    command: >
      worker tls://${SCHEDULER:-${HELPER}}:8786 --host ${HELPER} --name ${HELPER}
      --nworkers ${WORKERS:?set it to the number of cores to lend} --nthreads 1 --worker-port 8800:8899
      --no-dashboard --dashboard-address 127.0.0.1:0
      --tls-ca-file /certificates/ca.pem --tls-cert /certificates/cert.pem
      --tls-key /certificates/key.pem
