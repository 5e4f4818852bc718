// Stands in for libFuzzer in an ordinary build: `importer_fuzzer SEEDS COUNT FILE` tries the same
// COUNT mutants of the models in a folder every time. Each is in FILE while it is tried.
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <vector>

#include "base/snapshot.h"
#include "mutator.h"
#include "target.h"

int main(int count, char** arguments) {
  namespace fs = std::filesystem;
  constexpr unsigned kSecondsForOne = 60;
  if (count != 4) {
    fmt::print(stderr, "Usage: importer_fuzzer SEEDS COUNT FILE\n");
    return 2;
  }
  std::vector<std::string> seeds;
  for (const fs::path& path :
       std::set<fs::path>(fs::directory_iterator(arguments[1]), fs::directory_iterator())) {
    seeds.emplace_back(subito::snapshot_of_file(path).view);
  }
  std::mt19937 random;
  const auto any_seed = [&] { return seeds.at(random() % seeds.size()); };
  const int mutants = std::stoi(arguments[2]);
  for (int index = 0; index < mutants; ++index) {
    std::string model = any_seed();
    if (index % 8 == 0) model = subito::fuzz::chain(model, any_seed(), index);
    for (int round = 0; round <= index % 3; ++round) model = subito::fuzz::mutate(model, random());
    std::ofstream(arguments[3], std::ios::binary) << model;
    alarm(kSecondsForOne);
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(model.data()), model.size());
  }
  fmt::print("tried {} mutants of {} seeds\n", mutants, seeds.size());
}
