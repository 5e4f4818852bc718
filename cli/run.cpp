#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include "base/os/paths.h"
#include "base/os/system.h"
#include "base/utf8.h"
#include "commands.h"
#include "inputs.h"
#include "npy.h"
#include "report.h"
#include "subito/cast.h"

namespace subito::cli {
namespace {

/// The range and mean of a numeric tensor, to follow its type.
std::string statistics(const Value& value) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (!tensor || tensor->dtype() == DType::String || tensor->size() == 0) return "";
  const Tensor numbers = cast(*tensor, DType::Float64);
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  double sum = 0;
  int64_t finite = 0;
  for (const double number : numbers.values<double>()) {
    if (!std::isfinite(number)) continue;
    low = std::min(low, number);
    high = std::max(high, number);
    sum += number;
    ++finite;
  }
  std::string text;
  if (finite > 0) {
    text = fmt::format(", min {:.6g}, max {:.6g}, mean {:.6g}", low, high,
                       sum / static_cast<double>(finite));
  }
  if (finite < tensor->size()) text += fmt::format(", {} not finite", tensor->size() - finite);
  return text;
}

/// Saves tensors under names that stay inside the folder and differ from each other.
class OutputFolder {
 public:
  explicit OutputFolder(std::filesystem::path folder) : folder_(std::move(folder)) {
    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) reject("cannot make the folder \"{}\": {}", folder_.string(), error.message());
  }

  void save(const std::string& name, const Value& value) {
    if (const auto* tensor = std::get_if<Tensor>(&value)) {
      const std::filesystem::path path = folder_ / path_from_utf8(unused_stem(name) + ".npy");
      write_npy(path, *tensor);
      say("saved {}", path.string());
    } else if (const auto* sequence = std::get_if<Sequence>(&value)) {
      for (size_t i = 0; i < sequence->size(); ++i) {
        save(fmt::format("{}_{}", name, i), (*sequence)[i]);
      }
    } else if (const auto* map = std::get_if<Map>(&value)) {
      save(name + "_keys", map->keys);
      save(name + "_values", map->values);
    } else if (const auto* maps = std::get_if<MapSequence>(&value)) {
      for (size_t i = 0; i < maps->size(); ++i) save(fmt::format("{}_{}", name, i), (*maps)[i]);
    }
  }

 private:
  std::string unused_stem(const std::string& name) {
    constexpr size_t kMaxLength = 200;
    std::string stem = name.substr(0, kMaxLength);
    std::ranges::replace_if(
        stem, [](unsigned char c) { return c == '/' || c == '\\' || std::iscntrl(c); }, '_');
    if (kIsWindows) {
      // There, a name must be Unicode, and a colon starts the name of a hidden stream.
      const bool is_unicode = decode_utf8(stem).has_value();
      std::ranges::replace_if(
          stem,
          [&](unsigned char c) {
            return c < 0x80 ? std::strchr(":*?\"<>|", c) != nullptr : !is_unicode;
          },
          '_');
    }
    std::string unused = stem;
    for (int n = 2; !stems_.insert(unused).second; ++n) unused = fmt::format("{}-{}", stem, n);
    return unused;
  }

  std::filesystem::path folder_;
  std::set<std::string> stems_;
};

}  // namespace

int run(const std::filesystem::path& model, const ModelArguments& arguments,
        const std::filesystem::path& output_folder) {
  const Session session = load(model, arguments.options);
  const std::vector<Request> requests = make_requests(session, arguments);
  std::optional<OutputFolder> folder;
  if (!output_folder.empty()) {
    if (requests.size() > 1) reject("--output saves one run, so give each input one --shape");
    folder.emplace(output_folder);
  }
  for (const Request& request : requests) {
    say_request(request);
    std::vector<Value> outputs;
    const double time = milliseconds_of([&] { outputs = session.run(request.inputs); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = session.outputs()[i].name;
      say("output {}: {}{}", name, describe(outputs[i]), statistics(outputs[i]));
      if (folder) folder->save(name, outputs[i]);
    }
    say("time: {:.3f} ms", time);
  }
  return 0;
}

}  // namespace subito::cli
