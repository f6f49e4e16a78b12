// Parses and formats .npy headers.

#include "runtime/hosts/cli/npy_header.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <set>
#include <string_view>

#include "runtime/hosts/cli/message.h"

namespace fusenorm::cli {
namespace {

constexpr size_t kMaxHeaderBytes = size_t{1} << 20;
constexpr size_t kMaxRank = 64;  // NumPy's own.
constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;
constexpr const char* kTypesRead = "; only bool, integers, float16, float32 and float64 are read";

// The few Python literals that a header holds.
class DictReader {
 public:
  DictReader(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  NpyHeader Read() {
    NpyHeader header;
    std::set<std::string_view> keys;
    if (!Take("{")) Reject("{");
    Items("}", [&] {
      const std::string_view key = *keys.insert(String()).first;
      if (!Take(":")) Reject(":");
      if (key == "descr") {
        Descr(header);
      } else if (key == "fortran_order") {
        header.fortran_order = Take("True");
        if (!header.fortran_order && !Take("False")) Reject("True or False for fortran_order");
      } else if (key == "shape") {
        header.shape = Shape();
      } else {
        Throw(FUSENORM_BAD_FILE, path_, " has the unknown key '", Excerpt(key),
              "' in its .npy header");
      }
    });
    SkipSpace();
    if (!rest_.empty()) Reject("its end");
    for (const char* key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) Throw(FUSENORM_BAD_FILE, path_, " has a .npy header without ", key);
    }
    return header;
  }

 private:
  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  // Calls read_item for each item up to `close`. A comma may follow the last.
  template <class ReadItem>
  void Items(const char* close, ReadItem read_item) {
    for (bool more = true; !Take(close); more = Take(",")) {
      if (!more) Reject(close);
      read_item();
    }
  }

  std::string_view String() {
    const size_t end = Take("'") ? rest_.find('\'') : Take("\"") ? rest_.find('"') : rest_.npos;
    if (end == rest_.npos) Reject("a quoted string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void Descr(NpyHeader& header) {
    constexpr std::string_view kTypes[] = {"b1", "i1", "i2", "i4", "i8", "u1",
                                           "u2", "u4", "u8", "f2", "f4", "f8"};
    if (Take("[")) Throw(FUSENORM_UNSUPPORTED, path_, " has a structured dtype", kTypesRead);
    const std::string_view descr = String();
    const std::string_view type = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    if (std::find(std::begin(kTypes), std::end(kTypes), type) == std::end(kTypes)) {
      Throw(FUSENORM_UNSUPPORTED, path_, " has the unsupported dtype '", Excerpt(descr), "'",
            type.starts_with('O') ? " (object)" : "", type.starts_with('c') ? " (complex)" : "",
            kTypesRead);
    }
    header.big_endian = descr[0] == '>';
    header.kind = type[0];
    header.element_bytes = type[1] - '0';
  }

  std::vector<size_t> Shape() {
    std::vector<size_t> shape;
    if (!Take("(")) Reject("a tuple for shape");
    Items(")", [&] {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc{}) Reject("a valid size in shape");
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long.
    });
    return shape;
  }

  [[noreturn]] void Reject(const char* expected) const {
    Throw(FUSENORM_BAD_FILE, path_, " has a malformed .npy header: expected ", expected, " at \"",
          Excerpt(rest_.substr(0, 24)), '"');
  }

  std::string_view rest_;
  const std::string& path_;
};

// The text of the dict, and through `data_bytes` how much of the file follows it.
std::string ReadDict(InputStream& file, size_t& data_bytes) {
  const std::string& path = file.path();
  const std::string start = file.Read(std::min(file.size(), kLengthOffset));
  if (start.empty()) Throw(FUSENORM_BAD_FILE, path, " is empty");
  if (start.starts_with("PK")) {
    Throw(FUSENORM_BAD_FILE, path,
          " is a zip archive (.npz or .pt), not a .npy file: use numpy.save");
  }
  if (!kMagic.starts_with(start.substr(0, kMagic.size()))) {
    Throw(FUSENORM_BAD_FILE, path, " is not a .npy file: it starts with \"", Excerpt(start), '"');
  }
  data_bytes = file.size();
  const auto claim = [&](size_t bytes) {
    if (bytes > data_bytes) {
      Throw(FUSENORM_BAD_FILE, path, " is truncated: its ", file.size(),
            " bytes end within the .npy header");
    }
    data_bytes -= bytes;
    return bytes;
  };
  claim(kLengthOffset);
  const unsigned major = static_cast<unsigned char>(start[kMagic.size()]);
  const unsigned minor = static_cast<unsigned char>(start[kMagic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    Throw(FUSENORM_UNSUPPORTED, path, " has .npy version ", major, '.', minor,
          "; 1.0, 2.0 and 3.0 are read");
  }
  size_t length = 0;
  file.Read(claim(major == 1 ? 2 : 4), &length);
  if (length > kMaxHeaderBytes) {
    Throw(FUSENORM_BAD_FILE, path, " claims a .npy header of ", length, " bytes; the limit is ",
          kMaxHeaderBytes);
  }
  return file.Read(claim(length));
}

size_t CountElements(std::span<const size_t> shape, const std::string& path) {
  if (shape.size() > kMaxRank) {
    Throw(FUSENORM_BAD_FILE, path, " has a shape of ", shape.size(), " dimensions; the limit is ",
          kMaxRank);
  }
  // Bytes in the widest type, since even an empty array may be converted and written again.
  size_t elements = 1, room = SIZE_MAX / sizeof(double);
  for (const size_t extent : shape) {
    elements *= extent;
    room /= std::max<size_t>(extent, 1);
  }
  if (room > 0) return elements;
  Throw(FUSENORM_BAD_FILE, path, " has shape ", ShapeText(shape), ", whose size overflows");
}

}  // namespace

NpyHeader ReadNpyHeader(InputStream& file) {
  size_t present = 0;
  NpyHeader header = DictReader(ReadDict(file, present), file.path()).Read();
  header.elements = CountElements(header.shape, file.path());
  const size_t needed = header.elements * header.element_bytes;
  if (needed == present) return header;
  Throw(FUSENORM_BAD_FILE, file.path(), needed > present ? " is truncated" : " has trailing bytes",
        ": shape ", ShapeText(header.shape), " needs ", needed, " bytes of data, and there are ",
        present);
}

std::string FormatNpyHeader(std::span<const size_t> shape) {
  constexpr size_t kAlignment = 64;
  std::string dict = "{'descr': '<f4', 'fortran_order': False, 'shape': (" + Extents(shape) +
                     (shape.size() == 1 ? ",), }" : "), }");
  dict.append(kAlignment - 1 - (kLengthOffset + 2 + dict.size()) % kAlignment, ' ') += '\n';
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dict.size() & 0xFF), static_cast<char>(dict.size() >> 8)};
  return header + dict;
}

}  // namespace fusenorm::cli
