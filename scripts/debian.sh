# Files from Debian's archive that are not to be installed: another architecture's packages, and
# sources. The machine's own package database stays as it is. Source it after lib.sh.
# shellcheck shell=bash

# private_apt FOLDER OPTION...: sets APT to an apt-get that keeps its lists there, and fetches them.
private_apt() {
  mkdir -p "$1/lists/partial"
  APT=(apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o Dir::State::status=/dev/null
    -o "APT::Sandbox::User=$(id -un)" "${@:2}")
  "${APT[@]}" update >&2
}

# need_debian_source PACKAGE: unpacks Debian 13's sources of it into $CACHE/PACKAGE-source.
need_debian_source() {
  local folder=$CACHE/$1-source mirror work
  [[ -d $folder ]] && return 0
  say "unpacking Debian 13's sources of $1"
  need_packages xz-utils
  ((EUID != 0)) || apt-get update -qq >&2
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mkdir -p "$CACHE"
  work=$(mktemp -d "$CACHE/download.XXXX")
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
  private_apt "$work" -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
  (cd "$work" && "${APT[@]}" source --tar-only "$1" >&2)
  mkdir "$work/source"
  tar -xf "$work"/*.orig.tar.?z -C "$work/source" --strip-components=1
  mv "$work/source" "$folder"
  rm -r "$work"
}

# need_arm64: Debian's cross-compiler and QEMU, and the libraries in FUSENORM_SYSROOT unless that is
# the user's own.
need_arm64() {
  need_packages cmake ninja-build g++-aarch64-linux-gnu qemu-user
  export FUSENORM_SYSROOT=${FUSENORM_SYSROOT:-$CACHE/sysroot-arm64}
  local packages=(libhwy-dev libhwy1 libtbb-dev libtbb12 libtbbmalloc2 libtbbbind-2-5 libgtest-dev
    libgmock-dev libbenchmark-dev libbenchmark1debian nlohmann-json3-dev libcli11-dev)
  local root=$FUSENORM_SYSROOT package
  [[ $root != "$CACHE"/* || (-f $root/.unpacked && $(<"$root/.unpacked") == "${packages[*]}") ]] && return
  say "unpacking arm64 packages into $root: ${packages[*]}"
  rm -rf "$root"
  private_apt "$root/apt" -o APT::Architecture=arm64 -o APT::Architectures=arm64
  (cd "$root/apt" && "${APT[@]}" download "${packages[@]}")
  for package in "$root"/apt/*.deb; do dpkg -x "$package" "$root"; done
  rm -rf "$root/apt"
  echo "${packages[*]}" >"$root/.unpacked"
}
