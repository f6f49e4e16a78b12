// Parses --ids.

#include "runtime/hosts/cli/token_ids.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "runtime/hosts/cli/message.h"
#include "runtime/hosts/cli/npy.h"
#include "runtime/system/files.h"

namespace fusenorm::cli {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Without what Python, NumPy and torch print around one sequence, or a batch of one.
std::string_view Unwrap(std::string_view text) {
  text = Trim(text);
  for (const std::string_view name : {"tensor(", "array("}) {
    if (text.starts_with(name)) text.remove_prefix(name.size() - 1);
  }
  while ((text.starts_with('[') && text.ends_with(']')) ||
         (text.starts_with('(') && text.ends_with(')'))) {
    text = Trim(text.substr(1, text.size() - 2));
  }
  return text;
}

std::vector<int64_t> ParseList(std::string_view argument) {
  std::string_view list = Unwrap(argument);
  if (list.find(']') < list.find('[') && list.find('[') != list.npos) {
    Throw(FUSENORM_INVALID_ARGUMENT, "--ids: ", Excerpt(argument),
          " is a batch; it must hold one sequence");
  }
  const std::string_view separators = list.find(',') == list.npos ? kSpace : ",";
  std::vector<int64_t> ids;
  while (!list.empty()) {
    const size_t length = std::min(list.find_first_of(separators), list.size());
    const std::string_view item = Trim(list.substr(0, length));
    const char* end = item.data() + item.size();
    const std::from_chars_result result = std::from_chars(item.data(), end, ids.emplace_back());
    if (result.ec != std::errc{} || result.ptr != end) {
      Throw(FUSENORM_INVALID_ARGUMENT, "--ids: \"", Excerpt(item),
            "\" is not a token id; give integers, as in 1,2,3 or \"1 2 3\", or a .npy file");
    }
    list = Trim(list.substr(std::min(length + 1, list.size())));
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
  const bool is_file = argument.ends_with(".npy") || PathOf(argument).has_parent_path();
  const std::vector<int64_t> ids = is_file ? ReadSequence(argument) : ParseList(argument);
  if (ids.empty()) Throw(FUSENORM_INVALID_ARGUMENT, "--ids is empty; give at least one token id");
  for (const int64_t id : ids) {
    if (id >= 0 && id <= INT32_MAX) continue;
    Throw(FUSENORM_INVALID_ARGUMENT, "--ids: token id ", id, " is outside any vocabulary");
  }
  return {ids.begin(), ids.end()};
}

}  // namespace fusenorm::cli
