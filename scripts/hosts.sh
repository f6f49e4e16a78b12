# Installs the libraries that the adapters plug into and the benchmark compares with. Source it after
# lib.sh. Each function fails if its library cannot be had, and otherwise sets the variables named.
# shellcheck shell=bash disable=SC2034

site_packages() { python -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

# ONNXRUNTIME_INCLUDE holds onnxruntime_c_api.h, and ONNXRUNTIME_LIB holds libonnxruntime.so.
# The newest library is the wheel's, which has no headers. Older headers work with it, since its C
# API only grows.
need_onnxruntime() {
  need_python onnxruntime &&
    need_conda onnxruntime-headers --no-deps 'onnxruntime-cpp=1.24.2=*cpu' || return 1
  ONNXRUNTIME_INCLUDE=$CACHE/onnxruntime-headers/include/onnxruntime/core/session
  ONNXRUNTIME_LIB=$CACHE/onnxruntime-lib
  local library=("$(site_packages)"/onnxruntime/capi/libonnxruntime.so.*)
  [[ -f $library ]] && mkdir -p "$ONNXRUNTIME_LIB" &&
    ln -sf "$library" "$ONNXRUNTIME_LIB/libonnxruntime.so.1" &&
    ln -sf "$library" "$ONNXRUNTIME_LIB/libonnxruntime.so"
}

# GGML_INCLUDE holds ggml.h and llama.h; GGML_LIB holds libggml-base, libggml-cpu, libggml and
# libllama. pip compiles them for this CPU, which takes several minutes the first time.
need_ggml() {
  need_packages g++ cmake ninja-build && need_python llama-cpp-python || return 1
  GGML_INCLUDE=$(site_packages)/include
  GGML_LIB=$(site_packages)/llama_cpp/lib
  [[ -f $GGML_INCLUDE/ggml.h && -f $GGML_LIB/libggml-cpu.so ]]
}

# The same variables, for b9222: its ggml_set_output does not keep the memory beneath a view.
need_old_ggml() {
  need_conda ggml-headers --no-deps 'llama.cpp=9222=cpu*' || return 1
  GGML_INCLUDE=$CACHE/ggml-headers/include
  GGML_LIB=$CACHE/ggml-headers/lib
}

# ONEDNN_INCLUDE holds oneapi/dnnl/dnnl.hpp, and ONEDNN_LIB holds libdnnl.so.
need_onednn() {
  need_conda onednn 'onednn=3.13.4=omp*' || return 1
  ONEDNN_INCLUDE=$CACHE/onednn/include
  ONEDNN_LIB=$CACHE/onednn/lib
}

# TORCH_INCLUDE holds ATen/, and TORCH_LIB holds libtorch_cpu.so.
need_torch() {
  need_python torch || return 1
  TORCH_INCLUDE=$(site_packages)/torch/include
  TORCH_LIB=$(site_packages)/torch/lib
}
