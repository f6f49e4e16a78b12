// Captures the message with which a call is refused.

#ifndef FUSENORM_TESTS_SUPPORT_REFUSAL_H_
#define FUSENORM_TESTS_SUPPORT_REFUSAL_H_

#include <gmock/gmock.h>

#include <functional>
#include <stdexcept>
#include <string>

namespace fusenorm {

// "(accepted)" if the call throws nothing.
inline std::string RefusalOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace fusenorm

#define EXPECT_REFUSED(statement, fragment) \
  EXPECT_THAT(::fusenorm::RefusalOf([&] { (void)(statement); }), ::testing::HasSubstr(fragment))

#endif  // FUSENORM_TESTS_SUPPORT_REFUSAL_H_
