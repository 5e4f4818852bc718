#include <thread>

#include "ort/c_api/custom_operators.h"
#include "ort/c_api/table.h"

struct OrtIoBinding {
  std::shared_ptr<const subito::ort::InferenceSession> session;
  /// The C API runs a binding through a pointer to const.
  mutable subito::ort::IoBinding bound{*session};
};

/// Sessions do not share packed weights, so this holds nothing.
struct OrtPrepackedWeightsContainer {};

namespace subito::ort {
namespace {

using Names = const char* const*;

ModelSource file(const PathChar* path) { return std::filesystem::path(required(path, "the path")); }

ModelSource bytes(const void* data, size_t size) {
  return std::span(static_cast<const std::byte*>(required(data, "the model")), size);
}

/// The arguments of a call of `Run`, copied.
struct Request {
  Inputs inputs;
  RunConfig options;
  /// The client's array. A tensor that is already there is written in place.
  std::span<OrtValue*> outputs;

  Request(const OrtRunOptions* run_options, Names input_names, const OrtValue* const* values,
          size_t input_count, Names output_names, std::span<OrtValue*> results)
      : outputs(results) {
    if (outputs.empty()) reject("at least one output must be asked for");
    if (run_options) run_options->control.apply_to(options);
    for (size_t i = 0; i < input_count; ++i) {
      const char* name = required(input_names[i], "an input's name");
      if (!values[i]) reject("the value of the input \"{}\" is null", name);
      inputs[name] = values[i]->value;
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      OutputRequest& request = options.outputs.emplace_back();
      request.name = required(output_names[i], "an output's name");
      if (!outputs[i]) continue;
      request.into = outputs[i]->tensor();
      request.device = request.into->device();
    }
  }

  void run(const InferenceSession& session) const {
    std::vector<Value> results = session.run(inputs, options);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i]) outputs[i] = new OrtValue(std::move(results[i]));
    }
  }
};

void define_loading(Table& api) {
  using enum Slot;
  using Options = const OrtSessionOptions*;
  using Weights = OrtPrepackedWeightsContainer;
  api.define<CreateSession>(
      [](const OrtEnv*, const PathChar* path, Options options, OrtSession** out) {
        *out = new OrtSession{open_session(file(path), options)};
      });
  api.define<CreateSessionFromArray>(
      [](const OrtEnv*, const void* data, size_t size, Options options, OrtSession** out) {
        *out = new OrtSession{open_session(bytes(data, size), options)};
      });
  api.define<CreateSessionWithPrepackedWeightsContainer>(
      [](const OrtEnv*, const PathChar* path, Options options, Weights*, OrtSession** out) {
        *out = new OrtSession{open_session(file(path), options)};
      });
  api.define<CreateSessionFromArrayWithPrepackedWeightsContainer>(
      [](const OrtEnv*, const void* data, size_t size, Options options, Weights*,
         OrtSession** out) { *out = new OrtSession{open_session(bytes(data, size), options)}; });
  api.define<CreatePrepackedWeightsContainer>([](Weights** out) { *out = new Weights; });
  api.define_release<ReleasePrepackedWeightsContainer, Weights>();
  api.define_release<ReleaseSession, OrtSession>();
}

void define_running(Table& api) {
  using enum Slot;
  api.define<Run>([](OrtSession* it, const OrtRunOptions* options, Names input_names,
                     const OrtValue* const* inputs, size_t input_count, Names output_names,
                     size_t output_count, OrtValue** outputs) {
    Request(options, input_names, inputs, input_count, output_names, {outputs, output_count})
        .run(*required(it, "the session")->shared);
  });
  api.define<RunAsync>([](OrtSession* it, const OrtRunOptions* options, Names input_names,
                          const OrtValue* const* inputs, size_t input_count, Names output_names,
                          size_t output_count, OrtValue** outputs, RunAsyncCallbackFn done,
                          void* user_data) {
    std::optional<Request> request(std::in_place, options, input_names, inputs, input_count,
                                   output_names, std::span(outputs, output_count));
    required(done, "the callback");
    std::thread([=, session = it->shared, request = std::move(request)]() mutable {
      OrtStatus* status = status_of([&] { request->run(*session); });
      // Once called back, the client may free its memory or exit.
      request.reset();
      session.reset();
      done(user_data, outputs, status ? 0 : output_count, status);
    }).detach();
  });
  api.ignore<SetEpDynamicOptions, OrtSession*, Names, Names, size_t>();
  api.define<SessionEndProfiling>([](OrtSession* it, OrtAllocator* allocator, char** out) {
    Profiler* profiler = it->shared->profiler();
    *out = copy_string(profiler ? profiler->end() : "", allocator);
  });
  api.define<SessionGetProfilingStartTimeNs>([](const OrtSession* it, uint64_t* out) {
    const Profiler* profiler = it->shared->profiler();
    *out = profiler ? profiler->start_time_ns() : 0;
  });
}

void define_binding(Table& api) {
  using enum Slot;
  using Self = OrtIoBinding;
  api.define<CreateIoBinding>(
      [](OrtSession* session, Self** out) { *out = new Self{session->shared}; });
  api.define_release<ReleaseIoBinding, Self>();
  api.define<BindInput>([](Self* it, const char* name, const OrtValue* value) {
    it->bound.bind_input(required(name, "the name"), required(value, "the value")->value);
  });
  api.define<BindOutput>([](Self* it, const char* name, const OrtValue* value) {
    const Tensor& tensor = required(value, "the value")->tensor();
    it->bound.bind_output({required(name, "the name"), tensor.device(), tensor});
  });
  api.define<BindOutputToDevice>([](Self* it, const char* name, const OrtMemoryInfo* memory) {
    it->bound.bind_output(
        {required(name, "the name"), required(memory, "the memory info")->device()});
  });
  api.define_plain<ClearBoundInputs>([](Self* it) { it->bound.clear_inputs(); });
  api.define_plain<ClearBoundOutputs>([](Self* it) { it->bound.clear_outputs(); });
  api.define<SynchronizeBoundInputs>([](Self* it) { it->bound.synchronize_inputs(); });
  api.define<SynchronizeBoundOutputs>([](Self* it) { it->bound.synchronize_outputs(); });
  api.define<RunWithBinding>([](OrtSession* session, const OrtRunOptions* options, const Self* it) {
    if (it->session != session->shared) reject("the binding was made for another session");
    it->bound.run(options ? &options->control : nullptr);
  });
}

void define_bound_outputs(Table& api) {
  using enum Slot;
  api.define<GetBoundOutputNames>([](const OrtIoBinding* it, OrtAllocator* allocator, char** names,
                                     size_t** lengths, size_t* count) {
    std::string joined;
    *lengths = allocate_array<size_t>(allocator, it->bound.requests().size());
    *count = 0;
    for (const OutputRequest& request : it->bound.requests()) {
      joined += request.name;
      (*lengths)[(*count)++] = request.name.size();
    }
    *names = *count == 0 ? nullptr : copy_string(joined, allocator);
  });
  api.define<GetBoundOutputValues>(
      [](const OrtIoBinding* it, OrtAllocator* allocator, OrtValue*** out, size_t* count) {
        *out = allocate_array<OrtValue*>(allocator, it->bound.outputs().size());
        *count = 0;
        for (const Value& value : it->bound.outputs()) (*out)[(*count)++] = new OrtValue(value);
      });
}

}  // namespace

std::shared_ptr<const InferenceSession> open_session(const ModelSource& model,
                                                     const OrtSessionOptions* given) {
  OrtSessionOptions options = given ? *given : OrtSessionOptions();
  SessionConfig& config = options.config;
  auto [logger, shared_threads, shared_hooks] = current_environment();
  if (config.providers.empty()) {
    config.providers = {options.choose_provider ? options.choose_provider()
                                                : Provider{kCpuProvider}};
  }
  if (!options.has_own_threads) config.threads = shared_threads;
  config.start_thread = (options.has_own_threads ? options.thread_hooks : shared_hooks).starter();
  if (options.log_function) {
    logger.function = options.log_function;
    logger.parameter = options.log_parameter;
  }
  logger.threshold = options.log_threshold.value_or(logger.threshold);
  logger.id = options.log_id.value_or(logger.id);
  config.verbose = logger.threshold == Severity::Verbose;
  config.custom_operators = custom_operators(options, logger);
  config.stop = options.loading->stop_token();
  try {
    return std::make_shared<InferenceSession>(model, config, logger);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Cancelled) throw LoadCancelled();
    throw;
  }
}

void define_sessions(Table& api) {
  define_loading(api);
  define_running(api);
  define_binding(api);
  define_bound_outputs(api);
}

}  // namespace subito::ort
