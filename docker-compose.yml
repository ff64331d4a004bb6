# A stack for development, on loopback only. After `docker compose up`:
#   export TAILPOST_DATABASE_URL=postgres://tailpost:tailpost@localhost/tailpost
#   export TAILPOST_REDIS_URL=redis://localhost
# The dashboard is at http://localhost:7678, with any user name and the password tailpost.
x-tailpost: &tailpost
  build:
    context: .
    args:
      GO_IMAGE: ${GO_IMAGE:-golang:1.26}
  environment:
    TAILPOST_DATABASE_URL: postgres://tailpost:tailpost@postgres/tailpost
    TAILPOST_REDIS_URL: redis://redis
    TAILPOST_DASHBOARD_PASSWORD: tailpost

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    # By default, a role's new tables would go into the schema of its name.
    command: postgres -c search_path=public,tailpost
    environment:
      POSTGRES_USER: tailpost
      POSTGRES_PASSWORD: tailpost
      PGDATA: /var/lib/tailpost # the image's own place for it changed with version 18
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/tailpost"]
    healthcheck:
      # Over TCP, because the server that initialises the database listens on its socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tailpost]
      interval: 1s
      retries: 60

  redis:
    image: ${REDIS_IMAGE:-redis:8}
    command: redis-server --appendonly yes --maxmemory 512mb --maxmemory-policy noeviction --protected-mode no
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 1s
      retries: 60

  migrate:
    <<: *tailpost
    command: migrate up
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *tailpost
    restart: unless-stopped
    ports: ["127.0.0.1:7678:7678"]
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

volumes:
  postgres:
  redis:
