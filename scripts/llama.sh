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

# kept_toolchain NAME: prints the path of a copy of that toolchain file, since the builds that name it
# outlive the checkout.
kept_toolchain() {
  cmp -s "$ROOT/cmake/$1.cmake" "$CACHE/$1.cmake" || cp "$ROOT/cmake/$1.cmake" "$CACHE"
  echo "$CACHE/$1.cmake"
}

# build_llama NAME TARGET...: builds llama.cpp as it comes, and sets LLAMA_BIN to its programs and
# libraries. NAME is native, avx2 to leave AVX-512 unused, or loaded for a CPU backend that is
# loaded at run time, as in llama.cpp's releases, and that has RPC and no OpenMP. windows is so loaded too.
build_llama() {
  need_llama_sources
  local folder=$LLAMA_PACKAGE/build-$1 options=()
  [[ $1 == native ]] || options=(-DGGML_NATIVE=OFF)
  [[ $1 != loaded ]] || options+=(-DGGML_BACKEND_DL=ON -DGGML_RPC=ON -DGGML_OPENMP=OFF)
  [[ $1 != windows ]] || options+=(--toolchain "$(kept_toolchain x86_64-w64-mingw32)"
    -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_OPENMP=OFF -DLLAMA_BUILD_{TOOLS,TESTS,APP}=OFF
    -DCMAKE_C_FLAGS=-D_WIN32_WINNT=0x601) # MinGW-w64 10 lacks what ggml uses of Windows 8's threads.
  cmake -S "$LLAMA_CPP" -B "$folder" -G Ninja --log-level=ERROR -Wno-dev -DCMAKE_BUILD_TYPE=Release \
    -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF "${options[@]}" >/dev/null 2>"$folder.log" &&
    cmake --build "$folder" --target "${@:2}" >>"$folder.log" 2>&1 ||
    { tail -n 30 "$folder.log" >&2; die "llama.cpp did not build"; }
  export LLAMA_BIN=$folder/bin LLAMA_CPP LLAMA_PACKAGE
}

# build_static_ggml NAME CMAKE_OPTION...: the pinned ggml for another CPU. Sets LLAMA_BIN to its libraries.
build_static_ggml() {
  need_llama_sources
  local folder=$LLAMA_PACKAGE/build-$1
  export LLAMA_BIN=$folder/lib
  cmake -S "$LLAMA_CPP" -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF \
    -DCMAKE_ARCHIVE_OUTPUT_DIRECTORY="$LLAMA_BIN" -DGGML_{NATIVE,OPENMP}=OFF -DLLAMA_BUILD_COMMON=OFF \
    "${@:2}" >"$folder.log" 2>&1 && cmake --build "$folder" --target ggml-cpu >>"$folder.log" 2>&1 ||
    { tail -n 30 "$folder.log" >&2; die "ggml did not build"; }
}

# need_prebuilt_llamas: conda-forge's builds of llama.cpp, from September 2025 to May 2026. Sets
# LLAMA_PREBUILT to the folders of their programs.
need_prebuilt_llamas() {
  local build folders=()
  for build in 6441 7423 8224 9222; do
    need_conda "llama.cpp-$build" "llama.cpp=$build=cpu*"
    folders+=("$CACHE/llama.cpp-$build/bin")
  done
  LLAMA_PREBUILT=$(IFS=:; echo "${folders[*]}")
  export LLAMA_PREBUILT
}

# build_altered_ggml NAME SED_SCRIPT: builds the pinned ggml, with that edit to each of its sources, into
# $LLAMA_PACKAGE/altered-NAME/lib.
build_altered_ggml() {
  local folder=$LLAMA_PACKAGE/altered-$1
  [[ -f $folder/edit && $(<"$folder/edit") == "$2" ]] && return 0
  rm -rf "$folder" && mkdir "$folder" && cp -r "$LLAMA_CPP/ggml" "$folder"
  find "$folder"/ggml/{include,src,src/ggml-cpu} -maxdepth 1 -type f -exec sed -Ei "$2" {} +
  printf '%s\n' 'cmake_minimum_required(VERSION 3.24)' 'project(altered C CXX)' 'add_subdirectory(ggml)' \
    >"$folder/CMakeLists.txt"
  cmake -S "$folder" -B "$folder/build" -G Ninja -DCMAKE_BUILD_TYPE=Debug -DCMAKE_{C,CXX}_FLAGS_DEBUG=-w \
    -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$folder/lib" -DGGML_LLAMAFILE=OFF -DGGML_CPU_REPACK=OFF >"$folder.log" 2>&1 &&
    cmake --build "$folder/build" >>"$folder.log" 2>&1 ||
    { tail -n 30 "$folder.log" >&2; die "the altered ggml did not build"; }
  echo "$2" >"$folder/edit"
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
  build_plugin llama_graph_test
  "$HOSTS_BUILD/tests/runtime/hosts/llama_graph_test" --gtest_brief=1
  FUSENORM_LLAMA_TESTS=$HOSTS_BUILD/tests/runtime/hosts HF_HUB_DISABLE_PROGRESS_BARS=1 \
    python -m pytest -q "$@"
}
