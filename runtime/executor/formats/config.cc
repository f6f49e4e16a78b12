// Config's getters over a JSON tree.

#include "runtime/executor/formats/config.h"

#include <span>
#include <utility>

#include "runtime/executor/formats/file.h"
#include "runtime/executor/formats/json_tree.h"
#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

std::span<const Json> AsList(const Json* value) {
  if (value == nullptr || value->kind == Json::Kind::kNull) return {};
  if (value->kind == Json::Kind::kList) return value->items;
  return {value, 1};
}

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

Config Config::Load(const std::string& folder, std::string_view name) {
  const InputFile file(PathIn(folder, name));
  return {std::make_shared<const Json>(ReadJsonObject(file)), file.path() + ": "};
}

std::optional<Config> Config::LoadIfPresent(const std::string& folder, std::string_view name) {
  if (!Exists(PathIn(folder, name))) return std::nullopt;
  return Load(folder, name);
}

Config Config::Parse(std::string_view text, const std::string& path) {
  return {std::make_shared<const Json>(ParseJsonObject(text, path)), path + ": "};
}

const Json* Config::Find(std::string_view key) const { return object_->Find(key); }

bool Config::Has(std::string_view key) const { return Find(key) != nullptr && !IsNull(key); }

bool Config::IsNull(std::string_view key) const {
  const Json* value = Find(key);
  return value != nullptr && value->kind == Json::Kind::kNull;
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  keys.reserve(object_->items.size());
  for (const Json& member : object_->items) keys.push_back(member.key);
  return keys;
}

size_t Config::Size(std::string_view key) const {
  const Json* value = Find(key);
  const int64_t size = value == nullptr ? 0 : value->integer.value_or(0);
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
  const std::optional<int64_t> integer = Find(key)->integer;
  if (!integer) Reject(key, "a whole number");
  return *integer;
}

double Config::Number(std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr || value->kind != Json::Kind::kNumber) Reject(key, "a number");
  return value->number;
}

double Config::Number(std::string_view key, double fallback) const {
  return Has(key) ? Number(key) : fallback;
}

bool Config::Bool(std::string_view key, bool fallback) const {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (value->kind != Json::Kind::kNull && value->kind != Json::Kind::kBool && value->integer != 0 &&
      value->integer != 1) {
    Reject(key, "true or false");
  }
  return value->number != 0;
}

std::string Config::String(std::string_view key) const {
  const Json* value = Find(key);
  if (value == nullptr || value->kind != Json::Kind::kString) Reject(key, "a string");
  return value->text;
}

std::string Config::String(std::string_view key, std::string_view fallback) const {
  return Has(key) ? String(key) : std::string(fallback);
}

std::vector<int64_t> Config::Integers(std::string_view key) const {
  std::vector<int64_t> integers;
  for (const Json& item : AsList(Find(key))) {
    if (!item.integer) Reject(key, "a whole number, or a list of whole numbers only");
    integers.push_back(*item.integer);
  }
  return integers;
}

std::vector<std::string> Config::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const Json& item : AsList(Find(key))) {
    if (item.kind != Json::Kind::kString) Reject(key, "a string, or a list of strings only");
    strings.push_back(item.text);
  }
  return strings;
}

std::optional<Config> Config::Object(std::string_view key) const {
  if (!Has(key)) return std::nullopt;
  const Json* value = Find(key);
  if (value->kind != Json::Kind::kObject) Reject(key, "an object");
  return Config(std::shared_ptr<const Json>(object_, value), prefix_ + Printable(key) + '.');
}

std::string Config::Describe(std::string_view key) const {
  const Json* value = Find(key);
  return prefix_ + Printable(key) + " is " + (value == nullptr ? "missing" : value->Summary());
}

void Config::Reject(std::string_view key, std::string_view expected) const {
  Fail(FUSENORM_BAD_FILE, "%s; it must be %s", Describe(key).c_str(),
       std::string(expected).c_str());
}

}  // namespace fusenorm::io
