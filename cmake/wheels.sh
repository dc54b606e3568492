# shellcheck shell=bash
# ./dev wheels. Sourced from the project's root, after cmake/install.sh.

# Prints the Debian package of each library that a program loads, and of those that these load. It
# looks among this machine's own libraries, whose packages have the same names on both architectures.
packages_loaded_by() {
  local libraries name
  libraries=/usr/lib/$(uname -m)-linux-gnu
  for name in $(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(lib.*\)\]/\1/p'); do
    echo "$libraries/$name"
    ldd "$libraries/$name" | awk '$2 == "=>" {print $3}'
  done | sed 's|.*/|*/|' | sort -u | xargs dpkg-query --search | cut -d: -f1
}

# pack_wheel ARCH FOLDER_OF_PROGRAMS [SYSROOT] writes that architecture's wheel into build/wheels.
# SYSROOT must be an absolute path.
pack_wheel() {
  local arch=$1 work=$PWD/build/wheel-$1 tools=$PWD/build/venv-wheels/bin program package search=()
  need_venv wheels cmake/requirements-wheels.txt
  rm -rf "$work" build/wheels/lanewise-*"_$arch.whl"
  mkdir -p build/wheels "$work"/files/{bin,licenses}
  for program in lanewise-server lanewise; do
    "$arch-linux-gnu-strip" -o "$work/files/bin/$program" "$2/$program"
    packages_loaded_by "$2/$program" >>"$work/packages"
  done
  # The wheel needs the licences of the libraries that it carries, and of these header-only ones.
  printf '%s\n' libcli11-dev libonnx-dev libxxhash-dev nlohmann-json3-dev >>"$work/packages"
  sort -u "$work/packages" | while read -r package; do
    cp "/usr/share/doc/$package/copyright" "$work/files/licenses/$package"
  done
  cp -rL /usr/share/common-licenses "$work/files/licenses/"

  LANEWISE_WHEEL_FILES=$work/files LANEWISE_WHEEL_ARCH=$arch \
    "$tools/pip" wheel --quiet --no-deps --wheel-dir "$work" .
  if [[ -n ${3:-} ]]; then search=(--ldpaths "$3/usr/lib/$arch-linux-gnu:$3/lib/$arch-linux-gnu"); fi
  # auditwheel copies the libraries in, and gives the wheel the oldest manylinux tag that fits.
  PATH=$tools:$PATH auditwheel repair "${search[@]}" --wheel-dir "$work/repaired" "$work"/*.whl
  mv "$work"/repaired/*.whl build/wheels/
  rm -rf "$work"
}

# Unpacks Debian 13's C and C++ runtimes into build/runtime-ARCH, to run a wheel's programs against.
need_other_runtime() {
  local folder=build/runtime-$1 arch=amd64
  if [[ -f $folder/unpacked ]]; then return; fi
  if [[ $1 == aarch64 ]]; then arch=arm64; fi
  need_packages mmdebstrap qemu-user
  rm -rf "$folder"
  mmdebstrap --quiet --mode=chrootless --variant=extract --arch="$arch" \
    --include=libstdc++6,zlib1g trixie "$folder"
  touch "$folder/unpacked"
}
