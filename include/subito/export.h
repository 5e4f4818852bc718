#pragma once

/// Marks what the shared library exports. Everything else is hidden. On Windows the library is
/// static, since no two compilers there agree on the types of `std`.
#ifdef _WIN32
#define SUBITO_API
#else
#define SUBITO_API __attribute__((visibility("default")))
#endif
