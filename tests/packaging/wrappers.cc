// A host's use of the C++ headers: wrappers FOLDER runs a decoder, and exits with 0 if it can.

#include <fusenorm/model.hpp>

int main(int, char** argv) try {
  const fusenorm::ThreadPool pool(2);
  const auto model = fusenorm::Model::Load(argv[1], pool);
  const int32_t ids[] = {1, 2, 3};
  return fusenorm::Session(model, pool).Forward(ids).size() == 3 * model.info().vocabulary ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
