// How a process loses its threads.
#pragma once

namespace subito {

/// Changes when the process has lost all its other threads, and their locks may be held for ever:
/// in a forked child, and on Windows while libraries are torn down at exit.
int thread_generation();

/// Has `before` called before each fork, and `after` in both processes after it.
void around_fork(void (*before)(), void (*after)());

/// If this is the main thread, has `work` called when it ends, before any library is torn down.
/// Windows ends all other threads by then, so there it is never called.
void at_end_of_main_thread(void (*work)());

/// Tells the core that this thread is in a spin loop.
void relax_core();

}  // namespace subito
