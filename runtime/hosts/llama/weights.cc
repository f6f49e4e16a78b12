#include "runtime/hosts/llama/weights.h"

#include <ggml-backend-impl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <string>

#include "fusenorm/fusenorm.hpp"
#include "runtime/hosts/llama/guard.h"

namespace fusenorm::llama {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kRowsTogether = 32;  // See fusenorm_pack.

std::optional<fusenorm_type> PackedType(ggml_type type) {
  constexpr std::pair<ggml_type, fusenorm_type> kTypes[] = {
      {GGML_TYPE_Q8_0, FUSENORM_Q8_0}, {GGML_TYPE_Q4_0, FUSENORM_Q4_0},
      {GGML_TYPE_Q5_0, FUSENORM_Q5_0}, {GGML_TYPE_Q4_K, FUSENORM_Q4_K},
      {GGML_TYPE_Q5_K, FUSENORM_Q5_K}, {GGML_TYPE_Q6_K, FUSENORM_Q6_K}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  return std::nullopt;
}

// With bytes of 0 if it is not packable.
fusenorm_matrix MatrixOf(const ggml_tensor* tensor) {
  const std::optional<fusenorm_type> type = PackedType(tensor->type);
  if (!type || !ggml_is_matrix(tensor) || !ggml_is_contiguous(tensor) || ggml_is_empty(tensor))
    return {};
  fusenorm_matrix matrix = fusenorm_matrix_init(*type, tensor->ne[1], tensor->ne[0]);
  matrix.data = tensor->data;
  return fusenorm_matrix_bytes(&matrix, &matrix.bytes) == FUSENORM_OK ? matrix : fusenorm_matrix{};
}

size_t RowBytes(const fusenorm_matrix& matrix) {
  return matrix.bytes / GGML_PAD(matrix.outputs, kRowsTogether);
}

struct Buffer {
  void* mapping;
  size_t mapped_bytes;
  void* base;
  std::map<const void*, Weights> weights;  // By address.
};

Buffer& ContextOf(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

Weights* PackedWeightsUnder(const ggml_tensor* tensor) {
  Weights* weights = WeightsOf(Whole(tensor));
  return weights != nullptr && weights->layout == Weights::kPacked ? weights : nullptr;
}

// The bounds of the shared mapping of a file that holds the bytes, if one does. Its pages can be
// dropped with no loss.
std::optional<std::pair<uintptr_t, uintptr_t>> SharedMappingOf(uintptr_t begin, size_t bytes) {
  std::ifstream maps("/proc/self/maps");
  uintptr_t low = 0, high = 0;
  char dash = 0;
  for (std::string rest; maps >> std::hex >> low >> dash >> high && std::getline(maps, rest);) {
    if (low <= begin && begin + bytes <= high && rest.starts_with(" r--s")) return {{low, high}};
  }
  return std::nullopt;
}

// llama.cpp keeps the whole file resident while it loads, so a plain copy would double the memory.
void MoveIn(void* to, const void* from, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(from);
  const auto mapping = SharedMappingOf(address, bytes);
  for (size_t done = 0; done < bytes; done += kHugePage) {
    const size_t count = std::min(kHugePage, bytes - done);
    std::memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, count);
    if (!mapping) continue;
    // Reading one page may have brought back a huge page of its neighbours.
    const uintptr_t first = std::max(mapping->first, (address + done) / kHugePage * kHugePage);
    const uintptr_t end = std::min(mapping->second, GGML_PAD(address + done + count, kHugePage));
    madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
  }
}

// Calls write() while the weights, if they are packed, are plain.
template <class Write>
void WhilePlain(Weights* packed, const Write& write) {
  if (packed == nullptr) return write();
  packed->Rearrange(Weights::kPlain);
  write();
  std::copy_n(static_cast<const std::byte*>(packed->matrix.data), packed->plain_copy.size(),
              packed->plain_copy.begin());
  packed->Rearrange(Weights::kPacked);
}

void SetTensor(ggml_backend_buffer_t /*buffer*/, ggml_tensor* tensor, const void* data,
               size_t offset, size_t size) {
  Guard([&] {
    const auto lock = LockWeights();
    WhilePlain(PackedWeightsUnder(tensor),
               [&] { MoveIn(static_cast<char*>(tensor->data) + offset, data, size); });
  });
}

void GetTensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* data,
               size_t offset, size_t size) {
  Guard([&] {
    const auto lock = LockWeights();
    const char* from = static_cast<const char*>(tensor->data) + offset;
    const Weights* packed = PackedWeightsUnder(tensor);
    if (packed == nullptr) return static_cast<void>(std::memcpy(data, from, size));
    const fusenorm_matrix& matrix = packed->matrix;
    std::vector<char> row(RowBytes(matrix));
    const auto start = static_cast<size_t>(from - static_cast<const char*>(matrix.data));
    for (size_t at = start; at < start + size;) {
      Check(fusenorm_unpack(&matrix, at / row.size(), 1, Output(row.data(), matrix.type), nullptr));
      const size_t count = std::min(row.size() - at % row.size(), start + size - at);
      std::memcpy(static_cast<char*>(data) + (at - start), &row[at % row.size()], count);
      at += count;
    }
  });
}

void Clear(ggml_backend_buffer_t buffer, uint8_t value) {
  Guard([&] {
    const auto lock = LockWeights();
    std::memset(ContextOf(buffer).base, value, buffer->size);
    for (auto& [address, weights] : ContextOf(buffer).weights) {
      std::ranges::fill(weights.plain_copy, std::byte{value});
      if (weights.layout == Weights::kPacked) weights.Rearrange(Weights::kPacked);
    }
  });
}

void Free(ggml_backend_buffer_t buffer) {
  munmap(ContextOf(buffer).mapping, ContextOf(buffer).mapped_bytes);
  delete &ContextOf(buffer);
}

ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t type, size_t size) {
  const size_t bytes = size + kHugePage;
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  void* base = reinterpret_cast<void*>(GGML_PAD(reinterpret_cast<uintptr_t>(mapping), kHugePage));
#ifdef MADV_HUGEPAGE
  madvise(base, size, MADV_HUGEPAGE);  // Only a hint.
#endif
  ggml_backend_buffer_i calls{};
  calls.free_buffer = Free;
  calls.get_base = [](ggml_backend_buffer_t buffer) { return ContextOf(buffer).base; };
  calls.set_tensor = SetTensor;
  calls.get_tensor = GetTensor;
  calls.clear = Clear;
  ggml_backend_buffer_t buffer = nullptr;
  Guard([&] {
    buffer = ggml_backend_buffer_init(type, calls, new Buffer{mapping, bytes, base, {}}, size);
  });
  if (buffer == nullptr) munmap(mapping, bytes);
  return buffer;
}

}  // namespace

ggml_backend_buffer_type_t WeightsBufferType(ggml_backend_dev_t device) {
  static ggml_backend_buffer_type type = [device] {
    ggml_backend_buffer_type_i calls{};
    calls.get_name = [](ggml_backend_buffer_type_t) { return "fusenorm"; };
    calls.alloc_buffer = Allocate;
    calls.get_alignment = [](ggml_backend_buffer_type_t) -> size_t {
      return FUSENORM_MATRIX_ALIGNMENT;
    };
    calls.get_alloc_size = [](ggml_backend_buffer_type_t, const ggml_tensor* tensor) {
      return std::max(ggml_nbytes(tensor), MatrixOf(tensor).bytes);
    };
    // Or the CPU's device, which is our backend's too, would not take it.
    calls.is_host = [](ggml_backend_buffer_type_t) { return true; };
    return ggml_backend_buffer_type{calls, device, nullptr};
  }();
  return &type;
}

bool IsPackable(const ggml_tensor* tensor) { return MatrixOf(tensor).bytes != 0; }

std::unique_lock<std::mutex> LockWeights() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

void Weights::Rearrange(Layout to, size_t index, size_t count) const {
  const size_t row_bytes = RowBytes(matrix);
  std::vector<std::byte> copy(kRowsTogether * row_bytes);
  const size_t groups = matrix.bytes / copy.size();
  for (size_t group = groups * index / count; group < groups * (index + 1) / count; ++group) {
    const size_t first = group * kRowsTogether,
                 rows = std::min(kRowsTogether, matrix.outputs - first);
    std::byte* place = static_cast<std::byte*>(matrix.data) + first * row_bytes;
    if (to == kPacked) {
      std::memcpy(copy.data(), place, rows * row_bytes);
      Check(fusenorm_pack(&matrix, first, rows, Input(copy.data(), matrix.type), nullptr));
    } else {
      Check(fusenorm_unpack(&matrix, first, rows, Output(copy.data(), matrix.type), nullptr));
      std::memcpy(place, copy.data(), rows * row_bytes);
    }
  }
}

std::byte* Weights::PlainCopy() {
  if (plain_copy.empty()) {
    plain_copy.resize(matrix.outputs * RowBytes(matrix));
    Check(fusenorm_unpack(&matrix, 0, matrix.outputs, Output(plain_copy.data(), matrix.type),
                          nullptr));
  }
  return plain_copy.data();
}

Weights* WeightsOf(const ggml_tensor* tensor) {
  if (tensor->buffer == nullptr || tensor->buffer->iface.free_buffer != Free ||
      tensor->view_src != nullptr || tensor->op != GGML_OP_NONE) {
    return nullptr;
  }
  std::map<const void*, Weights>& all = ContextOf(tensor->buffer).weights;
  if (const auto found = all.find(tensor->data); found != all.end()) return &found->second;
  const fusenorm_matrix matrix = MatrixOf(tensor);
  return matrix.bytes == 0 ? nullptr : &(all[tensor->data] = {matrix, Weights::kUndecided, {}});
}

}  // namespace fusenorm::llama
