# tokenfloor as a team's service. docs/how-to/team.md says how to start it.
name: tokenfloor

x-tokenfloor: &tokenfloor
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  TOKENFLOOR_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, as docs/how-to/team.md shows}@redis:6379
  TOKENFLOOR_HOME: /var/lib/tokenfloor
  TOKENFLOOR_LOG_FORMAT: ${TOKENFLOOR_LOG_FORMAT:-text}

x-config: &config
  type: bind
  source: ${TOKENFLOOR_CONFIG:-./deploy/tokenfloor.yaml}
  target: /etc/tokenfloor/tokenfloor.yaml
  read_only: true

x-checked: &checked
  interval: 15s
  timeout: 10s
  start_period: 30s

services:
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --port
      - "6379"
      - --requirepass
      - ${REDIS_PASSWORD:?set it in .env, as docs/how-to/team.md shows}
      - --appendonly
      - "yes"
      - --dir
      - /data
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checked
      interval: 5s
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  worker:
    <<: *tokenfloor
    command: [tokenfloor, worker, --config, /etc/tokenfloor/tokenfloor.yaml]
    environment: *environment
    env_file: [{path: deploy/providers.env, required: false}]  # the providers' secrets, which only workers get
    volumes: [*config]
    deploy: {replicas: "${WORKERS:-2}"}
    depends_on: {redis: {condition: service_healthy}}
    stop_grace_period: 150s  # a worker waits up to 120 s for calls that have been paid for
    healthcheck:
      <<: *checked
      test: [CMD, python, -m, tokenfloor.app.worker_health]

  serve:
    <<: *tokenfloor
    command: [tokenfloor, serve, --host, 0.0.0.0, --port, "8750", --config, /etc/tokenfloor/tokenfloor.yaml]
    environment:
      <<: *environment
      TOKENFLOOR_TOKEN: ${TOKENFLOOR_TOKEN:?set it in .env, as docs/how-to/team.md shows}
    volumes: [*config, "runs:/var/lib/tokenfloor"]
    ports: ["127.0.0.1:8750:8750"]
    depends_on: {redis: {condition: service_healthy}}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8750/healthz')"]

  # It asks for no password, so its port is not published. Grafana shows its data and its alerts.
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=0.0.0.0:9090
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [tokenfloor_token]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, as docs/how-to/team.md shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tokenfloor.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

  # The stand-in provider that deploy/tokenfloor.yaml points to. It needs no key.
  sandbox:
    <<: *tokenfloor
    profiles: [sandbox]
    command:
      - python
      - -m
      - tokenfloor.sandbox
      - --host=0.0.0.0
      - --port=8760
      - --tokens-per-minute=200000
      - --requests-per-minute=5000
      - --burst-seconds=10
      - --latency-seconds=0.3
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8760))"]

secrets:
  tokenfloor_token: {environment: TOKENFLOOR_TOKEN}

volumes:
  redis:
  runs:
  prometheus:
  grafana:
