#include <mutex>

#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"

/// There is one, however often it is created.
struct OrtEnv {
  std::mutex mutex;
  int references = 0;
  subito::ort::Environment settings;
};

struct OrtThreadingOptions {
  int threads = 0;
  subito::ort::ThreadHooks hooks;
};

namespace subito::ort {
namespace {

/// Never destroyed: clients release it from their own static destructors.
OrtEnv& the_env() {
  static auto* const env = new OrtEnv;
  return *env;
}

OrtEnv* acquire_env(OrtLoggingFunction function, void* parameter, OrtLoggingLevel level,
                    const char* id, const OrtThreadingOptions* threading) {
  OrtEnv& env = the_env();
  const std::scoped_lock lock(env.mutex);
  if (env.references == 0) {
    env.settings = {{function, parameter, static_cast<Severity>(level), id ? id : ""},
                    threading ? threading->threads : 0,
                    threading ? threading->hooks : ThreadHooks()};
  }
  ++env.references;
  return &env;
}

void define_threading(Table& api) {
  using enum Slot;
  api.define<CreateThreadingOptions>(
      [](OrtThreadingOptions** out) { *out = new OrtThreadingOptions; });
  api.define_release<ReleaseThreadingOptions, OrtThreadingOptions>();
  api.define<SetGlobalIntraOpNumThreads>(
      [](OrtThreadingOptions* it, int threads) { it->threads = threads; });
  api.define<SetGlobalCustomCreateThreadFn>(
      [](OrtThreadingOptions* it, OrtCustomCreateThreadFn create) { it->hooks.create = create; });
  api.define<SetGlobalCustomJoinThreadFn>(
      [](OrtThreadingOptions* it, OrtCustomJoinThreadFn join) { it->hooks.join = join; });
  api.define<SetGlobalCustomThreadCreationOptions>(
      [](OrtThreadingOptions* it, void* options) { it->hooks.options = options; });
  api.ignore<SetGlobalIntraOpThreadAffinity, OrtThreadingOptions*, const char*>();
  api.ignore<SetGlobalInterOpNumThreads, OrtThreadingOptions*, int>();
  api.ignore<SetGlobalSpinControl, OrtThreadingOptions*, int>();
  api.ignore<SetGlobalDenormalAsZero, OrtThreadingOptions*>();
}

}  // namespace

void Logger::operator()(Severity severity, const std::string& message) const {
  if (severity == Severity::Warning ? !is_news(message) : severity < threshold) return;
  write(severity, message);
}

void Logger::write(Severity severity, const std::string& message) const {
  if (function) {
    function(parameter, static_cast<OrtLoggingLevel>(severity), "subito", id.c_str(), "",
             message.c_str());
  } else {
    std::fprintf(stderr, "subito: %s%s\n", severity == Severity::Warning ? "warning: " : "",
                 message.c_str());
  }
}

ThreadStarter ThreadHooks::starter() const {
  if (!create) return {};
  if (!join) reject("a function that creates threads needs one that joins them");
  return [hooks = *this](std::function<void()> work) -> std::function<void()> {
    const auto held = std::make_shared<std::function<void()>>(std::move(work));
    const auto* thread = hooks.create(
        hooks.options, [](void* it) { (*static_cast<std::function<void()>*>(it))(); }, held.get());
    return [hooks, thread, held] {
      if (thread) hooks.join(thread);
    };
  };
}

Environment current_environment() {
  const std::scoped_lock lock(the_env().mutex);
  return the_env().settings;
}

void define_environment(Table& api) {
  using enum Slot;
  api.define<CreateEnv>([](OrtLoggingLevel level, const char* id, OrtEnv** out) {
    *out = acquire_env(nullptr, nullptr, level, id, nullptr);
  });
  api.define<CreateEnvWithCustomLogger>(
      [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel level, const char* id,
         OrtEnv** out) { *out = acquire_env(function, parameter, level, id, nullptr); });
  api.define<CreateEnvWithGlobalThreadPools>(
      [](OrtLoggingLevel level, const char* id, const OrtThreadingOptions* threading,
         OrtEnv** out) { *out = acquire_env(nullptr, nullptr, level, id, threading); });
  api.define<CreateEnvWithCustomLoggerAndGlobalThreadPools>(
      [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel level, const char* id,
         const OrtThreadingOptions* threading,
         OrtEnv** out) { *out = acquire_env(function, parameter, level, id, threading); });
  api.define_plain<ReleaseEnv>([](OrtEnv* env) {
    if (!env) return;
    const std::scoped_lock lock(env->mutex);
    if (--env->references == 0) env->settings = {};
  });
  api.define<UpdateEnvWithCustomLogLevel>([](OrtEnv* env, OrtLoggingLevel level) {
    const std::scoped_lock lock(env->mutex);
    env->settings.logger.threshold = static_cast<Severity>(level);
  });
  api.ignore<EnableTelemetryEvents, const OrtEnv*>();
  api.ignore<DisableTelemetryEvents, const OrtEnv*>();
  api.ignore<SetLanguageProjection, const OrtEnv*, OrtLanguageProjection>();
  api.define_plain<GetBuildInfoString>([] { return "Subito " SUBITO_VERSION; });
  define_threading(api);
}

}  // namespace subito::ort
