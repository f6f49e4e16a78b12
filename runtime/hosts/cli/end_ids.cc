// Looks up a model's end-of-sequence ids. The command's one file with nlohmann/json.

#include "runtime/hosts/cli/end_ids.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <tuple>

#include "runtime/hosts/cli/files.h"
#include "runtime/hosts/cli/message.h"

namespace fusenorm::cli {
namespace {

using Json = nlohmann::json;

constexpr const char* kKey = "eos_token_id";
constexpr size_t kMaxBytes = size_t{16} << 20, kMaxValues = 500'000;
constexpr int kMaxDepth = 64;

std::string Shown(const Json& value) {
  return value.is_array() ? "a list" : value.is_object() ? "an object" : Excerpt(value.dump());
}

Json ReadSettings(const std::string& path) {
  InputStream file(path);
  if (file.size() == 0) Throw(FUSENORM_BAD_FILE, path, " is empty");
  if (file.size() > kMaxBytes) {
    Throw(FUSENORM_BAD_FILE, path, " is too large: it has ", file.size(),
          " bytes, and the limit is ", kMaxBytes);
  }
  std::string text = file.Read(file.size());
  // Python's bare words are not JSON. Any number that is no id will do for them, even in a string.
  for (const std::string_view word : {"Infinity", "NaN"}) {
    for (size_t at = 0; (at = text.find(word, at)) != text.npos;) {
      text.replace(at, word.size(), "0.500000", word.size());
    }
  }
  size_t values = 0;
  const auto check_limits = [&](int depth, Json::parse_event_t event, const Json&) {
    using Event = Json::parse_event_t;
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (opens && depth == kMaxDepth) {
      Throw(FUSENORM_BAD_FILE, path, " has nesting deeper than the limit of ", depth, " levels");
    }
    if ((opens || event == Event::value) && ++values > kMaxValues) {
      Throw(FUSENORM_BAD_FILE, path, " holds more than the limit of ", kMaxValues, " JSON values");
    }
    return opens;  // Keeps no value: with a callback, building the tree takes quadratic time.
  };
  try {
    std::ignore = Json::parse(text, check_limits);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();  // It opens with nlohmann's code for the error.
    Throw(FUSENORM_BAD_FILE, path,
          " is not valid UTF-8 JSON: ", Excerpt(reason.substr(reason.find(' ') + 1)));
  }
  Json settings = Json::parse(text);
  if (settings.is_object()) return settings;
  Throw(FUSENORM_BAD_FILE, path, " holds ", Shown(settings), "; it must hold a JSON object");
}

// `place` opens a message about the key.
std::vector<int64_t> IdsIn(const Json& settings, const std::string& place) {
  const Json ids = settings.value(kKey, Json());
  std::vector<int64_t> result;
  if (ids.is_null()) return result;
  for (const Json& id : ids.is_array() ? ids : Json::array({ids})) {
    const double number = id.is_number() ? id.get<double>() : NAN;
    if (number != std::floor(number) || std::abs(number) >= 0x1p63) {
      Throw(FUSENORM_BAD_FILE, place, kKey, " is ", Shown(ids),
            "; it must be a whole number, or a list of whole numbers only");
    }
    result.push_back(static_cast<int64_t>(number));
  }
  return result;
}

}  // namespace

std::vector<int64_t> ReadEndIds(const std::string& folder) {
  std::string path = std::filesystem::path(folder) / "generation_config.json";
  if (std::filesystem::exists(std::filesystem::symlink_status(path))) {
    const Json generation = ReadSettings(path);
    if (generation.contains(kKey)) return IdsIn(generation, path + ": ");
  }
  path = std::filesystem::path(folder) / "config.json";
  Json config = ReadSettings(path);
  const bool nested = config[kKey].is_null() && config["text_config"].is_object();
  return nested ? IdsIn(config["text_config"], path + ": text_config.")
                : IdsIn(config, path + ": ");
}

}  // namespace fusenorm::cli
