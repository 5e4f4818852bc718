#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "subito/export.h"
#include "subito/options.h"
#include "subito/request.h"
#include "subito/value.h"

namespace subito {

struct Explanation;

/// A loaded model. Any number of threads may call `run` at once.
class SUBITO_API Session {
 public:
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  /// Copies the bytes. External data is looked for in `data_directory`, and refused without one.
  static Session from_bytes(std::span<const std::byte> model, const SessionOptions& options = {},
                            const std::filesystem::path& data_directory = {});

  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Where the model runs.
  Device device() const;
  /// The inputs that a run needs.
  const std::vector<ValueInfo>& inputs() const;
  /// The inputs that have a default in the model, which a run may override.
  const std::vector<ValueInfo>& overridable_inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelMetadata& metadata() const;

  /// Inputs may be on the host or on the session's device. The session stays usable after an error.
  std::vector<Value> run(const Inputs& inputs, const RunOptions& options = {}) const;

  /// What runs where, as far as that is known before a request.
  Explanation explain() const;
  /// Runs a request, and tells what it did.
  Explanation explain(const Inputs& inputs) const;

  /// Gives back the working memory of every thread that is not inside `run`. The weights stay.
  void trim() const;

  /// Running totals by name, such as "kernels_compiled". docs/api.md lists them.
  std::map<std::string, int64_t> counters() const;

 private:
  struct State;
  explicit Session(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace subito
