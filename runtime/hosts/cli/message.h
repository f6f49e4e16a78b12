// The command's errors, and the quoting of a file's contents in them.

#ifndef FUSENORM_RUNTIME_HOSTS_CLI_MESSAGE_H_
#define FUSENORM_RUNTIME_HOSTS_CLI_MESSAGE_H_

#include <cstddef>
#include <iomanip>
#include <span>
#include <sstream>
#include <string>
#include <string_view>

#include "fusenorm/fusenorm.hpp"

namespace fusenorm::cli {

// Throws an Error whose message is the parts, as a stream prints them.
template <class... Parts>
[[noreturn]] void Throw(fusenorm_status status, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(status, message.str());
}

// Untrusted text as one short line of ASCII.
inline std::string Excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  std::ostringstream line;
  line << std::hex << std::setfill('0');
  for (const unsigned char c : text.substr(0, kMaxBytes)) {
    c >= ' ' && c <= '~' ? line << c : line << "\\x" << std::setw(2) << int{c};
  }
  return line.str() + (text.size() > kMaxBytes ? "..." : "");
}

// "2, 3".
inline std::string Extents(std::span<const size_t> shape) {
  std::ostringstream text;
  for (size_t i = 0; i < shape.size(); ++i) text << (i == 0 ? "" : ", ") << shape[i];
  return text.str();
}

// "[2, 3]".
inline std::string ShapeText(std::span<const size_t> shape) {
  return '[' + Excerpt(Extents(shape)) + ']';
}

}  // namespace fusenorm::cli

#endif  // FUSENORM_RUNTIME_HOSTS_CLI_MESSAGE_H_
