// Typed access to config.json. Every error names the file and the key.

#ifndef FUSENORM_RUNTIME_EXECUTOR_FORMATS_CONFIG_H_
#define FUSENORM_RUNTIME_EXECUTOR_FORMATS_CONFIG_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusenorm::io {

// One JSON object. Copies are cheap. Of a repeated key the last counts, as in Python.
//
// A getter without a fallback requires the key. One with a fallback returns it for an absent key
// and for null: where those differ, ask IsNull first. A value of another type is an error.
class Config {
 public:
  // Keeps the product of two sizes far from overflow.
  static constexpr size_t kMaxSize = INT32_MAX;

  // A file in a model's folder.
  static Config Load(const std::string& folder, std::string_view name = "config.json");
  static Config Parse(std::string_view text, const std::string& path);

  bool Has(std::string_view key) const;     // Present and not null.
  bool IsNull(std::string_view key) const;  // Present and null.
  std::vector<std::string> Keys() const;

  // A whole number from 1 to kMaxSize.
  size_t Size(std::string_view key) const;
  size_t Size(std::string_view key, size_t fallback) const;
  // Any whole number, also when written as 4096.0.
  int64_t Integer(std::string_view key, int64_t fallback) const;
  // May be infinite or NaN.
  double Number(std::string_view key) const;
  double Number(std::string_view key, double fallback) const;
  // Null is false whatever the fallback, as it is to transformers. 0 and 1 are taken too.
  bool Bool(std::string_view key, bool fallback) const;
  std::string String(std::string_view key) const;
  std::string String(std::string_view key, std::string_view fallback) const;

  // Empty if absent or null. A single value counts as a list of one.
  std::vector<int64_t> Integers(std::string_view key) const;
  std::vector<std::string> Strings(std::string_view key) const;
  // A nested object; none if absent or null.
  std::optional<Config> Object(std::string_view key) const;

  // "folder/config.json: rope_scaling.type is \"yarn\"", or "... is missing", to open a message.
  std::string Describe(std::string_view key) const;
  // Fails with FUSENORM_BAD_FILE: "<Describe(key)>; it must be <expected>".
  [[noreturn]] void Reject(std::string_view key, std::string_view expected) const;

 private:
  struct Node;  // Keeps nlohmann's header out of the models.
  explicit Config(Node node);

  std::shared_ptr<const Node> node_;
};

}  // namespace fusenorm::io

#endif  // FUSENORM_RUNTIME_EXECUTOR_FORMATS_CONFIG_H_
