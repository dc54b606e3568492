# Replicas behind HAProxy, with Prometheus and Grafana. See docs/deployment.md.
#   MODELS=$PWD/models docker compose -f deploy/compose/compose.yaml up --detach
name: lanewise

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges"]

services:
  lanewise:
    <<: *confined
    image: ${IMAGE:-lanewise:latest}
    environment:
      LANEWISE_METRICS_LISTEN: 0.0.0.0:9464
      # ../haproxy/policy.cfg asks for these two.
      LANEWISE_DRAIN_DELAY: "3"
      LANEWISE_MAX_CONNECTION_AGE: "0"
    # This must be longer than the drain delay and the drain time together.
    stop_grace_period: 15s
    volumes:
      - ${MODELS:?set it to the absolute path of the folder that holds models.json}:/models:ro
    deploy:
      replicas: ${REPLICAS:-3}
      resources:
        limits:
          cpus: "${CPUS:-2}"
          memory: ${MEMORY:-2G}

  proxy:
    <<: *confined
    image: haproxy:2.6
    command: [haproxy, -W, -db, -f, /etc/lanewise/policy.cfg, -f, /etc/lanewise/addresses.cfg]
    # The image's own stop signal would wait for every stream to end.
    stop_signal: SIGTERM
    ports: ["127.0.0.1:50051:50051"]
    volumes:
      - ../haproxy/policy.cfg:/etc/lanewise/policy.cfg:ro
      - ./addresses.cfg:/etc/lanewise/addresses.cfg:ro
    depends_on: [lanewise]

  prometheus:
    <<: *confined
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:11.3.0
    environment:
      # Anyone who reaches the port can look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/lanewise/dashboard.json
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes:
      - ../grafana/dashboard.json:/etc/lanewise/dashboard.json:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/lanewise.yaml:ro
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/lanewise.yaml:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
