// The limits and Python's spellings, around nlohmann's parser, which does not recurse.

#include "runtime/executor/formats/json.h"

#include <cmath>
#include <limits>
#include <tuple>

#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

constexpr int kMaxJsonDepth = 64;
constexpr size_t kMaxJsonControlRun = 100'000;

struct NonFinite {
  std::string_view word;
  double value;
};
constexpr NonFinite kNonFinite[] = {{"Infinity", std::numeric_limits<double>::infinity()},
                                    {"-Infinity", -std::numeric_limits<double>::infinity()},
                                    {"NaN", std::numeric_limits<double>::quiet_NaN()}};

const NonFinite* NonFiniteAtStart(std::string_view text) {
  for (const NonFinite& candidate : kNonFinite) {
    if (text.starts_with(candidate.word)) return &candidate;
  }
  return nullptr;
}

// Python's bare words, which are not JSON, become the tagged objects that transformers writes.
// Past the limit on values the parser gives up, so the rest need not grow.
std::string TagBareWords(std::string_view text) {
  std::string tagged;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0, words = 0; i < text.size() && words <= kMaxJsonValues; ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == 'I' || c == 'N' || c == '-') {
      const NonFinite* found = NonFiniteAtStart(text.substr(i));
      if (found == nullptr) continue;
      tagged.append(text.substr(copied, i - copied));
      tagged.append(R"({"__float__":")").append(found->word).append(R"("})");
      copied = i + found->word.size();
      i = copied - 1;
      ++words;
    }
  }
  tagged.append(text.substr(copied));
  return tagged;
}

// The parser's error message spells out every control character since the last string or number,
// which for a file of line breaks takes seconds and a gigabyte.
void LimitControlCharacters(std::string_view text, const std::string& source) {
  size_t run = 0;
  for (const unsigned char c : text) {
    if (c == '"' || (c >= '0' && c <= '9')) run = 0;
    if (c < ' ' && ++run > kMaxJsonControlRun) {
      Fail(FUSENORM_BAD_FILE,
           "%s has a run of more than the limit of %zu line breaks or control characters",
           source.c_str(), kMaxJsonControlRun);
    }
  }
}

// A pass of its own that keeps nothing. With a callback, the parser searches a whole container each
// time that an object in it ends, so keeping the tensors of a header would take quadratic time.
void LimitValues(const std::string& text, const std::string& source,
                 const std::function<void(const std::string&)>& on_key) {
  using Event = Json::parse_event_t;
  size_t values = 0;
  std::ignore = Json::parse(text, [&](int depth, Event event, const Json& parsed) {
    if (event == Event::key && depth == 1 && on_key) on_key(parsed.get<std::string>());
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (opens && depth == kMaxJsonDepth) {
      Fail(FUSENORM_BAD_FILE, "%s has nesting deeper than the limit of %d levels", source.c_str(),
           kMaxJsonDepth);
    }
    if ((opens || event == Event::value) && ++values > kMaxJsonValues) {
      Fail(FUSENORM_BAD_FILE, "%s holds more than the limit of %zu JSON values", source.c_str(),
           kMaxJsonValues);
    }
    return opens;  // The values in a container are reported only if its start is kept.
  });
}

}  // namespace

Json ParseJsonObject(std::string_view text, const std::string& source,
                     const std::function<void(const std::string&)>& on_key) {
  if (text.empty()) Fail(FUSENORM_BAD_FILE, "%s is empty", source.c_str());
  LimitControlCharacters(text, source);
  const std::string tagged = TagBareWords(text);
  try {
    LimitValues(tagged, source, on_key);
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);  // The library's own code for the error.
    Fail(FUSENORM_BAD_FILE, "%s is not valid UTF-8 JSON: %s", source.c_str(),
         Printable(reason).c_str());
  }
  Json root = Json::parse(tagged);
  if (!root.is_object() || AsNumber(root)) {
    Fail(FUSENORM_BAD_FILE, "%s holds %s; it must hold a JSON object", source.c_str(),
         Summary(root).c_str());
  }
  return root;
}

Json ReadJsonObject(const InputFile& file) {
  if (file.size() > kMaxJsonBytes) {
    Fail(FUSENORM_BAD_FILE, "%s is too large: it has %zu bytes, and the limit is %zu",
         file.path().c_str(), size_t{file.size()}, kMaxJsonBytes);
  }
  return ParseJsonObject(file.ReadText(0, file.size()), file.path());
}

const Json* Member(const Json& value, std::string_view key) {
  const auto found = value.find(key);
  return found == value.end() ? nullptr : &*found;
}

std::optional<double> AsNumber(const Json& value) {
  if (value.is_number()) return value.get<double>();
  const Json* tag = value.size() == 1 ? Member(value, "__float__") : nullptr;
  for (const NonFinite& candidate : kNonFinite) {
    if (tag != nullptr && *tag == Json(candidate.word)) return candidate.value;
  }
  return std::nullopt;
}

std::optional<int64_t> AsInteger(const Json& value) {
  if (value.is_number_float()) {
    const auto number = value.get<double>();
    if (std::abs(number) > 0x1p53 || number != std::floor(number)) return std::nullopt;
  }
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX) return std::nullopt;
  return value.is_number() ? std::optional(value.get<int64_t>()) : std::nullopt;
}

std::string Summary(const Json& value) {
  if (const auto integer = AsInteger(value)) return std::to_string(*integer);
  if (value.is_string()) return '"' + Printable(value.get<std::string>()) + '"';
  if (value.is_primitive()) return value.dump();
  if (const auto non_finite = AsNumber(value)) return std::to_string(*non_finite);
  return value.is_array() ? "a list" : "an object";
}

}  // namespace fusenorm::io
