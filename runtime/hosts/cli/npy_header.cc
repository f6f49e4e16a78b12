// Parses and formats .npy headers.

#include "runtime/hosts/cli/npy_header.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;

// The few Python literals that a header holds.
class DictReader {
 public:
  DictReader(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void Expect(const char* token) {
    if (!Take(token)) Reject(token);
  }

  void ExpectEnd() {
    SkipSpace();
    if (!rest_.empty()) Reject("its end");
  }

  // Calls read_item for each item up to `close`. A comma may follow the last.
  template <class ReadItem>
  void Items(const char* close, ReadItem read_item) {
    while (!Take(close)) {
      read_item();
      if (!Take(",")) return Expect(close);
    }
  }

  std::string_view String() {
    const size_t end = Take("'") ? rest_.find('\'') : Take("\"") ? rest_.find('"') : rest_.npos;
    if (end == rest_.npos) Reject("a quoted string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool Bool() {
    if (Take("True")) return true;
    if (!Take("False")) Reject("True or False for fortran_order");
    return false;
  }

  std::vector<size_t> Shape() {
    std::vector<size_t> shape;
    if (!Take("(")) Reject("a tuple for shape");
    Items(")", [&] {
      SkipSpace();
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc{}) Reject("a valid size in shape");
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long.
    });
    return shape;
  }

  [[noreturn]] void Reject(const char* expected) const {
    Fail(FUSENORM_BAD_FILE, "%s has a malformed .npy header: expected %s at \"%s\"", path_.c_str(),
         expected, Printable(rest_.substr(0, 24)).c_str());
  }

 private:
  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
  const std::string& path_;
};

[[noreturn]] void FailType(const std::string& path, const std::string& type) {
  Fail(FUSENORM_UNSUPPORTED,
       "%s has %s; only bool, integers, float16, float32 and float64 are read", path.c_str(),
       type.c_str());
}

void ParseDescr(std::string_view descr, const std::string& path, NpyHeader& header) {
  constexpr std::string_view kTypes[] = {"b1", "i1", "i2", "i4", "i8", "u1",
                                         "u2", "u4", "u8", "f2", "f4", "f8"};
  std::string_view type = descr;
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  if (std::find(std::begin(kTypes), std::end(kTypes), type) == std::end(kTypes)) {
    const char* meaning = type.starts_with('O')   ? " (object)"
                          : type.starts_with('c') ? " (complex)"
                                                  : "";
    FailType(path, "the unsupported dtype '" + Printable(descr) + "'" + meaning);
  }
  header.big_endian = descr[0] == '>';
  header.kind = type[0];
  header.element_bytes = type[1] - '0';
}

NpyHeader ParseDict(std::string_view text, const std::string& path) {
  NpyHeader header;
  bool has_order = false, has_shape = false;
  DictReader dict(text, path);
  dict.Expect("{");
  dict.Items("}", [&] {
    const std::string_view key = dict.String();
    dict.Expect(":");
    if (key == "descr") {
      if (dict.Take("[")) FailType(path, "a structured dtype");
      ParseDescr(dict.String(), path, header);
    } else if (key == "fortran_order") {
      header.fortran_order = dict.Bool();
      has_order = true;
    } else if (key == "shape") {
      header.shape = dict.Shape();
      has_shape = true;
    } else {
      Fail(FUSENORM_BAD_FILE, "%s has the unknown key '%s' in its .npy header", path.c_str(),
           Printable(key).c_str());
    }
  });
  dict.ExpectEnd();
  if (header.kind == 0 || !has_order || !has_shape) {
    Fail(FUSENORM_BAD_FILE, "%s has a .npy header without %s", path.c_str(),
         header.kind == 0 ? "descr"
         : has_order      ? "shape"
                          : "fortran_order");
  }
  return header;
}

void RequireHeaderBytes(const InputFile& file, uint64_t bytes) {
  if (file.size() >= bytes) return;
  Fail(FUSENORM_BAD_FILE, "%s is truncated: its %zu bytes end within the .npy header",
       file.path().c_str(), size_t{file.size()});
}

// Checks the magic string and the version, which decides how wide the header's length is.
size_t ReadLengthWidth(const InputFile& file) {
  const char* path = file.path().c_str();
  const std::string start = file.ReadText(0, std::min<uint64_t>(file.size(), kLengthOffset));
  if (start.empty()) Fail(FUSENORM_BAD_FILE, "%s is empty", path);
  if (start.starts_with("PK")) {
    Fail(FUSENORM_BAD_FILE, "%s is a zip archive (.npz or .pt), not a .npy file: use numpy.save",
         path);
  }
  if (!kMagic.starts_with(start.substr(0, kMagic.size()))) {
    Fail(FUSENORM_BAD_FILE, "%s is not a .npy file: it starts with \"%s\"", path,
         Printable(start).c_str());
  }
  RequireHeaderBytes(file, kLengthOffset);
  const unsigned major = static_cast<unsigned char>(start[kMagic.size()]);
  const unsigned minor = static_cast<unsigned char>(start[kMagic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    Fail(FUSENORM_UNSUPPORTED, "%s has .npy version %u.%u; 1.0, 2.0 and 3.0 are read", path, major,
         minor);
  }
  return major == 1 ? 2 : 4;
}

void CheckDataSize(const InputFile& file, const NpyHeader& header) {
  const char* path = file.path().c_str();
  if (header.shape.size() > kMaxNpyRank) {
    Fail(FUSENORM_BAD_FILE, "%s has a shape of %zu dimensions; the limit is %zu", path,
         header.shape.size(), kMaxNpyRank);
  }
  const size_t needed = ArrayBytes(header.shape, header.element_bytes);
  const size_t present = file.size() - header.data_start;
  // In the widest type, since an empty array of a narrow one may be converted and written again.
  if (ArrayBytes(header.shape, sizeof(double)) == SIZE_MAX) {
    Fail(FUSENORM_BAD_FILE, "%s has shape %s, whose size overflows", path,
         ShapeText(header.shape).c_str());
  }
  if (needed != present) {
    Fail(FUSENORM_BAD_FILE, "%s %s: shape %s needs %zu bytes of data, and there are %zu", path,
         needed > present ? "is truncated" : "has trailing bytes", ShapeText(header.shape).c_str(),
         needed, present);
  }
}

}  // namespace

NpyHeader ReadNpyHeader(const InputFile& file) {
  const size_t width = ReadLengthWidth(file);
  const size_t dict_start = kLengthOffset + width;
  RequireHeaderBytes(file, dict_start);
  size_t length = 0;
  file.Read(kLengthOffset, width, &length);
  if (length > kMaxNpyHeaderBytes) {
    Fail(FUSENORM_BAD_FILE, "%s claims a .npy header of %zu bytes; the limit is %zu",
         file.path().c_str(), length, kMaxNpyHeaderBytes);
  }
  RequireHeaderBytes(file, dict_start + length);
  NpyHeader header = ParseDict(file.ReadText(dict_start, length), file.path());
  header.data_start = dict_start + length;
  CheckDataSize(file, header);
  header.elements = ArrayBytes(header.shape, 1);
  return header;
}

std::string FormatNpyHeader(std::span<const size_t> shape) {
  constexpr size_t kAlignment = 64;
  std::string dict = "{'descr': '<f4', 'fortran_order': False, 'shape': (";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    dict += (axis == 0 ? "" : ", ") + std::to_string(shape[axis]);
  }
  dict += shape.size() == 1 ? ",), }" : "), }";
  dict.append(kAlignment - 1 - (kLengthOffset + 2 + dict.size()) % kAlignment, ' ') += '\n';
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dict.size() & 0xFF), static_cast<char>(dict.size() >> 8)};
  return header + dict;
}

}  // namespace fusenorm::io
