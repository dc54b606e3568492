# lanewise-speech for a remote server. It holds espeak-ng, which is GPL, so it is an image apart.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM $BASE_IMAGE
COPY proto /src/proto
COPY client/python /src/client/python
RUN python3 -m venv /opt/speech && \
    /opt/speech/bin/pip install --no-cache-dir '/src/client/python[speech]'
USER 65532:65532
EXPOSE 8000 10200
ENTRYPOINT ["/opt/speech/bin/lanewise-speech"]
