#!/usr/bin/env bash
# gather.sh ROOT: adds all that the programs in ROOT/usr/bin need to run with nothing else there.
# shellcheck source=docker/target.sh
source docker/target.sh
root=$1
libraries=/usr/lib/$TRIPLET

# Adds a package's licence, and the records by which vulnerability scanners know its version.
credit() {
  local name=${1%:*}
  install -D -m 644 "/usr/share/doc/$name/copyright" "$root/usr/share/doc/$name/copyright"
  dpkg-query --status "$1" >"$root/var/lib/dpkg/status.d/$name"
  dpkg-query --control-show "$1" md5sums >"$root/var/lib/dpkg/status.d/$name.md5sums"
}

# ldd would have to run the target's loader, so this follows the ELF headers instead.
add_libraries_of() {
  local name owner
  for name in $("$TRIPLET-objdump" -p "$1" | awk '$1 == "NEEDED" {print $2}'); do
    if [[ -e $root$libraries/$name ]]; then continue; fi
    cp -L "$libraries/$name" "$root$libraries/$name"
    # dpkg knows some files under /lib, and some under /usr/lib.
    owner=$(dpkg-query --search "*/lib/$TRIPLET/$name")
    credit "${owner%%: *}"
    add_libraries_of "$libraries/$name"
  done
}

mkdir -p "$root"/{etc/ssl/certs,models,var/lib/dpkg/status.d} "$root$libraries"
mkdir -m 1777 "$root/tmp"
for program in "$root"/usr/bin/*; do add_libraries_of "$program"; done

loader=$("$TRIPLET-readelf" -l "$root/usr/bin/lanewise" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
mkdir -p "$root${loader%/*}"
ln -sr "$root$libraries/${loader##*/}" "$root$loader"

# Header-only libraries are compiled into the programs, so their packages are recorded too.
for package in "${TARGET_PACKAGES[@]}"; do credit "$(for_target "$package")"; done
cp -rL /usr/share/common-licenses "$root/usr/share/"
install -D -m 644 LICENSE "$root/usr/share/doc/lanewise/copyright"

# Adds Mozilla's root certificates, without any that the base image's owner has added.
awk 1 /usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
credit ca-certificates

cp -L /etc/debian_version /etc/os-release "$root/etc/"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
echo 'lanewise:x:65532:65532::/:/nonexistent' >"$root/etc/passwd"
echo 'lanewise:x:65532:' >"$root/etc/group"
