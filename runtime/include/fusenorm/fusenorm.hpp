// Header-only C++20 over fusenorm.h: typed operands, an owning pool, and exceptions for statuses.

#ifndef FUSENORM_FUSENORM_HPP_
#define FUSENORM_FUSENORM_HPP_

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "fusenorm/fusenorm.h"

namespace fusenorm {

class Error : public std::runtime_error {
 public:
  Error(fusenorm_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  fusenorm_status status() const { return status_; }

 private:
  fusenorm_status status_;
};

// Throws Error, with this thread's last message, unless the status is FUSENORM_OK.
inline void Check(fusenorm_status status) {
  if (status != FUSENORM_OK) throw Error(status, fusenorm_last_error());
}

inline std::string_view TargetName() {
  const char* name = nullptr;
  Check(fusenorm_target(&name));
  return name;
}

// Owns a fusenorm_pool, and converts to one wherever a function takes it.
class ThreadPool {
 public:
  // oneTBB threads; 0 means every core this process may use.
  explicit ThreadPool(size_t threads = 0) {
    fusenorm_pool* pool = nullptr;
    Check(fusenorm_pool_create(threads, &pool));
    pool_.reset(pool);
  }

  // The host's own threads.
  ThreadPool(fusenorm_parallel_for parallel_for, void* host, size_t threads) {
    fusenorm_pool* pool = nullptr;
    Check(fusenorm_pool_wrap(parallel_for, host, threads, &pool));
    pool_.reset(pool);
  }

  size_t threads() const { return fusenorm_pool_threads(pool_.get()); }
  operator fusenorm_pool*() const { return pool_.get(); }  // NOLINT(google-explicit-constructor)

 private:
  std::unique_ptr<fusenorm_pool, void (*)(fusenorm_pool*)> pool_{nullptr, fusenorm_pool_destroy};
};

template <class T>
fusenorm_input Input(const T* data, fusenorm_type type, size_t stride = 0) {
  return {data, type, stride};
}
inline fusenorm_input Input(const float* data, size_t stride = 0) {
  return {data, FUSENORM_F32, stride};
}
template <class T>
fusenorm_output Output(T* data, fusenorm_type type, size_t stride = 0) {
  return {data, type, stride};
}
inline fusenorm_output Output(float* data, size_t stride = 0) {
  return {data, FUSENORM_F32, stride};
}

inline void Run(const fusenorm_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run(&args, pool));
}
inline void Run(const fusenorm_channel_args& args, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_channels(&args, pool));
}
inline void RunShard(const fusenorm_args& args, size_t index, size_t count) {
  Check(fusenorm_run_shard(&args, index, count));
}
inline fusenorm_prepared Prepare(const fusenorm_args& args) {
  fusenorm_prepared prepared;
  Check(fusenorm_prepare(&args, &prepared));
  return prepared;
}
inline void Run(const fusenorm_prepared& prepared, const void* x, const void* residual, void* sum,
                void* y, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_run_prepared(&prepared, x, residual, sum, y, pool));
}
inline void WeightNorm(size_t rows, size_t cols, fusenorm_input v, fusenorm_input g,
                       fusenorm_output w, fusenorm_pool* pool = nullptr) {
  Check(fusenorm_weight_norm(rows, cols, v, g, w, pool));
}

namespace detail {

inline void CheckLength(const char* name, size_t length, size_t expected) {
  if (length == expected) return;
  throw Error(FUSENORM_INVALID_ARGUMENT, std::string(name) + " has " + std::to_string(length) +
                                             " elements; it needs " + std::to_string(expected));
}

// An empty span is an absent operand.
inline fusenorm_input Optional(const char* name, std::span<const float> values, size_t expected) {
  if (values.empty()) return {};
  CheckLength(name, values.size(), expected);
  return Input(values.data());
}

inline fusenorm_args DenseArgs(fusenorm_kind kind, std::span<const float> x, size_t cols,
                               std::span<const float> weight, std::span<float> y, float eps) {
  const size_t rows = cols == 0 ? 0 : x.size() / cols;
  if (rows * cols != x.size()) {
    throw Error(FUSENORM_INVALID_ARGUMENT, "x has " + std::to_string(x.size()) +
                                               " elements, which is not a multiple of cols, " +
                                               std::to_string(cols));
  }
  CheckLength("y", y.size(), x.size());
  fusenorm_args args = fusenorm_args_init(kind, rows, cols, eps);
  args.x = Input(x.data());
  args.weight = Optional("weight", weight, cols);
  args.y = Output(y.data());
  return args;
}

}  // namespace detail

inline void ComputeMoments(const fusenorm_args& args, std::span<fusenorm_moments> moments,
                           fusenorm_pool* pool = nullptr) {
  detail::CheckLength("moments", moments.size(), args.rows * (args.groups == 0 ? 1 : args.groups));
  Check(fusenorm_compute_moments(&args, moments.data(), pool));
}

inline void MergeMoments(std::span<fusenorm_moments> into, std::span<const fusenorm_moments> from) {
  detail::CheckLength("from", from.size(), into.size());
  Check(fusenorm_merge_moments(into.data(), from.data(), into.size()));
}

// Shorthands for dense float32 rows of `cols`, with lengths checked. Weight and bias may be empty.
inline void LayerNorm(std::span<const float> x, size_t cols, std::span<const float> weight,
                      std::span<const float> bias, std::span<float> y, float eps = 1e-5f,
                      fusenorm_pool* pool = nullptr) {
  fusenorm_args args = detail::DenseArgs(FUSENORM_LAYER_NORM, x, cols, weight, y, eps);
  args.bias = detail::Optional("bias", bias, cols);
  Run(args, pool);
}

inline void RmsNorm(std::span<const float> x, size_t cols, std::span<const float> weight,
                    std::span<float> y, float eps = 1e-6f, fusenorm_pool* pool = nullptr) {
  Run(detail::DenseArgs(FUSENORM_RMS_NORM, x, cols, weight, y, eps), pool);
}

// The same for a channel norm: `args` gives the kind, layout, shape and options.
inline void ChannelNorm(fusenorm_channel_args args, std::span<const float> x,
                        std::span<const float> weight, std::span<const float> bias,
                        std::span<float> y, fusenorm_pool* pool = nullptr) {
  detail::CheckLength("x", x.size(), args.batch * args.channels * args.spatial);
  detail::CheckLength("y", y.size(), x.size());
  args.x = Input(x.data());
  args.weight = detail::Optional("weight", weight, args.channels);
  args.bias = detail::Optional("bias", bias, args.channels);
  args.y = Output(y.data());
  Run(args, pool);
}

}  // namespace fusenorm

#endif  // FUSENORM_FUSENORM_HPP_
