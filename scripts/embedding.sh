# Builds the Python package and the adapters, for the checks and benchmarks that put fusenorm inside
# a host. Source it after lib.sh.
# shellcheck shell=bash

source "$ROOT/scripts/hosts.sh"
# The names that CMake would choose and pip would not, so that ccache knows them for the same.
export CC=${CC:-cc} CXX=${CXX:-c++}
HOSTS_BUILD=$ROOT/build/hosts

# need_fusenorm: installs this checkout's Python package into build/site, and puts that on
# PYTHONPATH. Its objects are kept in build/wheel, so that doing it again takes seconds.
need_fusenorm() {
  need_packages "${BUILD_PACKAGES[@]}"
  need_python scikit_build_core nanobind patchelf numpy pytest
  rm -rf "$ROOT/build/site"
  python -m pip install -q --no-build-isolation --no-deps --no-compile --target "$ROOT/build/site" \
    -C build-dir=build/wheel -C cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON "$ROOT" >&2
  export PYTHONPATH=$ROOT/build/site
}

# What tests/runtime/hosts/torch/published.py needs: two photographs and a voice.
need_published_models() {
  need_packages espeak-ng
  need_python torch transformers sentence-transformers scikit-learn pillow
}

# build_for_host TARGET [CMAKE_OPTION...]: builds in HOSTS_BUILD, which keeps earlier options.
build_for_host() {
  local target=$1
  shift
  need_packages "${TEST_PACKAGES[@]}"
  cmake -S "$ROOT" --preset release -B "$HOSTS_BUILD" --log-level=WARNING \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@" >/dev/null
  cmake --build "$HOSTS_BUILD" --target "$target" >&2
}

# Each of these installs its host, and builds TARGET into HOSTS_BUILD/tests/runtime/hosts.
build_for_ggml() {
  need_ggml
  build_for_host "$1" -DGGML_INCLUDE="$GGML_INCLUDE" -DGGML_LIB="$GGML_LIB"
}
build_for_mpi() {
  need_packages libopenmpi-dev openmpi-bin
  build_for_host "$1" -DFUSENORM_TEST_MPI=ON
}

# Sets FUSENORM_ONNXRUNTIME to the custom-op library.
build_for_onnxruntime() {
  need_onnxruntime
  need_python onnx huggingface_hub sympy
  build_for_host fusenorm_onnxruntime -DFUSENORM_BUILD_ONNXRUNTIME=ON \
    -DONNXRUNTIME_INCLUDE_DIR="$ONNXRUNTIME_INCLUDE"
  export FUSENORM_ONNXRUNTIME=$HOSTS_BUILD/runtime/hosts/onnxruntime/libfusenorm_onnxruntime.so
}

# run_ranks COUNT PROGRAM: on this machine, over shared memory, also as root in a container.
run_ranks() {
  mpirun --allow-run-as-root --oversubscribe --mca btl self,vader \
    --mca btl_vader_single_copy_mechanism none -n "$@"
}

# check_samples HOST: compiles or runs the docs' samples that need HOST, or else `core` for the rest.
check_samples() {
  need_fusenorm
  build_for_host fusenorm
  FUSENORM_LIBRARY=$HOSTS_BUILD/runtime/libfusenorm.a SAMPLES_HOST=$1 \
    python -m pytest "$ROOT/tests/docs"
}
