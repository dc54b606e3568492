# shellcheck shell=bash
# What ./dev installs. Sourced from the project's root.

# These libraries are needed for each architecture that is built.
LIBRARY_PACKAGES=(libabsl-dev libcli11-dev libgmock-dev libgoogle-perftools-dev libgrpc++-dev
  libgtest-dev libmicrohttpd-dev libonnx-dev libprotobuf-dev libspdlog-dev libssl-dev libxxhash-dev
  libzip-dev nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler-grpc zlib1g-dev)
# shellcheck disable=SC2034  # ./dev reads it.
BUILD_PACKAGES=("${LIBRARY_PACKAGES[@]}" ccache cmake g++ libsimde-dev ninja-build pkgconf
  protobuf-compiler)
# These are for the optional OpenCL back end, which only a native build gets.
# shellcheck disable=SC2034  # ./dev reads it.
OPENCL_PACKAGES=(libclblast-dev ocl-icd-opencl-dev opencl-clhpp-headers)

is_debian_12() {
  grep -qx 'ID=debian' /etc/os-release && grep -qx 'VERSION_ID="12"' /etc/os-release
} 2>/dev/null

# Installs any of the packages that are missing, on Debian 12. Elsewhere it only names them.
need_packages() {
  local package missing=() sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  if ((${#missing[@]} == 0)); then return; fi
  if ! is_debian_12; then
    echo "dev: this is not Debian 12, so nothing is installed for you. Make sure that you have" \
      "your system's equivalents of: ${missing[*]}" >&2
    return
  fi
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "dev: sudo is not available. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    sudo=(sudo)
  fi
  echo "dev: installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Unpacks a package into build/NAME. Installing it would start a server on an open port.
need_unpacked() {
  if [[ -d build/$1/usr ]] || ! is_debian_12; then return; fi
  local lists=(-qq -o "Dir::State::Lists=$PWD/build/$1" -o Dir::Cache::pkgcache=
    -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User=root)
  mkdir -p "build/$1/partial"
  apt-get "${lists[@]}" update
  (cd "build/$1" && apt-get "${lists[@]}" download "$1" && dpkg-deb --extract "$1"_*.deb .)
}

# need_venv NAME REQUIREMENTS makes build/venv-NAME, again whenever the requirements change.
need_venv() {
  local venv=build/venv-$1 python=python3
  if cmp -s "$2" "$venv/requirements.txt"; then return; fi
  need_packages ca-certificates python3-venv
  if is_debian_12; then python=/usr/bin/python3; fi
  echo "dev: installing $2 into $venv" >&2
  "$python" -m venv --clear "$venv" &&
    "$venv/bin/pip" install --quiet --requirement "$2" &&
    cp "$2" "$venv/requirements.txt"
}

# need_reference NAME puts the speech models' own code in build/reference, with build/venv-NAME's pip.
need_reference() {
  local requirements=tests/reference/requirements.txt folder=build/reference
  if cmp -s "$requirements" "$folder/requirements.txt"; then return; fi
  echo "dev: installing $requirements into $folder" >&2
  rm -rf "$folder"
  "build/venv-$1/bin/pip" install --quiet --no-deps --no-compile --target "$folder" \
    --requirement "$requirements"
  cp "$requirements" "$folder"
}

# need_conda NAME PACKAGES... makes build/conda-NAME, with conda-forge's current packages.
need_conda() {
  local folder=$PWD/build/conda-$1
  if [[ -f $folder/packages && $(<"$folder/packages") == "${*:2}" ]]; then return; fi
  if ! command -v micromamba >/dev/null; then
    echo "dev: this needs micromamba, to install from conda-forge: ${*:2}" >&2
    exit 1
  fi
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${@:2}"
  echo "${*:2}" >"$folder/packages"
}

apt_sources() {
  find /etc/apt -maxdepth 2 -size +0 \( -name sources.list -o -name debian.sources \)
}

# Unpacks Debian's ARM64 libraries into build/sysroot-arm64, from this machine's own apt sources.
need_arm64_sysroot() {
  local sysroot=build/sysroot-arm64 packages="${LIBRARY_PACKAGES[*]} libstdc++-12-dev" link sources
  need_packages mmdebstrap qemu-user
  if [[ $(uname -m) != aarch64 ]]; then need_packages g++-aarch64-linux-gnu; fi
  if [[ -f $sysroot/packages && $(<"$sysroot/packages") == "$packages" ]]; then return; fi
  echo "dev: unpacking ARM64 libraries into $sysroot" >&2
  rm -rf "$sysroot"
  mkdir -p "$sysroot"
  mapfile -t sources < <(apt_sources)
  if ! is_debian_12; then sources=(); fi
  # Nothing is run from the packages, so this needs neither root nor binfmt.
  mmdebstrap --quiet --mode=chrootless --variant=extract --arch=arm64 --include="$packages" \
    bookworm "$sysroot" "${sources[@]}"
  # Absolute links are redirected, since they would lead out of the sysroot.
  find "$sysroot" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  echo "$packages" >"$sysroot/packages"
}
