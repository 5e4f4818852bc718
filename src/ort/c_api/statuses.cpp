#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"
#include "report/printable.h"

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

namespace subito::ort {
namespace {

OrtErrorCode ort_code(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument: return ORT_INVALID_ARGUMENT;
    case ErrorCode::NoSuchFile: return ORT_NO_SUCHFILE;
    case ErrorCode::InvalidFile: return ORT_INVALID_PROTOBUF;
    case ErrorCode::InvalidModel: return ORT_INVALID_GRAPH;
    case ErrorCode::NotImplemented: return ORT_NOT_IMPLEMENTED;
    case ErrorCode::DeviceUnavailable:
    case ErrorCode::DeviceFailure: return ORT_EP_FAIL;
    case ErrorCode::OutOfMemory:
    case ErrorCode::OperatorFailure:
    case ErrorCode::Cancelled: return ORT_FAIL;
    case ErrorCode::Internal: break;
  }
  return ORT_RUNTIME_EXCEPTION;
}

/// The status to give when there is no memory for another. Its message needs none either.
OrtStatus* out_of_memory() {
  static OrtStatus status{ORT_FAIL, "out of memory"};
  return &status;
}

OrtStatus* make_status(OrtErrorCode code, const char* message) {
  try {
    return new OrtStatus{code, message ? message : ""};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

OrtStatus* status_for(const Error& error) {
  try {
    return new OrtStatus{ort_code(error.code()), report::message_of(error)};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

}  // namespace

OrtStatus* current_status() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return status_for(error);
  } catch (const LoadCancelled&) {
    return make_status(ORT_MODEL_LOAD_CANCELED, "the load was cancelled");
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return make_status(ORT_RUNTIME_EXCEPTION, "a callback threw an exception");
  }
}

void throw_if_failed(OrtStatus* status) {
  if (!status) return;
  if (status == out_of_memory()) throw std::bad_alloc();
  const std::unique_ptr<OrtStatus> owned(status);
  switch (status->code) {
    case ORT_INVALID_ARGUMENT: throw Error(ErrorCode::InvalidArgument, status->message);
    case ORT_NOT_IMPLEMENTED: throw Error(ErrorCode::NotImplemented, status->message);
    case ORT_INVALID_GRAPH: throw Error(ErrorCode::InvalidModel, status->message);
    default: throw Error(ErrorCode::OperatorFailure, status->message);
  }
}

void define_statuses(Table& api) {
  using enum Slot;
  api.define_plain<CreateStatus>(&make_status);
  api.define_plain<GetErrorCode>([](const OrtStatus* it) { return it ? it->code : ORT_OK; });
  api.define_plain<GetErrorMessage>(
      [](const OrtStatus* it) { return it ? it->message.c_str() : ""; });
  api.define_plain<ReleaseStatus>([](OrtStatus* status) {
    if (status != out_of_memory()) delete status;
  });
}

}  // namespace subito::ort
