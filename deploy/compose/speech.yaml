# lanewise-speech before the replicas of compose.yaml. See docs/speech.md.
#   MODELS=$PWD/models VOICES=en_US-ljspeech-medium.onnx docker compose -f deploy/compose/speech.yaml up
name: lanewise

include: [compose.yaml]

services:
  speech:
    build:
      context: ../..
      dockerfile: docker/speech.Dockerfile
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges"]
    # Kokoro's phonemiser loads a copy of its library from here.
    tmpfs: ["/tmp:exec"]
    # It reads only each voice's settings from this folder. The models are on the replicas.
    working_dir: /models
    volumes:
      - ${MODELS:?set it to the absolute path of the folder that holds models.json}:/models:ro
    command: >-
      serve ${VOICES:?set it to the voices' files in MODELS, with spaces between them}
      --target proxy:50051 --listen 0.0.0.0:8000 --wyoming 0.0.0.0:10200 --allow-host speech
    # Passed on only if it is set.
    environment: [LANEWISE_SPEECH_API_KEY]
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:10200:10200"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
    depends_on:
      lanewise: {condition: service_healthy}
      proxy: {condition: service_started}
