# Builds with a compiler other than the default, or for another platform. Source it after lib.sh.
# Each use_* function installs a toolchain and sets:
#   BUILD      its build folder, named after its version, since CMake cannot change compiler in one
#   COMPILER   a pattern for the name and version that the compiler writes into its objects
#   OPTIONS    its CMake options
# shellcheck shell=bash

NEWEST_LIBRARIES=('libhwy>=1.4' tbb-devel nlohmann_json cli11 gtest gmock)

# use_newest gcc|clang: conda-forge's newest, with its libraries, and with warnings as errors.
use_newest() {
  local cc=$1 cxx=g++ package=gxx version prefix=$CACHE/newest-$1
  [[ $cc == gcc ]] || cxx=clang++ package=clangxx
  # Asked each time: without a version, the first install would stay for good.
  version=$(conda_forge search --json $package | grep -oP '"version": *"\K[0-9.]+(?=")' |
    sort -V | tail -n 1) || die "conda-forge gave no version of $package"
  need_packages cmake ninja-build binutils
  need_conda "newest-$cc" "$package=$version" "${NEWEST_LIBRARIES[@]}"
  BUILD=$ROOT/build/$cc-$version COMPILER="$cc.* $version"
  OPTIONS=(-DCMAKE_C_COMPILER="$prefix/bin/$cc" -DCMAKE_CXX_COMPILER="$prefix/bin/$cxx"
    -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_RPATH="$prefix/lib"
    -DCMAKE_IGNORE_PREFIX_PATH='/;/usr;/usr/local' -DCMAKE_COMPILE_WARNING_AS_ERROR=ON)
}

# use_debian CC CXX: one of Debian's numbered compilers, such as gcc-12 and g++-12.
use_debian() {
  need_packages "${TEST_PACKAGES[@]}" "${2/clang++/clang}"
  BUILD=$ROOT/build/$1 COMPILER="${1%-*}.* ${1##*-}\."
  OPTIONS=(-DCMAKE_C_COMPILER="$1" -DCMAKE_CXX_COMPILER="$2")
}

# use_zig TRIPLE SYSTEM: Zig's Clang, libc++ and C library for that platform. Of the libraries built
# for this machine only the headers serve, and GoogleTest is compiled from Debian's sources.
use_zig() {
  need_packages cmake ninja-build binutils file googletest
  need_python ziglang
  need_conda newest-libraries "${NEWEST_LIBRARIES[@]}"
  local zig version tools tool
  zig=$(python -c 'import ziglang; print(ziglang.__path__[0])')/zig
  version=$("$zig" version)
  # CMake and ccache want each tool as one program. Zig's defaults are debug information and, when
  # not optimizing, a sanitizer.
  tools=$CACHE/zig-$version/$1
  mkdir -p "$tools"
  for tool in {cc,c++}" -target $1 -g0 -fno-sanitize=undefined" ar ranlib; do
    printf '#!/bin/sh\nexec "%s" %s "$@"\n' "$zig" "$tool" >"$tools/${tool%% *}"
  done
  chmod +x "$tools"/*
  export CCACHE_COMPILERTYPE=clang CCACHE_COMPILERCHECK="string:zig $version $1"
  export ZIG_GLOBAL_CACHE_DIR=$CACHE/zig-$version/cache
  BUILD=$ROOT/build/zig-$version-$1 COMPILER=clang
  OPTIONS=(-DCMAKE_SYSTEM_NAME="$2" -DCMAKE_SYSTEM_PROCESSOR="${1%%-*}"
    -DCMAKE_C_COMPILER="$tools/cc" -DCMAKE_CXX_COMPILER="$tools/c++"
    -DCMAKE_AR="$tools/ar" -DCMAKE_RANLIB="$tools/ranlib"
    -DCMAKE_PREFIX_PATH="$CACHE/newest-libraries" -DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest)
}

configure() {
  cmake -S "$ROOT" --preset release -B "$BUILD" --log-level=WARNING "${OPTIONS[@]}" "$@" >/dev/null
}

# Fails unless COMPILER made every object of the kernels.
expect_compiler() {
  local makers
  makers=$(readelf -p .comment "$BUILD/runtime/libfusenorm_kernels.a" |
    sed -n 's/^ *\[ *[0-9a-f]*\] *//p' | sort -u)
  ! grep -qvi "$COMPILER" <<<"$makers" || die "wanted '$COMPILER', but the compiler was: $makers"
  say "compiled by $makers"
}

# run_tests [CTEST_OPTION...]: fails too if only the baseline can run, since it checks no hash.
run_tests() {
  expect_compiler
  ctest --test-dir "$BUILD" --output-on-failure --no-tests=error "$@"
  [[ $("$BUILD/tests/norm_test" '--gtest_filter=-*') != *"SIMD target: baseline"* ]] ||
    die "this build finds no SIMD target on this CPU, so no hash was checked"
}

# test_norms [CMAKE_OPTION...]: the norm tests, hashes included, on each target that the CPU has.
test_norms() {
  configure "$@"
  cmake --build "$BUILD" --target norm_test >&2
  run_tests -R '^norm\.'
}

test_suite() {
  configure
  cmake --build "$BUILD" >&2
  run_tests
}
