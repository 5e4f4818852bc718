#include "base/os/threads.h"
#include "base/os/win32.h"

// In ntdll, and in none of the SDK's headers.
extern "C" BOOLEAN NTAPI RtlDllShutdownInProgress();

namespace subito {

int thread_generation() { return RtlDllShutdownInProgress() != 0 ? 1 : 0; }

void around_fork(void (* /*before*/)(), void (* /*after*/)()) {}

void at_end_of_main_thread(void (* /*work*/)()) {}

void relax_core() { YieldProcessor(); }

}  // namespace subito
