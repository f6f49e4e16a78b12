#include "runtime/executor/models/special_ids.h"

#include <algorithm>
#include <string_view>

#include "runtime/executor/formats/file.h"
#include "simd/base/failure.h"

namespace fusenorm {
namespace {

constexpr std::string_view kEnd = "eos_token_id", kBegin = "bos_token_id", kPad = "pad_token_id";

// The message with which `read` fails; empty if it does not.
template <class Read>
std::string FailureOf(Read&& read) {
  try {
    read();
    return "";
  } catch (const Failure& failure) {
    return failure.what();
  }
}

bool Mentions(const io::Config& config, std::string_view key) {
  return config.Has(key) || config.IsNull(key);
}

// A multimodal model may leave the key to its text_config.
io::Config HolderOf(const io::Config& config, std::string_view key) {
  return config.Has(key) ? config : config.Object("text_config").value_or(config);
}

// Leaves out what no token can be, such as the -1 that some folders write for none.
void AddIds(const io::Config& config, std::string_view key, std::vector<int32_t>& ids) {
  for (const int64_t id : config.Integers(key)) {
    if (id >= 0 && id <= INT32_MAX) ids.push_back(static_cast<int32_t>(id));
  }
}

}  // namespace

SpecialIds::SpecialIds(const std::string& folder, const io::Config& config,
                       std::optional<int32_t> default_pad) {
  std::optional<io::Config> generation;
  end_error_ = FailureOf([&] {
    if (io::Exists(io::PathIn(folder, kGenerationFile))) {
      generation = io::Config::Load(folder, kGenerationFile);
    }
    const bool overridden = generation && Mentions(*generation, kEnd);
    AddIds(overridden ? *generation : HolderOf(config, kEnd), kEnd, end_);
  });
  const auto read_both = [&](std::string_view key, std::vector<int32_t>& ids) {
    FailureOf([&] { AddIds(HolderOf(config, key), key, ids); });
    if (generation) FailureOf([&] { AddIds(*generation, key, ids); });
    std::sort(ids.begin(), ids.end());
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  };
  read_both(kBegin, begin_);
  read_both(kPad, pad_);
  if (pad_.empty() && default_pad && !Mentions(config, kPad)) pad_ = {*default_pad};
}

std::span<const int32_t> SpecialIds::Of(fusenorm_token_role role) const {
  switch (role) {
    case FUSENORM_END_TOKEN:
      if (!end_error_.empty()) Fail(FUSENORM_BAD_FILE, "%s", end_error_.c_str());
      return end_;
    case FUSENORM_BEGIN_TOKEN:
      return begin_;
    case FUSENORM_PAD_TOKEN:
      return pad_;
  }
  Fail(FUSENORM_INVALID_ARGUMENT, "role is %d, which is no fusenorm_token_role",
       static_cast<int>(role));
}

}  // namespace fusenorm
