# Builds linux/amd64 or linux/arm64 on a host of either kind. The build stage is always the host's
# and cross-compiles, and the last stage runs nothing, so no emulator is needed.

# Any image of Debian 12.
ARG BASE_IMAGE=docker.io/library/debian:12

FROM --platform=$BUILDPLATFORM $BASE_IMAGE AS build
ARG TARGETARCH
WORKDIR /src
COPY cmake/install.sh cmake/
COPY docker/install.sh docker/target.sh docker/
RUN docker/install.sh
COPY . .
RUN --mount=type=cache,id=lanewise-ccache,target=/ccache \
    CCACHE_DIR=/ccache docker/compile.sh /image && docker/gather.sh /image

# The platform is named for podman 4.3, whose own --platform changes BUILDPLATFORM too. There, give
# --build-arg TARGETARCH=arm64 instead.
FROM --platform=linux/$TARGETARCH scratch
COPY --from=build /image /
ARG VERSION REVISION SOURCE
LABEL org.opencontainers.image.title="Lanewise" \
      org.opencontainers.image.description="Text-to-speech voices and their kernels, served over gRPC" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.source="$SOURCE"
# The defaults are in the environment, so that a user's own arguments add to them.
ENV PATH=/usr/bin LANEWISE_LISTEN=0.0.0.0:50051 LANEWISE_MODELS_MOUNT=/models
USER 65532:65532
WORKDIR /models
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["/usr/bin/lanewise", "health", "--timeout", "4"]
ENTRYPOINT ["/usr/bin/lanewise-server"]
