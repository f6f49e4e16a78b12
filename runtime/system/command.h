// What the command needs of the system, and a library must not touch: signals, arguments and the
// console. What gives a null file leaves its reason in errno.

#ifndef FUSENORM_RUNTIME_SYSTEM_COMMAND_H_
#define FUSENORM_RUNTIME_SYSTEM_COMMAND_H_

#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

namespace fusenorm {

// Gives the arguments after the program's name. From then on, a signal that asks the process to end
// first removes the temporary file. A signal that is ignored, as under nohup, stays so.
std::vector<std::string> StartCommand(int argc, char** argv);

// A new file. There is one at a time.
std::FILE* CreateTemporary(const std::filesystem::path& path);
void ForgetTemporary();

bool IsWritable(const std::filesystem::path& path);
std::FILE* OpenToWrite(const std::filesystem::path& path);

// Whether the name stands for one of this process's descriptors, as /dev/stdout's target does.
bool IsDescriptor(const std::filesystem::path& path);

}  // namespace fusenorm

#endif  // FUSENORM_RUNTIME_SYSTEM_COMMAND_H_
