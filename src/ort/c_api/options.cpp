#include <utility>

#include "base/os/paths.h"
#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"

namespace subito::ort {
namespace {

using Options = OrtSessionOptions;

void define_settings(Table& api) {
  using enum Slot;
  api.define<SetSessionGraphOptimizationLevel>([](Options* it, GraphOptimizationLevel level) {
    it->config.optimization_level = static_cast<int>(level);
  });
  api.define<SetIntraOpNumThreads>([](Options* it, int threads) { it->config.threads = threads; });
  api.define<SetDeterministicCompute>([](Options* it, bool on) { it->config.deterministic = on; });
  api.define<DisablePerSessionThreads>([](Options* it) { it->has_own_threads = false; });
  api.define<EnableProfiling>([](Options* it, const PathChar* prefix) {
    it->config.profile_prefix = to_utf8(required(prefix, "the profile's prefix"));
  });
  api.define<DisableProfiling>([](Options* it) { it->config.profile_prefix.reset(); });
  api.define<SetOptimizedModelFilePath>([](Options*, const PathChar* path) {
    if (!path || !*path) return;
    current_environment().logger(Severity::Warning,
                                 "Subito writes no optimised model; ignoring its path");
  });
  api.define<SetSessionLogId>([](Options* it, const char* id) { it->log_id = id ? id : ""; });
  api.define<SetSessionLogSeverityLevel>([](Options* it, int level) {
    it->log_threshold = level < 0 ? std::nullopt : std::optional(static_cast<Severity>(level));
  });
  api.define<SetUserLoggingFunction>([](Options* it, OrtLoggingFunction function, void* parameter) {
    it->log_function = function;
    it->log_parameter = parameter;
  });
}

void define_ignored_settings(Table& api) {
  using enum Slot;
  api.ignore<SetSessionExecutionMode, Options*, ExecutionMode>();
  api.ignore<SetInterOpNumThreads, Options*, int>();
  api.ignore<SetSessionLogVerbosityLevel, Options*, int>();
  api.ignore<EnableMemPattern, Options*>();
  api.ignore<DisableMemPattern, Options*>();
  api.ignore<EnableCpuMemArena, Options*>();
  api.ignore<DisableCpuMemArena, Options*>();
  api.ignore<AddFreeDimensionOverride, Options*, const char*, int64_t>();
  api.ignore<AddFreeDimensionOverrideByName, Options*, const char*, int64_t>();
}

void define_entries(Table& api) {
  using enum Slot;
  api.define<AddSessionConfigEntry>([](Options* it, const char* key, const char* value) {
    it->config.entries[required(key, "the key")] = required(value, "the value");
  });
  api.define<HasSessionConfigEntry>([](const Options* it, const char* key, int* out) {
    *out = it->config.entries.contains(required(key, "the key")) ? 1 : 0;
  });
  api.define<GetSessionConfigEntry>(
      [](const Options* it, const char* key, char* out, size_t* size) {
        const auto found = it->config.entries.find(required(key, "the key"));
        if (found == it->config.entries.end()) reject("the options have no entry \"{}\"", key);
        const std::string& value = found->second;
        const size_t room = std::exchange(*size, value.size() + 1);
        if (!out) return;
        if (room < *size) reject("the entry \"{}\" needs {} bytes, not {}", key, *size, room);
        out[value.copy(out, value.size())] = '\0';
      });
}

void define_run_options(Table& api) {
  using enum Slot;
  using Self = OrtRunOptions;
  api.define<CreateRunOptions>([](Self** out) { *out = new Self; });
  api.define_release<ReleaseRunOptions, Self>();
  api.define<RunOptionsSetTerminate>([](Self* it) { it->control.set_terminate(true); });
  api.define<RunOptionsUnsetTerminate>([](Self* it) { it->control.set_terminate(false); });
  api.define<AddRunConfigEntry>([](Self* it, const char* key, const char* value) {
    it->control.add_entry(required(key, "the key"), required(value, "the value"));
  });
  api.define<RunOptionsSetRunTag>([](Self* it, const char* tag) { it->tag = tag ? tag : ""; });
  api.define<RunOptionsGetRunTag>([](const Self* it, const char** out) { *out = it->tag.c_str(); });
  api.define<RunOptionsSetRunLogSeverityLevel>(
      [](Self* it, int level) { it->log_severity = level; });
  api.define<RunOptionsGetRunLogSeverityLevel>(
      [](const Self* it, int* out) { *out = it->log_severity; });
  api.define<RunOptionsSetRunLogVerbosityLevel>(
      [](Self* it, int level) { it->log_verbosity = level; });
  api.define<RunOptionsGetRunLogVerbosityLevel>(
      [](const Self* it, int* out) { *out = it->log_verbosity; });
}

}  // namespace

void define_options(Table& api) {
  using enum Slot;
  api.define<CreateSessionOptions>([](Options** out) { *out = new Options; });
  api.define<CloneSessionOptions>(
      [](const Options* it, Options** out) { *out = new Options(*it); });
  api.define_release<ReleaseSessionOptions, Options>();
  define_settings(api);
  define_ignored_settings(api);
  define_entries(api);
  define_run_options(api);
}

}  // namespace subito::ort
