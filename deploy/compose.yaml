# Temporal on PostgreSQL, its web UI, and one worker:
#   POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up --build --detach
#
# This Temporal has no authentication, and the worker accepts tasks from any of its clients, which
# gives each of them a shell in the worker's container. So every port is bound to loopback.
# Read docs/design/security.md before you open one.
name: backout

x-password: &password ${POSTGRES_PASSWORD:?choose a password for the database}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: *password
    volumes: [history:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 3s
      retries: 40

  schema:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PASSWORD: *password
    networks: [database]
    entrypoint: [sh, -ec]
    command:
      - |
        for pair in temporal:temporal temporal_visibility:visibility; do
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $${pair%:*}"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$${pair#*:}/versioned"
        done

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/backout.yaml
    configs:
      - {source: tuning, target: /etc/temporal/backout.yaml}
    networks: [database, default]
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      retries: 60

  namespace:
    image: temporalio/admin-tools:1.31.0
    restart: on-failure:10
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: backout
    entrypoint: [sh, -ec]
    command:
      - temporal operator namespace describe || temporal operator namespace create --retention 3650d

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: backout
    ports: ["127.0.0.1:8233:8080"]

  worker:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: backout:0.1.0
    restart: unless-stopped
    depends_on:
      namespace: {condition: service_completed_successfully}
    command: [--accept-tasks=/var/lib/backout/work]
    environment:
      # A step could replace a file in the home, and with it the approvers.
      BACKOUT_SETTINGS: /etc/backout/settings.toml
      # For [store] url in settings.toml. Each is passed on from your shell, if it is set there.
      BACKOUT_STORE_KEY:
      BACKOUT_STORE_ACCESS_KEY_ID:
      BACKOUT_STORE_SECRET_ACCESS_KEY:
    volumes:
      - worker:/var/lib/backout
      - ./settings.toml:/etc/backout/settings.toml:ro
    ports: ["127.0.0.1:9090:9090"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 330s

configs:
  tuning:
    content: |
      system.enableActivityEagerExecution: [{value: true}]
      history.transferProcessorMaxPollRPS: [{value: 10000}]

networks:
  database: {internal: true}

volumes:
  history:
  worker:
