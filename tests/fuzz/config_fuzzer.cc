// Fuzzes the JSON reader: as config.json through every getter, and as an index of shards.

#include "runtime/executor/formats/checkpoint.h"
#include "runtime/executor/formats/config.h"
#include "tests/fuzz/fuzz_support.h"
#include "tests/support/file_bytes.h"

namespace fusenorm {
namespace {

// Exceptions are slow, so each key gets the one getter that its name selects.
void Visit(const io::Config& config) {
  for (const std::string& key : config.Keys()) {
    Require(config.Has(key) != config.IsNull(key), "a listed key is null or has a value");
    SucceedsOrExplains([&] {
      switch (key.empty() ? 0 : key[0]) {
        case 's':
          return Require(config.Size(key, 1) - 1 < io::Config::kMaxSize, "a size is in range");
        case 'i':
          return void(config.Integer(key, 0));
        case 'n':
          return void(config.Number(key, 0));
        case 'b':
          return void(config.Bool(key, false));
        case 't':
          return void(config.String(key, ""));
        case 'I':
          return void(config.Integers(key));
        case 'T':
          return void(config.Strings(key));
        default:
          if (const auto nested = config.Object(key)) Visit(*nested);
      }
    });
  }
}

void Fuzz(std::string_view text) {
  const ScratchFolder& folder = FuzzFolder();
  if (text.find("weight_map") == text.npos) {
    folder.Write("config.json", text);
    return SucceedsOrExplains([&] { Visit(io::Config::Load(folder.path())); });
  }
  folder.Write("a",
               SafetensorsBytes(R"({"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}})", "x"));
  folder.Write("model.safetensors.index.json", text);
  SucceedsOrExplains([&] { io::Checkpoint{folder.path()}; });
}

}  // namespace
}  // namespace fusenorm

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  fusenorm::Fuzz({data, size});
  return 0;
}
