# Shared by ./dev and scripts/checks/: set-up of packages, builds and Python environments.
# shellcheck shell=bash

set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloads that outlive a checkout: Python environments, peers, an emulator's kernel.
CACHE=${FUSENORM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fusenorm}
BUILD_PACKAGES=(g++ cmake ninja-build libhwy-dev libtbb-dev nlohmann-json3-dev libcli11-dev)
TEST_PACKAGES=("${BUILD_PACKAGES[@]}" libgtest-dev libgmock-dev)

if command -v ccache >/dev/null; then
  export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
  export CCACHE_BASEDIR=$ROOT CCACHE_NOHASHDIR=1
fi
CORES=$(getconf _NPROCESSORS_ONLN)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$CORES}
export CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-$CORES}

say() { echo "dev: $*" >&2; }
die() { say "$@"; exit 1; }

# need_packages NAME...: installs the Debian packages that are missing. Without apt, does nothing.
need_packages() {
  command -v apt-get >/dev/null || return 0
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    sudo=(sudo)
  fi
  say "installing Debian packages: ${missing[*]}"
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# build PRESET [TARGET...]: configures and builds a CMake preset. Prints to standard error only.
build() {
  local preset=$1
  shift
  (cd "$ROOT" && cmake --preset "$preset" --log-level=WARNING >/dev/null &&
    cmake --build --preset "$preset" ${1:+--target "$@"} >&2)
}

# test_on TARGET COMMAND...: runs a GoogleTest program, perhaps through an emulator. Fails unless it
# passes and says that it ran on that SIMD target.
test_on() {
  local target=$1 log status=0
  shift
  log=$(FUSENORM_TARGET=$target "$@" --gtest_brief=1 2>&1) || status=$?
  echo "$log"
  grep -qax "SIMD target: $target" <<<"$log" || die "the tests did not run on $target"
  ((status == 0)) && grep -qaE '^\[  PASSED  \] [1-9]' <<<"$log" || die "tests failed on $target"
}

# test_kernel TARGET KERNEL COMMAND...: test_on for block_test, which must also name that int8 kernel.
test_kernel() {
  test_on "$1" "${@:3}" | tee >(cat >&2) | grep -cx "int8 kernel: $2" >/dev/null
}

# wait_for PID...: waits for them all, and fails if any did.
wait_for() {
  local pid status=0
  for pid in "$@"; do wait "$pid" || status=1; done
  return $status
}

# need_python NAME...: installs those packages, at the versions in scripts/constraints.txt, into one
# shared environment, and puts it first on PATH.
need_python() {
  if [[ ! -x $CACHE/venv/bin/pip ]]; then
    need_packages python3-venv python3-dev
    python3 -m venv "$CACHE/venv"
  fi
  export PATH=$CACHE/venv/bin:$PATH
  python -m pip install -q -c "$ROOT/scripts/constraints.txt" "$@" >&2
}

# conda_forge COMMAND ARG...: runs a conda client on that channel alone. Fails without a client.
conda_forge() {
  local client
  client=$(command -v micromamba || command -v mamba || command -v conda) ||
    { say "this needs packages from conda-forge: install micromamba, mamba or conda"; return 1; }
  "$client" "$1" --override-channels -c conda-forge "${@:2}"
}

# need_conda NAME SPEC...: installs conda-forge packages into $CACHE/NAME.
need_conda() {
  local prefix=$CACHE/$1
  shift
  [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return 0
  say "installing from conda-forge: $*"
  rm -rf "$prefix"
  conda_forge create -y -q -p "$prefix" "$@" >&2 && echo "$*" >"$prefix/.installed"
}
