#include "base/error.h"
#include "flow/operators.h"
namespace subito::flow {
std::span<const HostOperator> text_operators() { return {}; }
void cast_text(HostNode&) { fail(ErrorCode::NotImplemented, "it is not supported on strings"); }
}  // namespace subito::flow
