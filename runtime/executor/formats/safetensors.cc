// Parses a safetensors header, and checks it against the size of the file.

#include "runtime/executor/formats/safetensors.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

#include "runtime/executor/formats/json.h"
#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr std::string_view kMetadata = "__metadata__";
constexpr const char* kCutDownload = "the download may be incomplete";

// 0 for an unknown type.
size_t ElementBits(std::string_view dtype) {
  constexpr std::pair<std::string_view, size_t> kBits[] = {
      {"F64", 64}, {"F32", 32}, {"F16", 16}, {"BF16", 16}, {"I64", 64},
      {"I32", 32}, {"I16", 16}, {"I8", 8},   {"U64", 64},  {"U32", 32},
      {"U16", 16}, {"U8", 8},   {"BOOL", 8}, {"C64", 64},  {"F4", 4}};
  for (const auto& [name, bits] : kBits) {
    if (dtype == name) return bits;
  }
  if (dtype.starts_with("F8_")) return 8;
  return dtype.starts_with("F6_") ? 6 : 0;
}

std::optional<fusenorm_type> FloatType(std::string_view dtype) {
  if (dtype == "F32") return FUSENORM_F32;
  if (dtype == "F16") return FUSENORM_F16;
  if (dtype == "BF16") return FUSENORM_BF16;
  return std::nullopt;
}

[[noreturn]] void FailTensor(const InputFile& file, std::string_view name,
                             const std::string& problem) {
  Fail(FUSENORM_BAD_FILE, "%s: tensor %s %s", file.path().c_str(), Printable(name).c_str(),
       problem.c_str());
}

uint64_t ReadHeaderLength(const InputFile& file) {
  const char* path = file.path().c_str();
  if (file.size() <= kLengthBytes) {
    Fail(FUSENORM_BAD_FILE, "%s is truncated: it has only %zu bytes; %s", path, size_t{file.size()},
         kCutDownload);
  }
  uint64_t length = 0;
  file.Read(0, kLengthBytes, &length);
  // JSON may open with white space. A text file may have some there too, but no such length.
  const std::string first = file.ReadText(kLengthBytes, 1);
  const bool is_space = first.find_first_of(" \t\r\n") == 0;
  if (first != "{" && !(is_space && length <= kMaxJsonBytes)) {
    Fail(FUSENORM_BAD_FILE, "%s has no safetensors header: it starts with \"%s\"", path,
         Printable(file.ReadText(0, std::min<uint64_t>(file.size(), 16))).c_str());
  }
  if (length > kMaxJsonBytes) {
    Fail(FUSENORM_BAD_FILE,
         "%s: the header is too large: it claims %zu bytes, and the limit is %zu", path,
         size_t{length}, kMaxJsonBytes);
  }
  if (length > file.size() - kLengthBytes) {
    Fail(FUSENORM_BAD_FILE, "%s is truncated: it has %zu bytes, and its header alone needs %zu; %s",
         path, size_t{file.size()}, size_t{kLengthBytes + length}, kCutDownload);
  }
  return length;
}

std::vector<size_t> ReadSizes(const InputFile& file, const std::string& name, const Json& entry,
                              const std::string& field) {
  const Json* list = Member(entry, field);
  if (list == nullptr || !list->is_array()) FailTensor(file, name, "has no " + field + " list");
  std::vector<size_t> sizes;
  for (const Json& item : *list) {
    const int64_t size = AsInteger(item).value_or(-1);
    if (size < 0) {
      FailTensor(file, name,
                 "has " + Summary(item) + " in its " + field + ", which is not a valid size");
    }
    sizes.push_back(size);
  }
  return sizes;
}

StoredTensor ReadEntry(const InputFile& file, const std::string& name, const Json& entry,
                       uint64_t data_start) {
  StoredTensor tensor;
  tensor.name = name;
  const Json* dtype = Member(entry, "dtype");
  if (dtype == nullptr) FailTensor(file, name, "has no dtype");
  if (dtype->is_string()) tensor.dtype = Printable(dtype->get<std::string>());
  const size_t element_bits = ElementBits(tensor.dtype);
  if (element_bits == 0) FailTensor(file, name, "has the unknown dtype " + Summary(*dtype));
  tensor.type = FloatType(tensor.dtype);
  tensor.shape = ReadSizes(file, name, entry, "shape");

  const auto fail_shape = [&](const std::string& problem) {
    FailTensor(file, name,
               "has shape " + ShapeText(tensor.shape) + " of " + tensor.dtype + ", " + problem);
  };
  const size_t bits = ArrayBytes(tensor.shape, element_bits);
  if (bits == SIZE_MAX) fail_shape("whose size overflows");
  if (bits % 8 != 0) fail_shape("which is not a whole number of bytes");
  tensor.elements = bits / element_bits;
  tensor.bytes = bits / 8;

  const std::vector<size_t> range = ReadSizes(file, name, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1] || range[1] - range[0] != tensor.bytes) {
    fail_shape("which takes " + std::to_string(tensor.bytes) + " bytes, but its data_offsets are " +
               ShapeText(range));
  }
  tensor.offset = data_start + range[0];
  return tensor;
}

void CheckCoverage(const InputFile& file, const std::vector<StoredTensor>& tensors,
                   uint64_t data_start) {
  uint64_t end = data_start;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset != end) {
      FailTensor(file, tensor.name,
                 tensor.offset < end ? "has data_offsets that overlap another tensor's"
                                     : "has data_offsets that leave a gap before it");
    }
    end += tensor.bytes;
  }
  if (end > file.size()) {
    Fail(FUSENORM_BAD_FILE, "%s is truncated: it has %zu bytes, and its tensors need %zu; %s",
         file.path().c_str(), size_t{file.size()}, size_t{end}, kCutDownload);
  }
  if (end < file.size()) {
    Fail(FUSENORM_BAD_FILE, "%s has %zu trailing bytes that belong to no tensor",
         file.path().c_str(), size_t{file.size() - end});
  }
}

}  // namespace

std::vector<StoredTensor> ReadSafetensorsHeader(const InputFile& file) {
  const uint64_t length = ReadHeaderLength(file);
  const uint64_t data_start = kLengthBytes + length;
  std::set<std::string> names;
  const auto refuse_repeat = [&](const std::string& name) {
    if (name == kMetadata || names.insert(name).second) return;
    FailTensor(file, name, "is a duplicate of one in " + file.path());
  };
  const Json header = ParseJsonObject(file.ReadText(kLengthBytes, length),
                                      "the header of " + file.path(), refuse_repeat);
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata) tensors.push_back(ReadEntry(file, name, entry, data_start));
  }
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor& a, const StoredTensor& b) {
    return std::pair(a.offset, a.bytes) < std::pair(b.offset, b.bytes);
  });
  CheckCoverage(file, tensors, data_start);
  return tensors;
}

}  // namespace fusenorm::io
