/* A third party's relu for cpu, in plain C. Each KIND_ macro gives it one fault. */
#include <kbay/plugin.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct kbay_kernel {
  int64_t count;
};

/* Every kind exports this name. */
const char* engine_name(void) { return "relu_" NAME; }

#if defined(KIND_MISSING_SYMBOL) || defined(KIND_MISSING_LIBRARY)
extern void function_of_an_absent_library(void);
#endif

static kbay_status propose(const kbay_target* target, const kbay_graph* graph,
                           const kbay_offers* offers, kbay_error* error) {
  (void)target, (void)error;
  const kbay_node* node = graph->nodes[0];
  const kbay_tensor* x = graph->tensors[node->inputs[0]];
  int is_known = node->attribute_count == 0;
#if defined(KIND_CREDULOUS)
  is_known = 1;
#elif defined(KIND_IDLE)
  is_known = 0;
#endif
  if (strcmp(node->op, "relu") != 0 || !is_known || x->dtype != KBAY_F32 || x->rank != 1 ||
      x->strides[0] != 1 || graph->tensors[node->outputs[0]]->strides[0] != 1) {
    offers->decline(offers->context, engine_name(), "it runs relu on dense f32 vectors");
    return KBAY_OK;
  }
  const int32_t nodes[] = {0, graph->node_count - 1};
  kbay_offer offer = {
      .size = sizeof offer, .engine = engine_name(), .nodes = nodes, .node_count = 1};
#ifdef KIND_CYCLE
  offer.node_count = 2;
#endif
#ifdef KIND_NEWER_NOTE
  offer.notes = 1 << 20;
#endif
  offers->offer(offers->context, &offer);
  return KBAY_OK;
}

static kbay_status build(const kbay_step* step, kbay_kernel** kernel, int64_t* workspace_bytes,
                         kbay_error* error) {
  *workspace_bytes = 0;
#ifdef KIND_UNBUILDABLE
  snprintf(error->message, sizeof error->message, "the compiler is on holiday");
  return KBAY_FAILED;
#endif
#if defined(KIND_MISSING_SYMBOL) || defined(KIND_MISSING_LIBRARY)
  function_of_an_absent_library();
#endif
  (void)error;
  *kernel = malloc(sizeof **kernel);
  if (*kernel == NULL) return KBAY_OUT_OF_MEMORY;
  (*kernel)->count = step->graph->tensors[0]->shape[0];
#ifdef KIND_EMPTY_RUN
  (*kernel)->count = 0;
#endif
  return KBAY_OK;
}

static kbay_status run(const kbay_kernel* kernel, const kbay_run* run, kbay_error* error) {
  (void)error;
  const float* x = (const float*)((char*)run->buffers[0].handle + run->buffers[0].offset);
  float* y = (float*)((char*)run->buffers[1].handle + run->buffers[1].offset);
  for (int64_t i = 0; i < kernel->count; ++i) y[i] = x[i] < 0 ? 0 : x[i];
#ifdef KIND_WRONG
  y[kernel->count - 1] += 1e-3F;
#elif defined(KIND_OVERRUN)
  y[kernel->count] = 0;
#elif defined(KIND_SCRIBBLE)
  ((float*)x)[0] = y[0] > 0 ? x[0] : -7;
#elif defined(KIND_CRASH)
  raise(SIGSEGV);
#elif defined(KIND_HANG)
  pause();
#elif defined(KIND_FICKLE)
  static _Atomic int runs;
  if (y[0] == 0 && ++runs % 2 == 0) y[0] = -0.0F;
#elif defined(KIND_SHARED_SCRATCH)
  static volatile float scratch;
  scratch = x[0];
  usleep(2000);
  if (scratch != x[0] && scratch == scratch) y[0] += 1;
#endif
  return KBAY_OK;
}

static void destroy(kbay_kernel* kernel) { free(kernel); }

#ifdef KIND_NO_ENTRY
#define kbay_plugin_entry misspelled_entry
#endif

const kbay_plugin* kbay_plugin_entry(void) {
  /* What follows the table stands for the fields of a later release. */
  static struct {
    kbay_plugin plugin;
    char later[64];
  } all = {{sizeof all.plugin, KBAY_ABI_VERSION, NAME, "1", "cpu", propose, build, run, destroy,
            NULL, NULL, NULL, NULL, 0, KBAY_ABI_REVISION},
           "not zeros"};
#if defined(KIND_SHORT_TABLE)
  all.plugin.size = 16;
#elif defined(KIND_TWIN)
  all.plugin.size = sizeof all;
#elif defined(KIND_NEWER_ABI)
  all.plugin.abi_version = KBAY_ABI_VERSION + 1;
#elif defined(KIND_NEWER_REVISION)
  all.plugin.least_revision = 3;
#elif defined(KIND_OTHER_DEVICE)
  all.plugin.device = "cuda";
#elif defined(KIND_TAKEN_NAME)
  all.plugin.name = "cpu";
#elif defined(KIND_DEAD_ON_ARRIVAL)
  abort();
#endif
  return &all.plugin;
}
