// Runs the example on halves through ONNX Runtime's C API: client MODEL PROFILE_PREFIX.
// It exits with its session open and its threads asleep, as many programs do.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
#define STATUS(name) name,
#define PLAIN(name) name,
#include "ort/c_api/slots.def"
};

typedef void* (*Function)();
extern const struct {
  const Function* (*get_api)(uint32_t version);
}* OrtGetApiBase(void);
static const Function* api;

static void check(void* status) {
  if (status == NULL) return;
  puts(api[GetErrorMessage](status));
  exit(1);
}

#ifdef _WIN32
int wmain(int count, wchar_t** arguments) {
#else
int main(int count, char** arguments) {
#endif
  enum { kSize = 80 * 100, kFloat = 1 };
  static float halves[kSize];
  for (int i = 0; i < kSize; ++i) halves[i] = 0.5F;
  const int64_t shape[] = {1, 80, 100};
  const char* names[] = {"x", "y"};
  void *env, *options, *session, *memory, *allocator, *x, *y = NULL;
  float* result;
  char* profile;
  if (count != 3) return 2;
  api = OrtGetApiBase()->get_api(17);
  check(api[CreateEnv](2, "client", &env));
  check(api[CreateSessionOptions](&options));
  check(api[SetIntraOpNumThreads](options, 3));
  check(api[EnableProfiling](options, arguments[2]));
  check(api[CreateSession](env, arguments[1], options, &session));
  check(api[CreateCpuMemoryInfo](0, 0, &memory));
  check(api[CreateTensorWithDataAsOrtValue](memory, halves, sizeof(halves), shape, (size_t)3,
                                            kFloat, &x));
  check(api[Run](session, NULL, &names[0], &x, (size_t)1, &names[1], (size_t)1, &y));
  check(api[GetTensorMutableData](y, &result));
  check(api[GetAllocatorWithDefaultOptions](&allocator));
  check(api[SessionEndProfiling](session, allocator, &profile));
  printf("%.9g\n", result[0]);
  return 0;
}
