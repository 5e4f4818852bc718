// `subito._core`: the part of the package that is on a request's path. _core.pyi gives its types.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "ort/c_api/custom_operators.h"
#include "report/json.h"
#include "report/placeholder_inputs.h"
#include "report/printable.h"
#include "report/progress.h"
#include "subito/device.h"
#include "subito/error.h"
#include "subito/operators.h"

namespace subito::python {
namespace {

using namespace nb::literals;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using ort::InferenceSession;
using NamedOptions = std::pair<std::string, ort::ProviderOptions>;
using Shapes = std::map<std::string, report::Shape>;

const char* exception_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument: return "InvalidArgument";
    case ErrorCode::NoSuchFile: return "NoSuchFile";
    case ErrorCode::InvalidFile: return "InvalidProtobuf";
    case ErrorCode::InvalidModel: return "InvalidGraph";
    case ErrorCode::NotImplemented: return "NotImplemented";
    case ErrorCode::DeviceUnavailable:
    case ErrorCode::DeviceFailure: return "EPFail";
    case ErrorCode::OutOfMemory:
    case ErrorCode::OperatorFailure:
    case ErrorCode::Cancelled: return "Fail";
    case ErrorCode::Internal: break;
  }
  return "RuntimeException";
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("subito.errors").attr(exception_name(error.code()));
    PyErr_SetString(type.ptr(), report::message_of(error).c_str());
  }
}

template <class T>
T option(nb::handle options, const char* name) {
  return nb::cast<T>(options.attr(name));
}

template <class Key>
std::map<Key, Tensor> tensors_in(const nb::dict& arrays) {
  std::map<Key, Tensor> tensors;
  for (const auto [key, array] : arrays) {
    tensors[nb::cast<Key>(key)] =
        std::get<Tensor>(nb::cast<HeldValue>(converter("from_array")(array)).value);
  }
  return tensors;
}

/// `options` is the package's `SessionOptions`.
ort::SessionConfig read_options(nb::handle options) {
  using Sizes = std::map<std::string, int64_t>;
  ort::SessionConfig config{
      .optimization_level = option<int>(options, "graph_optimization_level"),
      .threads = option<int>(options, "intra_op_num_threads"),
      .deterministic = option<bool>(options, "use_deterministic_compute"),
      .entries = option<std::map<std::string, std::string>>(options, "_entries"),
      .optimized_model_path = option<std::filesystem::path>(options, "optimized_model_filepath"),
      .overrides = {option<Sizes>(options, "_sizes_by_name"),
                    option<Sizes>(options, "_sizes_by_denotation"),
                    tensors_in<std::string>(options.attr("_initializers")),
                    tensors_in<std::filesystem::path>(options.attr("_data_files"))},
      .stop = option<const ort::RunControl&>(options, "_loading").stop_token()};
  if (option<bool>(options, "enable_profiling")) {
    config.profile_prefix = option<std::string>(options, "profile_file_prefix");
  }
  return config;
}

void open_session(InferenceSession* self, nb::handle model,
                  const std::vector<NamedOptions>& providers, nb::handle options,
                  std::optional<int64_t> seed, int log_threshold,
                  const std::function<void(int, const std::string&)>& log) {
  OrtSessionOptions all{read_options(options)};
  ort::SessionConfig& config = all.config;
  const ort::Logger kernel_log{.threshold = static_cast<ort::Severity>(log_threshold)};
  config.verbose = kernel_log.threshold == ort::Severity::Verbose;
  config.seed = seed;
  for (const auto& [name, keys] : providers) config.providers.push_back({name, keys});
  for (const nb::handle library : options.attr("_libraries")) {
    std::ranges::copy(nb::cast<const OrtSessionOptions&>(library).domains,
                      std::back_inserter(all.domains));
  }
  config.custom_operators = ort::custom_operators(all, kernel_log);
  ort::ModelSource source;
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    source = std::span(static_cast<const std::byte*>(bytes.data()), bytes.size());
  } else {
    source = nb::cast<std::filesystem::path>(model);
  }
  const nb::gil_scoped_release unlocked;
  new (self) InferenceSession(source, config, [&](ort::Severity severity, const std::string& text) {
    log(static_cast<int>(severity), text);
  });
}

/// ONNX Runtime reports missing inputs before anything else, and as a ValueError.
void require_inputs(const Session& session, const nb::dict& feed) {
  std::string missing;
  for (const ValueInfo& info : session.inputs()) {
    if (info.is_optional || feed.contains(info.name.c_str())) continue;
    missing += (missing.empty() ? "\"" : ", \"") + report::printable(info.name) + '"';
  }
  if (!missing.empty()) throw nb::value_error(("required inputs are missing: " + missing).c_str());
}

std::optional<uintptr_t> user_stream(const InferenceSession& self) {
  const auto& stream = self.placement().options.cuda.stream;
  return stream ? std::optional(reinterpret_cast<uintptr_t>(*stream)) : std::nullopt;
}

struct Feed {
  Inputs inputs;
  /// Whether another library lent a GPU tensor, in which case results stay on the GPU too.
  bool borrows_gpu_tensor = false;
};

Feed read_feed(const InferenceSession& self, const nb::dict& objects) {
  Feed feed;
  for (const auto [key, object] : objects) {
    if (!nb::isinstance<nb::str>(key)) throw nb::type_error("input names must be strings");
    const ValueInfo& info = self.input(nb::cast<std::string_view>(key));
    if (info.key_dtype) {
      const nb::object maps =
          converter("map_value")(key, object, static_cast<int>(*info.key_dtype),
                                 static_cast<int>(info.dtype), info.is_sequence);
      feed.inputs.emplace(info.name, nb::cast<HeldValue>(maps).value);
      continue;
    }
    if (auto tensor = view_buffer(object)) {
      feed.inputs.emplace(info.name, std::move(*tensor));
      continue;
    }
    const auto [held, borrowed] = nb::cast<std::pair<HeldValue, bool>>(converter("input_value")(
        key, object, static_cast<int>(info.dtype), info.is_sequence, user_stream(self)));
    feed.inputs.emplace(info.name, held.value);
    feed.borrows_gpu_tensor |= borrowed;
  }
  return feed;
}

/// Returns NumPy arrays, or with `as_values` or after a borrowed GPU tensor, `OrtValue`s.
nb::list run(const InferenceSession& self, std::optional<std::vector<std::string>> names,
             const nb::dict& objects, const ort::RunControl* control, bool as_values) {
  require_inputs(self.session(), objects);
  const Feed feed = read_feed(self, objects);
  ort::RunConfig options;
  if (control) control->apply_to(options);
  if (names) {
    for (std::string& name : *names) options.outputs.push_back({std::move(name)});
  }
  if (feed.borrows_gpu_tensor) {
    if (options.outputs.empty()) {
      for (const ValueInfo& info : self.session().outputs()) options.outputs.push_back({info.name});
    }
    for (OutputRequest& request : options.outputs) {
      if (self.output(request.name).dtype != DType::String)
        request.device = self.session().device();
    }
    // The lender may reuse its memory as soon as we return.
    options.synchronize = true;
  }
  std::vector<Value> outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = self.run(feed.inputs, options);
  }
  nb::list results;
  for (Value& output : outputs) {
    results.append(as_values || feed.borrows_gpu_tensor
                       ? converter("ort_value")(HeldValue{std::move(output)})
                       : to_numpy(output));
  }
  return results;
}

Inputs complete_feed(const InferenceSession& self, const nb::dict& objects, const Shapes& shapes) {
  for (const auto& [name, shape] : shapes) self.input(name);
  return report::complete_inputs(self.session(), read_feed(self, objects).inputs, shapes);
}

std::string explain_request(const InferenceSession& self, const nb::dict& objects,
                            const Shapes& shapes) {
  const Inputs inputs = complete_feed(self, objects, shapes);
  const nb::gil_scoped_release unlocked;
  return report::to_json(self.session().explain(inputs));
}

void tune(const InferenceSession& self, const nb::dict& objects, const Shapes& shapes) {
  const Inputs inputs = complete_feed(self, objects, shapes);
  const nb::gil_scoped_release unlocked;
  self.session().run(inputs, {.tune = true, .tuning_progress = report::show_tuning_progress});
}

nb::list describe(const std::vector<ValueInfo>& infos) {
  nb::list described;
  for (const ValueInfo& info : infos) {
    described.append(nb::make_tuple(info.name, static_cast<int>(info.dtype), info.shape,
                                    info.is_sequence, info.is_optional,
                                    static_cast<int>(info.key_dtype.value_or(DType{}))));
  }
  return described;
}

nb::tuple metadata(const InferenceSession& self) {
  const ModelMetadata& it = self.session().metadata();
  return nb::make_tuple(it.producer_name, it.graph_name, it.graph_description, it.domain,
                        it.description, it.version, it.custom);
}

std::vector<NamedOptions> providers(const InferenceSession& self) {
  std::vector<NamedOptions> named;
  for (const auto& [name, options] : self.placement().providers) named.emplace_back(name, options);
  return named;
}

void define_session(nb::module_& module) {
  using Self = const InferenceSession&;
  nb::class_<ort::RunControl>(module, "RunControl")
      .def(nb::init<>())
      .def_prop_rw("terminate", &ort::RunControl::terminate, &ort::RunControl::set_terminate)
      .def("_add_entry", &ort::RunControl::add_entry);
  nb::class_<OrtSessionOptions>(module, "OperatorLibrary")
      .def("__init__", [](OrtSessionOptions* self, const std::filesystem::path& path,
                          std::map<std::string, std::string> entries) {
        OrtSessionOptions options{{.entries = std::move(entries)}};
        ort::register_custom_operators(options, path);
        new (self) OrtSessionOptions(std::move(options));
      });
  nb::class_<InferenceSession>(module, "Session")
      .def("__init__", &open_session, "model"_a, "providers"_a, "options"_a, "seed"_a.none(),
           "log_threshold"_a, "log"_a)
      .def("run", &run, "names"_a.none(), "feed"_a, "control"_a.none(), "as_values"_a)
      .def("tune", &tune)
      .def(
          "explain", [](Self self) { return report::to_json(self.session().explain()); },
          Unlocked())
      .def("explain_request", &explain_request)
      .def(
          "trim", [](Self self) { self.session().trim(); }, Unlocked())
      .def("inputs", [](Self self) { return describe(self.session().inputs()); })
      .def("overridable_inputs",
           [](Self self) { return describe(self.session().overridable_inputs()); })
      .def("outputs", [](Self self) { return describe(self.session().outputs()); })
      .def("metadata", &metadata)
      .def("providers", &providers)
      .def("counters", [](Self self) { return self.session().counters(); })
      .def(
          "end_profiling", [](Self self) { return self.profiler() ? self.profiler()->end() : ""; },
          Unlocked())
      .def("profiling_start_time_ns",
           [](Self self) { return self.profiler() ? self.profiler()->start_time_ns() : 0; });
}

void define_binding(nb::module_& module) {
  using ort::IoBinding;
  nb::class_<IoBinding>(module, "Binding")
      .def(nb::init<const InferenceSession&>(), nb::keep_alive<1, 2>())
      .def("bind_input", [](IoBinding& self, const std::string& name,
                            const HeldValue& held) { self.bind_input(name, held.value); })
      .def("bind_output",
           [](IoBinding& self, std::string name, const HeldValue& held) {
             const auto* tensor = std::get_if<Tensor>(&held.value);
             if (!tensor)
               throw Error(ErrorCode::InvalidArgument, "only a tensor can be written to");
             self.bind_output({std::move(name), tensor->device(), *tensor});
           })
      .def(
          "bind_output_to_device",
          [](IoBinding& self, std::string name, std::optional<int> gpu) {
            self.bind_output({std::move(name), gpu ? Device::cuda(*gpu) : Device::cpu()});
          },
          "name"_a, "gpu"_a.none())
      .def("clear_inputs", &IoBinding::clear_inputs)
      .def("clear_outputs", &IoBinding::clear_outputs)
      .def("run", &IoBinding::run, "control"_a.none(), Unlocked())
      .def("synchronize_inputs", &IoBinding::synchronize_inputs, Unlocked())
      .def("synchronize_outputs", &IoBinding::synchronize_outputs, Unlocked())
      .def("outputs", [](const IoBinding& self) {
        nb::list outputs;
        for (const Value& value : self.outputs()) outputs.append(HeldValue{value});
        return outputs;
      });
}

}  // namespace
}  // namespace subito::python

NB_MODULE(_core, module) {
  using namespace subito;
  // Sessions in module globals outlive the interpreter's clean-up, and that is no fault of theirs.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::translate_error);
  python::define_values(module);
  python::define_session(module);
  python::define_binding(module);
  module.attr("VERSION") = SUBITO_VERSION;
  module.attr("ORT_VERSION") = ort::kOrtVersion;
  module.def("why_cuda_is_unusable", &why_cuda_is_unusable, python::Unlocked());
  module.def("prefer_library_folders", &prefer_library_folders);
  module.def("operators", [] {
    nanobind::list operators;
    for (const OperatorInfo& it : supported_operators()) {
      operators.append(nanobind::make_tuple(it.domain, it.name, it.on_host));
    }
    return operators;
  });
  module.def("is_news", &ort::is_news);
  module.def("available_providers", [] {
    std::vector<std::string> warnings;
    std::vector<std::string> names = ort::available_providers(warnings);
    return std::pair(std::move(names), std::move(warnings));
  });
}
