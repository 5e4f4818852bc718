// The whole C++ API.
#pragma once

#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) <= 201703L
#error "Subito's C++ API needs C++20: compile with -std=c++20, or use ONNX Runtime's C API"
#else

#include "subito/cast.h"
#include "subito/check.h"
#include "subito/custom_operator.h"
#include "subito/device.h"
#include "subito/diagnosis.h"
#include "subito/error.h"
#include "subito/explanation.h"
#include "subito/model_summary.h"
#include "subito/operators.h"
#include "subito/profile.h"
#include "subito/session.h"
#include "subito/tensor.h"
#include "subito/tensor_file.h"
#endif
