# The whole pool on one machine. docs/deploy.md has the steps.
#
#   docker compose up --build --scale worker=5
#
# Your tools go in deploy/app/tools.py. The three passwords come from .env and the API's tokens from
# .secrets/api/tokens.toml. None has a default.
name: executor-pool

x-app: &app
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  volumes: [&files "files:/var/lib/pool-files"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local  # it rotates, and Docker's default does not

x-redis: &redis
  EXECUTOR_POOL_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, as docs/deploy.md shows}@redis:6379/0
  EXECUTOR_POOL_LOG_FORMAT: json
  EXECUTOR_POOL_NAMESPACE:  # a name without a value is passed on if it is set, in .env or in the shell

x-audit: &audit
  EXECUTOR_POOL_DATABASE_URL: postgresql://pool@postgres:5432/audit
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/deploy.md shows}

x-checks: &checks
  interval: 30s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  redis:
    image: redis:7.4-alpine
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    logging: *logging
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: pool
      POSTGRES_DB: audit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    logging: *logging
    healthcheck:
      <<: *checks
      # Over TCP, because the server that sets up a new volume answers on its socket and then stops.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, pool, -d, audit]
      interval: 5s

  worker:
    <<: *app
    command: [executor-pool, worker, "tools:registry", --concurrency, "64", --grace, "25"]
    stop_grace_period: 310s  # the longest timeout of a write, 300 s by default, plus 10 s
    # All of .env, so that a misspelt setting stops the worker and is not lost on the way. Your tools' own go there too.
    env_file: [{path: .env, required: false}]
    environment:
      <<: *redis
      EXECUTOR_POOL_FILES_URL: ${EXECUTOR_POOL_FILES_URL:-file:///var/lib/pool-files}
      EXECUTOR_POOL_POLICY:
      EXECUTOR_POOL_READ_ONLY:
      EXECUTOR_POOL_REQUIRE_AUDIT: "true"  # on an empty Redis, no call starts before the recorder is up
      POSTGRES_PASSWORD: ""  # tools have no use for these two
      FLOWER_PASSWORD: ""
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, executor-pool, health]

  recorder:
    <<: *app
    command: [executor-pool, recorder]
    environment:
      <<: [*redis, *audit]
    depends_on:
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, executor-pool, recorder, --check]

  flower:
    <<: *app
    command: [executor-pool, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: [*redis, *audit]
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it in .env, as docs/deploy.md shows}
      FLOWER_READ_ONLY:
      EXECUTOR_POOL_FLOWER_OPERATORS:
      EXECUTOR_POOL_FLOWER_APPROVERS:
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    depends_on:
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5555/healthcheck')"]

  api:
    <<: *app
    command: [executor-pool, api, --mcp, --tokens, /etc/executor-pool/tokens.toml, --host, 0.0.0.0, --port, "8000"]
    environment: *redis
    volumes:
      - *files
      # The folder and not the file, or a container would miss the change when an editor replaces the file.
      - {type: bind, source: .secrets/api, target: /etc/executor-pool, read_only: true, bind: {create_host_path: false}}
    ports: ["127.0.0.1:${API_PORT:-8000}:8000"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthcheck')"]

  # Sample traffic. Delete this service once you have planners of your own.
  planners:
    <<: *app
    command: [python, planners.py]
    environment: *redis
    depends_on:
      worker: {condition: service_healthy}

volumes:
  files:
  redis:
  postgres:
