// A checkpoint's tensors in memory, to be edited and saved in another layout.

#ifndef FUSENORM_TESTS_RUNTIME_EXECUTOR_MODELS_TENSOR_SET_H_
#define FUSENORM_TESTS_RUNTIME_EXECUTOR_MODELS_TENSOR_SET_H_

#include <map>
#include <string>
#include <vector>

#include "runtime/executor/formats/checkpoint.h"
#include "tests/support/file_bytes.h"
#include "tests/support/scratch_folder.h"

namespace fusenorm {

struct TensorSet {
  struct Tensor {
    std::string dtype;
    std::vector<size_t> shape;
    std::string data;
  };

  explicit TensorSet(const ScratchFolder& source) : folder(source) {
    const io::Checkpoint checkpoint(folder.path());
    for (const io::StoredTensor& stored : checkpoint.tensors()) {
      std::string data(stored.bytes, '\0');
      checkpoint.Read(stored, 0, data.size(), data.data());
      tensors[stored.name] = {stored.dtype, stored.shape, data};
    }
  }

  void AddZeros(const std::string& name, const std::string& dtype, size_t element_bytes,
                const std::vector<size_t>& shape) {
    tensors[name] = {dtype, shape, std::string(io::ArrayBytes(shape, element_bytes), '\0')};
  }

  // Replaces the first `from` in each name; "" adds a prefix.
  void Rename(const std::string& from, const std::string& to) {
    std::map<std::string, Tensor> renamed;
    for (const auto& [old_name, tensor] : tensors) {
      std::string name = old_name;
      if (const size_t at = name.find(from); at != name.npos) name.replace(at, from.size(), to);
      renamed[name] = tensor;
    }
    tensors = renamed;
  }

  // Deals the tensors out in turn, so that every layer straddles shards. Data starts at an odd
  // offset in each file.
  void Save(size_t shards = 1) const {
    std::vector<std::string> headers(shards, R"({"__metadata__":null)"), data(shards);
    const auto file = [&](size_t shard) {
      return (shards == 1 ? "model" : "part" + std::to_string(shard)) + ".safetensors";
    };
    std::string map;
    size_t shard = 0;
    for (const auto& [name, tensor] : tensors) {
      const size_t range[] = {data[shard].size(), data[shard].size() + tensor.data.size()};
      headers[shard] += ",\"" + name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":)" +
                        io::ShapeText(tensor.shape) + R"(,"data_offsets":)" + io::ShapeText(range) +
                        '}';
      data[shard] += tensor.data;
      map += (map.empty() ? "\"" : ",\"") + name + "\":\"" + file(shard) + '"';
      shard = (shard + 1) % shards;
    }
    std::filesystem::remove(folder / "model.safetensors");
    for (size_t i = 0; i < shards; ++i) {
      headers[i] += headers[i].size() % 2 == 0 ? "}" : "} ";
      folder.Write(file(i), SafetensorsBytes(headers[i], data[i]));
    }
    if (shards > 1) folder.Write("model.safetensors.index.json", "{\"weight_map\":{" + map + "}}");
  }

  const ScratchFolder& folder;
  std::map<std::string, Tensor> tensors;
};

}  // namespace fusenorm

#endif  // FUSENORM_TESTS_RUNTIME_EXECUTOR_MODELS_TENSOR_SET_H_
