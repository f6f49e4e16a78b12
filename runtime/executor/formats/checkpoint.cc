// Finds a folder's safetensors files and reads tensors from them.

#include "runtime/executor/formats/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "runtime/executor/formats/json.h"
#include "simd/base/elements.h"
#include "simd/base/failure.h"

namespace fusenorm::io {
namespace {

// Says what the folder holds in place of the files that are read.
[[noreturn]] void FailWithoutWeights(const std::string& folder) {
  std::string other, shard;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(PathOf(folder), unreadable)) {
    const std::string name = TextOf(entry.path().filename());
    if (name.ends_with(".safetensors")) shard = name;
    for (const char* ending : {".bin", ".pt", ".pth", ".gguf", ".h5", ".msgpack", ".onnx"}) {
      if (name.ends_with(ending) && !other.starts_with("pytorch_model")) other = name;
    }
  }
  std::string hint;
  if (!shard.empty()) {
    hint = "; it has " + Printable(shard) + ", which needs the first name, or the index";
  } else if (!other.empty()) {
    hint = "; it has " + Printable(other) +
           ", but only safetensors is read: convert it with transformers' save_pretrained";
  }
  Fail(FUSENORM_BAD_FILE, "%s has no %s or %s%s", folder.c_str(), kSingleFile, kIndexFile,
       hint.c_str());
}

// By its spelling alone: download caches link every file to a place outside the folder.
bool StaysInFolder(const std::string& name) {
  const std::filesystem::path path = PathOf(name);
  return !name.empty() && !path.has_root_path() && name.find('\0') == std::string::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

template <class Stored>
void ReadConverted(const Checkpoint& checkpoint, const StoredTensor& tensor, size_t first,
                   std::span<float> out) {
  constexpr size_t kChunk = 2048;
  Stored chunk[kChunk];
  for (size_t done = 0; done < out.size(); done += kChunk) {
    const size_t count = std::min(kChunk, out.size() - done);
    checkpoint.Read(tensor, (first + done) * sizeof(Stored), count * sizeof(Stored), chunk);
    for (size_t i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<Stored, double>) {
        out[done + i] = static_cast<float>(chunk[i]);
      } else {
        out[done + i] = ToFloat(chunk[i]);
      }
    }
  }
}

}  // namespace

std::string_view WeightsFileIn(const std::string& folder) {
  if (Exists(PathIn(folder, kSingleFile))) return kSingleFile;
  return Exists(PathIn(folder, kIndexFile)) ? kIndexFile : "";
}

Checkpoint::Checkpoint(const std::string& folder) {
  const std::string_view name = WeightsFileIn(folder);
  if (name == kSingleFile) {
    AddFile(PathIn(folder, kSingleFile));
    SortByName();
  } else if (name == kIndexFile) {
    AddShards(folder);
  } else {
    FailWithoutWeights(folder);
  }
}

void Checkpoint::AddFile(const std::string& path) {
  for (StoredTensor& tensor : ReadSafetensorsHeader(files_.emplace_back(path))) {
    tensor.shard = files_.size() - 1;
    tensors_.push_back(std::move(tensor));
  }
  if (tensors_.size() > kMaxJsonValues) {  // More than an index can list.
    Fail(FUSENORM_BAD_FILE, "%s takes the checkpoint past the limit of %zu tensors", path.c_str(),
         kMaxJsonValues);
  }
}

void Checkpoint::AddShards(const std::string& folder) {
  const InputFile file(PathIn(folder, kIndexFile));
  const Json index = ReadJsonObject(file);
  const Json* map = Member(index, "weight_map");
  if (map == nullptr || !map->is_object()) {
    Fail(FUSENORM_BAD_FILE, "%s has no weight_map object", file.path().c_str());
  }
  std::set<std::string> shards;
  for (const auto& [name, entry] : map->items()) {
    const std::string shard = entry.is_string() ? entry.get<std::string>() : "";
    if (!StaysInFolder(shard)) {
      Fail(FUSENORM_BAD_FILE, "%s: the shard of %s is %s; it must name a file inside the folder",
           file.path().c_str(), Printable(name).c_str(), Summary(entry).c_str());
    }
    if (!shards.insert(shard).second) continue;
    if (!Exists(PathIn(folder, shard))) {
      Fail(FUSENORM_BAD_FILE, "%s lists the shard %s, which is missing from the folder",
           file.path().c_str(), Summary(entry).c_str());
    }
    AddFile(PathIn(folder, shard));
  }
  SortByName();
  for (const auto& [name, entry] : map->items()) {
    if (Find(name) != nullptr) continue;
    Fail(FUSENORM_BAD_FILE, "%s puts tensor %s in %s, but it is missing there", file.path().c_str(),
         Printable(name).c_str(), Summary(entry).c_str());
  }
}

void Checkpoint::SortByName() {
  std::sort(tensors_.begin(), tensors_.end(),
            [](const StoredTensor& a, const StoredTensor& b) { return a.name < b.name; });
  for (size_t i = 1; i < tensors_.size(); ++i) {
    if (tensors_[i - 1].name != tensors_[i].name) continue;
    Fail(FUSENORM_BAD_FILE, "%s: tensor %s is a duplicate of one in %s",
         files_[tensors_[i].shard].path().c_str(), Printable(tensors_[i].name).c_str(),
         files_[tensors_[i - 1].shard].path().c_str());
  }
}

const StoredTensor* Checkpoint::Find(std::string_view name) const {
  const auto found = std::partition_point(tensors_.begin(), tensors_.end(),
                                          [&](const StoredTensor& t) { return t.name < name; });
  return found != tensors_.end() && found->name == name ? &*found : nullptr;
}

void Checkpoint::Read(const StoredTensor& tensor, size_t first_byte, size_t bytes,
                      void* out) const {
  if (first_byte > tensor.bytes || bytes > tensor.bytes - first_byte) {
    Fail(FUSENORM_INTERNAL_ERROR, "%zu bytes from %zu were asked of %s, which has %zu", bytes,
         first_byte, Printable(tensor.name).c_str(), tensor.bytes);
  }
  files_[tensor.shard].Read(tensor.offset + first_byte, bytes, out);
}

void Checkpoint::ReadFloats(const StoredTensor& tensor, size_t first, std::span<float> out) const {
  if (tensor.type == FUSENORM_F32) {
    Read(tensor, first * sizeof(float), out.size_bytes(), out.data());
  } else if (tensor.type == FUSENORM_BF16) {
    ReadConverted<Bf16>(*this, tensor, first, out);
  } else if (tensor.type == FUSENORM_F16) {
    ReadConverted<F16>(*this, tensor, first, out);
  } else if (tensor.dtype == "F64") {
    ReadConverted<double>(*this, tensor, first, out);
  } else {
    Fail(FUSENORM_UNSUPPORTED, "%s: tensor %s has dtype %s; a weight must be F32, BF16, F16 or F64",
         files_[tensor.shard].path().c_str(), Printable(tensor.name).c_str(), tensor.dtype.c_str());
  }
}

}  // namespace fusenorm::io
