// Config's getters over a JSON tree.

#include "runtime/executor/formats/config.h"

#include <span>
#include <utility>

#include "runtime/executor/formats/file.h"
#include "runtime/executor/formats/json.h"
#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

std::span<const Json> AsList(const Json* value) {
  if (value == nullptr || value->is_null()) return {};
  if (value->is_array()) return value->get_ref<const Json::array_t&>();
  return {value, 1};
}

}  // namespace

struct Config::Node {
  const Json* Find(std::string_view key) const { return Member(*object, key); }

  std::shared_ptr<const Json> object;
  std::string prefix;  // The path, then the keys that lead to this object.
};

Config::Config(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

Config Config::Load(const std::string& folder, std::string_view name) {
  const InputFile file(PathIn(folder, name));
  return Config(Node{std::make_shared<const Json>(ReadJsonObject(file)), file.path() + ": "});
}

Config Config::Parse(std::string_view text, const std::string& path) {
  return Config(Node{std::make_shared<const Json>(ParseJsonObject(text, path)), path + ": "});
}

bool Config::Has(std::string_view key) const { return node_->Find(key) != nullptr && !IsNull(key); }

bool Config::IsNull(std::string_view key) const {
  const Json* value = node_->Find(key);
  return value != nullptr && value->is_null();
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  for (const auto& member : node_->object->items()) keys.push_back(member.key());
  return keys;
}

size_t Config::Size(std::string_view key) const {
  const Json* value = node_->Find(key);
  const int64_t size = value == nullptr ? 0 : AsInteger(*value).value_or(0);
  if (size < 1 || size > int64_t{kMaxSize}) {
    Reject(key, "a whole number from 1 to " + std::to_string(kMaxSize));
  }
  return size;
}

size_t Config::Size(std::string_view key, size_t fallback) const {
  return Has(key) ? Size(key) : fallback;
}

int64_t Config::Integer(std::string_view key, int64_t fallback) const {
  if (!Has(key)) return fallback;
  const std::optional<int64_t> integer = AsInteger(*node_->Find(key));
  if (!integer) Reject(key, "a whole number");
  return *integer;
}

double Config::Number(std::string_view key) const {
  const Json* value = node_->Find(key);
  const std::optional<double> number = value == nullptr ? std::nullopt : AsNumber(*value);
  if (!number) Reject(key, "a number");
  return *number;
}

double Config::Number(std::string_view key, double fallback) const {
  return Has(key) ? Number(key) : fallback;
}

bool Config::Bool(std::string_view key, bool fallback) const {
  const Json* value = node_->Find(key);
  if (value == nullptr) return fallback;
  if (value->is_boolean()) return value->get<bool>();
  const int64_t number = value->is_null() ? 0 : AsInteger(*value).value_or(-1);
  if (number != 0 && number != 1) Reject(key, "true or false");
  return number == 1;
}

std::string Config::String(std::string_view key) const {
  const Json* value = node_->Find(key);
  if (value == nullptr || !value->is_string()) Reject(key, "a string");
  return value->get<std::string>();
}

std::string Config::String(std::string_view key, std::string_view fallback) const {
  return Has(key) ? String(key) : std::string(fallback);
}

std::vector<int64_t> Config::Integers(std::string_view key) const {
  std::vector<int64_t> integers;
  for (const Json& item : AsList(node_->Find(key))) {
    const std::optional<int64_t> integer = AsInteger(item);
    if (!integer) Reject(key, "a whole number, or a list of whole numbers only");
    integers.push_back(*integer);
  }
  return integers;
}

std::vector<std::string> Config::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const Json& item : AsList(node_->Find(key))) {
    if (!item.is_string()) Reject(key, "a string, or a list of strings only");
    strings.push_back(item.get<std::string>());
  }
  return strings;
}

std::optional<Config> Config::Object(std::string_view key) const {
  if (!Has(key)) return std::nullopt;
  const Json* value = node_->Find(key);
  if (!value->is_object() || AsNumber(*value)) Reject(key, "an object");
  return Config(Node{{node_->object, value}, node_->prefix + Printable(key) + '.'});
}

std::string Config::Describe(std::string_view key) const {
  const Json* value = node_->Find(key);
  return node_->prefix + Printable(key) + " is " + (value == nullptr ? "missing" : Summary(*value));
}

void Config::Reject(std::string_view key, std::string_view expected) const {
  Fail(FUSENORM_BAD_FILE, "%s; it must be %s", Describe(key).c_str(),
       std::string(expected).c_str());
}

}  // namespace fusenorm::io
