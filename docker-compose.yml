# docker compose up --detach --build; `docker compose logs web` then has the first admin's link.
# Settings go in a .env file beside this one. docs/deploying.md has the rest.
name: certdash

x-certdash: &certdash
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  env_file:
    - path: .env
      required: false
  environment:
    CERTDASH_URL: ${CERTDASH_URL:-http://127.0.0.1:8000}
    DATABASE_URL: postgresql://certdash@/certdash?host=/run/postgresql
    REDIS_URL: unix:///run/valkey/valkey.sock
    CERTDASH_PULSE_FILE: /tmp/certdash.alive
  volumes:
    - keys:/data
    - postgresql-socket:/run/postgresql
    - valkey-socket:/run/valkey
  depends_on:
    postgresql: {condition: service_healthy}
    valkey: {condition: service_healthy}
  healthcheck:
    test: [CMD, certdash, alive]
    start_period: 60s

services:
  web:
    <<: *certdash
    command: [web, --bind, "0.0.0.0:8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"
      interval: 10s
      start_period: 60s

  worker:
    <<: *certdash
    command: [worker]

  scheduler:
    <<: *certdash
    command: [scheduler]

  watch:
    <<: *certdash
    command: [watch]

  # PostgreSQL and Valkey have no network. They are reached through sockets in volumes that only
  # the services above mount, so there is no password to choose, store or leak.
  postgresql:
    image: postgres:17
    restart: unless-stopped
    network_mode: none
    environment:
      POSTGRES_USER: certdash
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - database:/var/lib/postgresql/data
      - postgresql-socket:/var/run/postgresql
    healthcheck:
      # Over TCP, which the temporary server that creates the database does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, certdash]
      interval: 2s
      retries: 60

  valkey:
    image: valkey/valkey:8
    restart: unless-stopped
    network_mode: none
    # Nothing is saved: SQL can refill the queue.
    command: [valkey-server, --port, "0", --save, "", --unixsocket, /data/valkey.sock, --unixsocketperm, "666"]
    volumes:
      - valkey-socket:/data
    healthcheck:
      test: [CMD, valkey-cli, -s, /data/valkey.sock, ping]
      interval: 2s
      retries: 60

  # With CERTDASH_EMAIL_URL=smtp://mailpit:1025, it keeps all mail and shows it on port 8025.
  mailpit:
    profiles: [mailpit]
    image: axllent/mailpit:v1.30
    restart: unless-stopped
    environment:
      MP_DISABLE_VERSION_CHECK: "true"
    ports: ["127.0.0.1:8025:8025"]

volumes:
  keys:
  database:
  postgresql-socket:
  valkey-socket:
