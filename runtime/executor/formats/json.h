// JSON as Python writes it, parsed within fixed limits into nlohmann's tree.

#ifndef FUSENORM_RUNTIME_EXECUTOR_FORMATS_JSON_H_
#define FUSENORM_RUNTIME_EXECUTOR_FORMATS_JSON_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/executor/formats/file.h"

namespace fusenorm::io {

using Json = nlohmann::json;

// With the limits in json.cc, these bound the time and memory of a parse.
inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;
inline constexpr size_t kMaxJsonValues = 500'000;

// Parses text whose top level is an object. Takes a byte order mark, and Python's bare Infinity,
// -Infinity and NaN. Errors open with `source`. The tree has the last of a repeated key, whereas
// `on_key` sees every key of the top level.
Json ParseJsonObject(std::string_view text, const std::string& source,
                     const std::function<void(const std::string&)>& on_key = {});

// The same for a whole file, whose size is checked before it is read.
Json ReadJsonObject(const InputFile& file);

// Null unless `value` is an object with that key.
const Json* Member(const Json& value, std::string_view key);
// Also of a bare word, and of transformers' {"__float__": "Infinity"}.
std::optional<double> AsNumber(const Json& value);
// Of a whole number that fits, also when written as 4096.0.
std::optional<int64_t> AsInteger(const Json& value);
// A short rendering for messages.
std::string Summary(const Json& value);

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_EXECUTOR_FORMATS_JSON_H_
