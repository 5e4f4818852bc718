// NVTX ranges, by which NVIDIA's profilers tell which ONNX nodes a kernel is for.
#pragma once

#include <string>

#include "ir/schedule.h"

namespace subito::cuda {

/// Whether the process was started by a tool that takes ranges.
bool is_traced();

/// A range for as long as it lives. Without a tool, the name is not even made.
class TraceRange {
 public:
  template <class MakeName>
  explicit TraceRange(const MakeName& make_name) : open_(is_traced()) {
    if (open_) push(make_name());
  }
  ~TraceRange();
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;

 private:
  static void push(const std::string& name);

  bool open_;
};

/// Such as `Conv "conv1" + Relu`.
std::string label_of(const ir::Step& step);

}  // namespace subito::cuda
