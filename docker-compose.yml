# The production layout on one machine, playing a simulated A/B test: docker compose up
# Ranker http://localhost:8000, Grafana http://localhost:3000, Prometheus http://localhost:9090
name: adbandit

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "2"}

x-adbandit: &adbandit
  <<: *service
  build: .
  init: true
  stop_grace_period: 30s

# Docker hands the host's proxy to every container, and no proxy can reach these services.
# BusyBox's wget ignores no_proxy, so its checks have -Y off.
x-direct: &direct
  no_proxy: "*"
  NO_PROXY: "*"

x-stores: &stores
  <<: *direct
  ADBANDIT_CONFIG: /etc/adbandit/adbandit.toml
  ADBANDIT_LOG: kafka://kafka:19092
  ADBANDIT_KAFKA__PARTITIONS: "6"  # the limit on disk use is for each
  ADBANDIT_REGISTRY: redis://redis:6379/0
  ADBANDIT_DATABASE: postgresql://adbandit:only-a-trial@postgres:5432/postgres
  # The ports below are published on localhost alone. Anywhere else, set ADBANDIT_API_KEY instead.
  ADBANDIT_ALLOW_ANONYMOUS: "true"

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 5
  start_period: 180s  # a first start compiles, in all services at once

services:
  kafka:
    <<: *service
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://localhost:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # For each partition. Kafka deletes only whole segments, which are 1 GiB by default.
      KAFKA_LOG_RETENTION_BYTES: 134217728 # 128 MiB
      KAFKA_LOG_SEGMENT_BYTES: 16777216 # 16 MiB
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 60000
      KAFKA_METADATA_LOG_SEGMENT_BYTES: 16777216
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *check
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  redis:
    <<: *service
    image: redis:8.8.3-alpine
    # Models need no saving, as the trainer has a copy. The counts of frequency caps do.
    command: [redis-server, --port, "6379", --save, "", --appendonly, "yes",
              --maxmemory, 1gb, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -p, "6379", ping]

  postgres:
    <<: *service
    image: postgres:17-alpine
    command: [postgres, -p, "5432", -c, max_wal_size=256MB]
    environment:
      POSTGRES_USER: adbandit
      POSTGRES_PASSWORD: only-a-trial
      POSTGRES_DB: postgres
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      # Over TCP, as the image first runs a server that listens only on a socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, adbandit, -d, postgres]

  ranker:
    <<: *adbandit
    command: [ranker, --port, "8000"]
    environment: *stores
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["ranker:/data", "./deploy/adbandit.toml:/etc/adbandit/adbandit.toml:ro"]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  trainer:
    <<: *adbandit
    command: [trainer, --port, "8001"]
    environment: *stores
    volumes: ["trainer:/data", "./deploy/adbandit.toml:/etc/adbandit/adbandit.toml:ro"]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/healthz')"]

  biller:
    <<: *adbandit
    command: [biller, --port, "8002"]
    environment: *stores
    volumes: ["./deploy/adbandit.toml:/etc/adbandit/adbandit.toml:ro"]
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8002/healthz')"]

  simulator:
    <<: *adbandit
    # Without traffic nothing is published, so a forgotten trial does not wear the disk.
    command: [traffic, --url, "http://ranker:8000", --world, demo, --duration, 1h]
    restart: on-failure
    environment: *direct
    depends_on:
      ranker: {condition: service_healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.2
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=2d
      - --storage.tsdb.retention.size=256MB
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["prometheus:/prometheus", "./deploy/prometheus:/etc/prometheus:ro"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:13.1.0
    environment:
      no_proxy: prometheus # it may still need the proxy for its plugins
      NO_PROXY: prometheus
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/adbandit.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["grafana:/var/lib/grafana", "./deploy/grafana/provisioning:/etc/grafana/provisioning:ro"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  redis:
  postgres:
  ranker:
  trainer:
  prometheus:
  grafana:
