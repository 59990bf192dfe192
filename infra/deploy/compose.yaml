# HEADSTART_API_KEY=… docker compose --file infra/deploy/compose.yaml up --build --scale worker=2
# For a GPU, leave out --scale, and add: --file infra/deploy/compose.gpu.yaml
name: headstart

x-headstart: &headstart
  restart: unless-stopped
  # Requests drain for up to 15 seconds.
  stop_grace_period: 30s
  environment: &environment
    HEADSTART_API_KEY: ${HEADSTART_API_KEY:?set it to a secret, such as the output of openssl rand -hex 24}
    HEADSTART_REDIS: redis://redis:6379

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 12
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  worker:
    <<: *headstart
    build: {context: ../.., dockerfile: infra/deploy/Dockerfile, target: worker}
    command: [worker, --kafka, "kafka:19092", --config, /etc/headstart.toml]
    environment:
      <<: *environment
      # By itself each worker's pool could grow to two thirds of the machine's memory, and several share it.
      HEADSTART_POOL_MB: ${HEADSTART_POOL_MB:-2048}
      # Each is passed on only if it is set.
      HEADSTART_MODEL:
      HEADSTART_QUANTIZE:
      HF_TOKEN:
    volumes: ["models:/data", "./headstart.toml:/etc/headstart.toml:ro"]
    depends_on:
      kafka: {condition: service_started}
      redis: {condition: service_healthy}

  gateway:
    <<: *headstart
    build: {context: ../.., dockerfile: infra/deploy/Dockerfile, target: gateway}
    command: [gateway, --config, /etc/headstart.toml]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./headstart.toml:/etc/headstart.toml:ro"]
    depends_on:
      redis: {condition: service_healthy}

volumes:
  kafka:
  redis:
  models:
