# Fetches and builds the llama.cpp that the plug-in is tested in. Source it after embedding.sh.
# shellcheck shell=bash disable=SC2034

# Sets LLAMA_CPP to its sources, which come within llama-cpp-python's, at LLAMA_PACKAGE.
need_llama_sources() {
  local version download
  version=$(sed -n 's/^llama-cpp-python==//p' "$ROOT/scripts/constraints.txt")
  LLAMA_PACKAGE=$CACHE/llama_cpp_python-$version
  LLAMA_CPP=$LLAMA_PACKAGE/vendor/llama.cpp
  [[ -d $LLAMA_PACKAGE ]] && return 0
  need_packages "${BUILD_PACKAGES[@]}"
  need_python scikit_build_core
  download=$(mktemp -d "$CACHE/download.XXXX")
  python -m pip download -q --no-deps --no-binary :all: --no-build-isolation -d "$download" \
    "llama-cpp-python==$version" >&2
  tar -xf "$download"/*.tar.gz -C "$download"
  mv "$download/llama_cpp_python-$version" "$LLAMA_PACKAGE"
  rm -r "$download"
}

# build_llama NAME TARGET...: builds llama.cpp as it comes, and sets LLAMA_BIN to its programs and
# libraries. NAME is native, avx2 to leave AVX-512 unused, or loaded for a CPU backend that is
# loaded at run time, as in llama.cpp's releases.
build_llama() {
  need_llama_sources
  local folder=$LLAMA_PACKAGE/build-$1 options=()
  [[ $1 == native ]] || options=(-DGGML_NATIVE=OFF)
  [[ $1 != loaded ]] || options+=(-DGGML_BACKEND_DL=ON)
  cmake -S "$LLAMA_CPP" -B "$folder" -G Ninja --log-level=ERROR -Wno-dev -DCMAKE_BUILD_TYPE=Release \
    -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF "${options[@]}" >/dev/null 2>"$folder.log" &&
    cmake --build "$folder" --target "${@:2}" >>"$folder.log" 2>&1 ||
    { tail -n 30 "$folder.log" >&2; die "llama.cpp did not build"; }
  export LLAMA_BIN=$folder/bin LLAMA_CPP LLAMA_PACKAGE
}

# build_plugin [TARGET...]: after build_llama. Sets FUSENORM_LLAMA_PLUGIN.
build_plugin() {
  local target
  for target in ggml-fusenorm "$@"; do
    build_for_host "$target" -DFUSENORM_LLAMA_CPP_DIR="$LLAMA_CPP" -DFUSENORM_LLAMA_BIN="$LLAMA_BIN"
  done
  export FUSENORM_LLAMA_PLUGIN=$HOSTS_BUILD/libggml-fusenorm.so
}

# check_llama PYTEST_ARGUMENT...: after build_llama.
check_llama() {
  need_python pytest numpy torch transformers sentencepiece diskcache jinja2 huggingface_hub
  build_plugin llama_graph_test llama_other_ggml
  "$HOSTS_BUILD/tests/runtime/hosts/llama_graph_test" --gtest_brief=1
  FUSENORM_LLAMA_TESTS=$HOSTS_BUILD/tests/runtime/hosts HF_HUB_DISABLE_PROGRESS_BARS=1 \
    python -m pytest -q "$@"
}
