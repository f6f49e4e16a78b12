// Runs the real fusenorm binary in a scratch folder.

#ifndef FUSENORM_TESTS_RUNTIME_HOSTS_CLI_RUN_COMMAND_H_
#define FUSENORM_TESTS_RUNTIME_HOSTS_CLI_RUN_COMMAND_H_

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "tests/support/scratch_folder.h"

namespace fusenorm {

struct Outcome {
  int status;  // -1 after a signal.
  std::string out, err;
};

// `arguments` and `setup` are shell text, and `setup` comes just before the command.
inline Outcome RunCommand(const ScratchFolder& folder, const std::string& arguments,
                          const std::string& setup = "") {
  const ScratchFolder logs;
  setenv("WORK", folder.path().c_str(), 1);
  setenv("LOGS", logs.path().c_str(), 1);
  setenv("FUSENORM", FUSENORM_COMMAND, 1);
  const std::string line = R"(cd "$WORK" && exec >"$LOGS/out" 2>"$LOGS/err" && )" + setup +
                           " " FUSENORM_EMULATOR R"( "$FUSENORM" )" + arguments;
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, ReadWholeFile(logs / "out"),
          ReadWholeFile(logs / "err")};
}

// Returns standard output.
inline std::string Succeeds(const ScratchFolder& folder, const std::string& arguments) {
  const Outcome outcome = RunCommand(folder, arguments);
  EXPECT_EQ(outcome.status, 0) << arguments << ": " << outcome.err;
  return outcome.out;
}

// Status 1 is a failure, and 2 a mistake in the arguments. Neither may leave a file.
inline void ExpectFailure(const ScratchFolder& folder, const std::string& arguments,
                          const std::string& cause, int status = 1, const std::string& setup = "") {
  const size_t entries = folder.CountEntries();
  const Outcome outcome = RunCommand(folder, arguments, setup);
  EXPECT_EQ(outcome.status, status) << arguments;
  EXPECT_THAT(outcome.err, testing::HasSubstr(cause)) << arguments;
  EXPECT_EQ(outcome.out, "") << arguments;
  EXPECT_EQ(folder.CountEntries(), entries) << arguments;
}

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_RUNTIME_HOSTS_CLI_RUN_COMMAND_H_
