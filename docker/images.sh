# shellcheck shell=bash
# ./dev images. Sourced from the project's root, after cmake/install.sh.

# Sets ENGINE to the command that runs containers, and BASE_IMAGE to an image of Debian 12.
need_engine() {
  read -ra ENGINE <<<"${LANEWISE_ENGINE:-}"
  if ((${#ENGINE[@]} == 0)) && docker buildx version &>/dev/null && docker info &>/dev/null; then
    ENGINE=(docker)
  elif ((${#ENGINE[@]} == 0)); then
    need_packages containernetworking-plugins iptables podman runc slirp4netns uidmap
    ENGINE=(podman --runtime runc) # crun refuses machines that mix both versions of cgroups.
  fi
  BASE_IMAGE=${LANEWISE_BASE_IMAGE:-docker.io/library/debian:12}
  if [[ -z ${LANEWISE_BASE_IMAGE:-} && ${ENGINE[0]} == podman ]] && is_debian_12; then
    need_own_base_image
  fi
}

# Makes a base image from this machine's apt sources, so that no registry has to be reached.
need_own_base_image() {
  local sources
  BASE_IMAGE=localhost/lanewise-base:bookworm
  if "${ENGINE[@]}" image exists "$BASE_IMAGE"; then return; fi
  need_packages mmdebstrap
  echo "dev: making $BASE_IMAGE" >&2
  mapfile -t sources < <(apt_sources)
  mkdir -p build/images
  mmdebstrap --quiet --variant=apt bookworm build/images/base.tar "${sources[@]}"
  "${ENGINE[@]}" import --quiet build/images/base.tar "$BASE_IMAGE"
  rm build/images/base.tar
}

# Prints the build arguments for the image's labels, one NAME=VALUE on each line.
label_arguments() {
  echo "VERSION=$(sed -n 's/^project(.* VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)"
  echo "REVISION=$(git describe --always --dirty --abbrev=40 --exclude '*' 2>/dev/null)"
  echo "SOURCE=${LANEWISE_SOURCE_URL:-}"
}

build_image() {
  local name=docker.io/library/lanewise tar=build/images/lanewise-$1.tar argument
  # The image is in Docker's format, since the OCI one has no health check.
  local build=(build --layers --format docker --build-arg "TARGETARCH=$1")
  if [[ ${ENGINE[0]} == docker ]]; then
    build=(buildx build --load --provenance=false --platform "linux/$1")
  fi
  for argument in "BASE_IMAGE=$BASE_IMAGE" $(label_arguments); do
    build+=(--build-arg "$argument")
  done
  "${ENGINE[@]}" "${build[@]}" --file docker/Dockerfile --tag "$name:$1" --tag "$name:latest" .
  rm -f "$tar"
  "${ENGINE[@]}" save --output "$tar" "$name:$1" "$name:latest"
  echo "dev: wrote $tar" >&2
}

# By default this builds both architectures. This machine's own is last, so it is lanewise:latest.
build_images() {
  local arch all=(arm64 amd64)
  if [[ $(uname -m) =~ aarch64|arm64 ]]; then all=(amd64 arm64); fi
  need_engine
  mkdir -p build/images
  for arch in "${@:-${all[@]}}"; do build_image "$arch"; done
}
