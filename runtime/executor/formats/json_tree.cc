// The one file that includes nlohmann/json. Its event parser does not recurse, and lets the limits
// stop a parse as soon as one is passed.

#include "runtime/executor/formats/json_tree.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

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

void UntagFloat(Json& object) {
  if (object.items.size() != 1 || object.items[0].key != "__float__") return;
  const NonFinite* found = NonFiniteAtStart(object.items[0].text);
  if (found == nullptr || found->word != object.items[0].text) return;
  object.kind = Json::Kind::kNumber;
  object.number = found->value;
  object.items.clear();
}

class TreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit TreeBuilder(const std::string& source) : source_(source) {}
  Json TakeRoot() { return std::move(root_); }

  bool null() override {
    Add(Json::Kind::kNull);
    return true;
  }
  bool boolean(bool value) override {
    Add(Json::Kind::kBool).number = value ? 1 : 0;
    return true;
  }
  bool number_integer(int64_t value) override {
    return AddNumber(static_cast<double>(value), value);
  }
  bool number_unsigned(uint64_t value) override {
    return value <= INT64_MAX ? number_integer(static_cast<int64_t>(value))
                              : AddNumber(static_cast<double>(value), std::nullopt);
  }
  bool number_float(double value, const std::string&) override {
    const bool whole = std::abs(value) <= 0x1p53 && value == std::floor(value);
    return whole ? number_integer(static_cast<int64_t>(value)) : AddNumber(value, std::nullopt);
  }
  bool string(std::string& value) override {
    Add(Json::Kind::kString).text = std::move(value);
    return true;
  }
  bool binary(binary_t&) override { return false; }  // Text has no such value.
  bool key(std::string& value) override {
    key_ = std::move(value);
    return true;
  }
  bool start_object(size_t) override { return Open(Json::Kind::kObject); }
  bool start_array(size_t) override { return Open(Json::Kind::kList); }
  bool end_object() override {
    UntagFloat(*open_.back());
    return end_array();
  }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);  // The library's own code for the error.
    Fail(FUSENORM_BAD_FILE, "%s is not valid UTF-8 JSON: %s", source_.c_str(),
         Printable(reason).c_str());
  }

 private:
  Json& Add(Json::Kind kind) {
    if (++values_ > kMaxJsonValues) {
      Fail(FUSENORM_BAD_FILE, "%s holds more than the limit of %zu JSON values", source_.c_str(),
           kMaxJsonValues);
    }
    Json& value = open_.empty() ? root_ : open_.back()->items.emplace_back();
    value.kind = kind;
    value.key = std::exchange(key_, {});
    return value;
  }
  bool AddNumber(double number, std::optional<int64_t> integer) {
    Json& value = Add(Json::Kind::kNumber);
    value.number = number;
    value.integer = integer;
    return true;
  }
  bool Open(Json::Kind kind) {
    if (open_.size() == kMaxJsonDepth) {
      Fail(FUSENORM_BAD_FILE, "%s has nesting deeper than the limit of %zu levels", source_.c_str(),
           kMaxJsonDepth);
    }
    open_.push_back(&Add(kind));
    return true;
  }

  const std::string& source_;
  Json root_;
  std::vector<Json*> open_;  // Only the innermost grows, so none of them moves.
  std::string key_;
  size_t values_ = 0;
};

}  // namespace

const Json* Json::Find(std::string_view name) const {
  if (kind != Kind::kObject) return nullptr;
  const auto found = std::find_if(items.rbegin(), items.rend(),
                                  [&](const Json& member) { return member.key == name; });
  return found == items.rend() ? nullptr : &*found;
}

std::string Json::Summary() const {
  if (integer) return std::to_string(*integer);
  if (kind == Kind::kNull) return "null";
  if (kind == Kind::kBool) return number != 0 ? "true" : "false";
  if (kind == Kind::kString) return '"' + Printable(text) + '"';
  if (kind == Kind::kList) return "a list";
  if (kind == Kind::kObject) return "an object";
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), number).ptr};
}

Json ParseJsonObject(std::string_view text, const std::string& source) {
  if (text.empty()) Fail(FUSENORM_BAD_FILE, "%s is empty", source.c_str());
  LimitControlCharacters(text, source);
  TreeBuilder builder(source);
  nlohmann::json::sax_parse(TagBareWords(text), &builder);
  Json root = builder.TakeRoot();
  if (root.kind != Json::Kind::kObject) {
    Fail(FUSENORM_BAD_FILE, "%s holds %s; it must hold a JSON object", source.c_str(),
         root.Summary().c_str());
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

}  // namespace fusenorm::io
