// Parses --ids.

#include "runtime/hosts/cli/token_ids.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "runtime/hosts/cli/message.h"
#include "runtime/hosts/cli/npy.h"

namespace fusenorm::cli {
namespace {

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<int64_t> ParseList(std::string_view list) {
  list = Trim(list);
  if (list.starts_with('[') && list.ends_with(']')) list = Trim(list.substr(1, list.size() - 2));
  std::vector<int64_t> ids;
  while (!list.empty()) {
    const size_t comma = std::min(list.find(','), list.size());
    const std::string_view item = Trim(list.substr(0, comma));
    const char* end = item.data() + item.size();
    const std::from_chars_result result = std::from_chars(item.data(), end, ids.emplace_back());
    if (result.ec != std::errc{} || result.ptr != end) {
      Throw(FUSENORM_INVALID_ARGUMENT, "--ids: \"", Excerpt(item),
            "\" is not a token id; give integers with commas, as in 1,2,3, or a .npy file");
    }
    list.remove_prefix(std::min(comma + 1, list.size()));
  }
  return ids;
}

std::vector<int64_t> ReadSequence(const std::string& path) {
  Array<int64_t> array = ReadNpy<int64_t>(path);
  if (!array.values.empty() && !array.shape.empty() && array.shape.back() != array.values.size()) {
    Throw(FUSENORM_INVALID_ARGUMENT, "--ids: ", path, " has shape ", ShapeText(array.shape),
          "; it must hold one sequence, as [tokens] or [1, tokens]");
  }
  return std::move(array.values);
}

}  // namespace

std::vector<int32_t> ReadIds(const std::string& argument) {
  const bool is_file = argument.ends_with(".npy") || argument.find('/') != std::string::npos;
  const std::vector<int64_t> ids = is_file ? ReadSequence(argument) : ParseList(argument);
  if (ids.empty()) Throw(FUSENORM_INVALID_ARGUMENT, "--ids is empty; give at least one token id");
  for (const int64_t id : ids) {
    if (id >= 0 && id <= INT32_MAX) continue;
    Throw(FUSENORM_INVALID_ARGUMENT, "--ids: token id ", id, " is outside any vocabulary");
  }
  return {ids.begin(), ids.end()};
}

}  // namespace fusenorm::cli
