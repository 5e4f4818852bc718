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
  api.define<SetOptimizedModelFilePath>([](Options* it, const PathChar* path) {
    it->config.optimized_model_path = path ? std::filesystem::path(path) : "";
  });
  api.define<SessionOptionsSetLoadCancellationFlag>(
      [](Options* it, bool cancel) { it->loading->set_terminate(cancel); });
  api.define<SessionOptionsSetCustomCreateThreadFn>(
      [](Options* it, OrtCustomCreateThreadFn create) { it->thread_hooks.create = create; });
  api.define<SessionOptionsSetCustomJoinThreadFn>(
      [](Options* it, OrtCustomJoinThreadFn join) { it->thread_hooks.join = join; });
  api.define<SessionOptionsSetCustomThreadCreationOptions>(
      [](Options* it, void* options) { it->thread_hooks.options = options; });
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
}

/// It takes a copy: sessions share equal weights, and one may outlive the client's memory.
void add_initializer(Options* options, const char* name, const OrtValue* value) {
  const Tensor tensor = copy_tensor(required(value, "the value")->tensor(), shared_allocator({}));
  if (!options->config.overrides.initializers.emplace(required(name, "the name"), tensor).second) {
    reject("the initializer \"{}\" is given twice", name);
  }
}

void define_overrides(Table& api) {
  using enum Slot;
  api.define<AddFreeDimensionOverride>([](Options* it, const char* denotation, int64_t size) {
    it->config.overrides.sizes_by_denotation[required(denotation, "the denotation")] = size;
  });
  api.define<AddFreeDimensionOverrideByName>([](Options* it, const char* name, int64_t size) {
    it->config.overrides.sizes_by_name[required(name, "the name")] = size;
  });
  api.define<AddInitializer>([](Options* it, const char* name, const OrtValue* value) {
    add_initializer(it, name, value);
  });
  api.define<AddExternalInitializers>(
      [](Options* it, const char* const* names, const OrtValue* const* values, size_t count) {
        for (size_t i = 0; i < count; ++i) add_initializer(it, names[i], values[i]);
      });
  api.define<AddExternalInitializersFromFilesInMemory>([](Options* it, const PathChar* const* names,
                                                          char* const* buffers, const size_t* sizes,
                                                          size_t count) {
    for (size_t i = 0; i < count; ++i) {
      it->config.overrides.data_files[required(names[i], "a file's name")] =
          Tensor::wrap(DType::UInt8, {static_cast<int64_t>(sizes[i])}, buffers[i]);
    }
  });
}

void define_entries(Table& api) {
  using enum Slot;
  api.define<AddSessionConfigEntry>([](Options* it, const char* key, const char* value) {
    it->config.entries[required(key, "the key")] = required(value, "the value");
  });
  api.define<HasSessionConfigEntry>([](const Options* it, const char* key, int* out) {
    *out = it->config.entries.contains(required(key, "the key")) ? 1 : 0;
  });
  api.define<GetSessionOptionsConfigEntries>([](const Options* it, OrtKeyValuePairs** out) {
    *out = new OrtKeyValuePairs(it->config.entries);
  });
  api.define<GetSessionConfigEntry>(
      [](const Options* it, const char* key, char* out, size_t* size) {
        const auto found = it->config.entries.find(required(key, "the key"));
        if (found == it->config.entries.end()) reject("the options have no entry \"{}\"", key);
        write_text(found->second, out, size);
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
    it->entries[key] = value;
  });
  api.define_plain<GetRunConfigEntry>([](const Self* it, const char* key) -> const char* {
    const auto found = it->entries.find(key ? key : "");
    return found != it->entries.end() ? found->second.c_str() : nullptr;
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
  define_overrides(api);
  define_entries(api);
  define_run_options(api);
}

}  // namespace subito::ort
