// JSON as Python writes it, parsed within fixed limits into a plain tree.

#ifndef FUSENORM_RUNTIME_EXECUTOR_FORMATS_JSON_TREE_H_
#define FUSENORM_RUNTIME_EXECUTOR_FORMATS_JSON_TREE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executor/formats/file.h"

namespace fusenorm::io {

// Together these bound a parse to a fraction of a second and about 200 MB.
inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr size_t kMaxJsonValues = 500'000;
inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonControlRun = 100'000;

struct Json {
  enum class Kind { kNull, kBool, kNumber, kString, kList, kObject };

  // Of an object: the last member with that key, or null.
  const Json* Find(std::string_view name) const;
  // A short rendering for messages.
  std::string Summary() const;

  Kind kind = Kind::kNull;
  double number = 0;               // Also 0 or 1 for kBool.
  std::optional<int64_t> integer;  // Set if the number is whole and fits.
  std::string text;
  std::string key;          // Of an object's member.
  std::vector<Json> items;  // Elements or members, in the file's order and with any repeats.
};

// Parses text whose top level is an object. Takes a byte order mark, Python's bare Infinity,
// -Infinity and NaN, and transformers' {"__float__": "Infinity"}. Errors open with `source`.
Json ParseJsonObject(std::string_view text, const std::string& source);

// The same for a whole file, whose size is checked before it is read.
Json ReadJsonObject(const InputFile& file);

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_EXECUTOR_FORMATS_JSON_TREE_H_
