# docker compose -f examples/deploy/compose.yaml up --scale worker=5
# docker compose -f examples/deploy/compose.yaml run --rm worker enqueue import_stock '["tea,40"]' --wait 5

x-consumer: &consumer
  build:
    context: ../..
    dockerfile: examples/deploy/Dockerfile
  environment:
    HUEY_ENGINE: redis://redis
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  # Longer than --shutdown-timeout, which leaves time to hand tasks back.
  stop_grace_period: 30s

services:
  scheduler:
    <<: *consumer
    command: [run, --workers, "0"]

  worker:
    <<: *consumer
    command: [run, --no-periodic, --workers, "4", --shutdown-timeout, "25"]
    deploy:
      replicas: 2

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

volumes:
  redis:
