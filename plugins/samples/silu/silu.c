/* One kernel for cpu, in plain C. docs/plugins.md walks through it. */
#include <kbay/plugin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct kbay_kernel {
  int64_t count;
  int32_t x, y;
};

static kbay_status propose(const kbay_target* target, const kbay_graph* graph,
                           const kbay_offers* offers, kbay_error* error) {
  (void)error;
  const kbay_node* node = graph->nodes[0];
  const kbay_tensor* x = graph->tensors[node->inputs[0]];
  if (strcmp(node->op, "silu") != 0 || node->attribute_count != 0 || x->dtype != KBAY_F32) {
    offers->decline(offers->context, "plain", "it runs silu on f32");
    return KBAY_OK;
  }
  /* Ask for contiguous tensors. If a tensor has other strides, the runtime copies it. */
  int64_t strides[KBAY_MAX_RANK];
  int64_t count = 1;
  for (int axis = x->rank - 1; axis >= 0; count *= x->shape[axis--]) strides[axis] = count;
  const kbay_layout in = {.size = sizeof in, .tensor = node->inputs[0], .strides = strides};
  const kbay_layout out = {.size = sizeof out, .tensor = node->outputs[0], .strides = strides};
  const kbay_layout* layouts[] = {&in, &out};
  const int32_t nodes[] = {0};
  const kbay_offer offer = {.size = sizeof offer,
                            .notes = KBAY_NOTE_IN_PLACE,
                            .engine = "plain",
                            .nodes = nodes,
                            .node_count = 1,
                            .seconds = 8 * (double)count / target->device->bytes_per_second,
                            .layouts = layouts,
                            .layout_count = 2};
  offers->offer(offers->context, &offer);
  return KBAY_OK;
}

static kbay_status build(const kbay_step* step, kbay_kernel** kernel, int64_t* workspace_bytes,
                         kbay_error* error) {
  (void)workspace_bytes, (void)error;
  const kbay_node* node = step->graph->nodes[0];
  const kbay_tensor* x = step->graph->tensors[node->inputs[0]];
  *kernel = malloc(sizeof **kernel);
  if (*kernel == NULL) return KBAY_OUT_OF_MEMORY;
  **kernel = (kbay_kernel){1, node->inputs[0], node->outputs[0]};
  for (int axis = 0; axis < x->rank; ++axis) (*kernel)->count *= x->shape[axis];
  return KBAY_OK;
}

static float* floats(kbay_buffer buffer) { return (float*)((char*)buffer.handle + buffer.offset); }

static kbay_status run(const kbay_kernel* kernel, const kbay_run* run, kbay_error* error) {
  (void)error;
  const float* x = floats(run->buffers[kernel->x]);
  float* y = floats(run->buffers[kernel->y]);
  for (int64_t i = 0; i < kernel->count; ++i) y[i] = x[i] / (1 + expf(-x[i]));
  return KBAY_OK;
}

static void destroy(kbay_kernel* kernel) { free(kernel); }

const kbay_plugin* kbay_plugin_entry(void) {
  static const kbay_plugin plugin = {.size = sizeof plugin,
                                     .abi_version = KBAY_ABI_VERSION,
                                     .name = "silu",
                                     .version = "1.0",
                                     .device = "cpu",
                                     .propose = propose,
                                     .build = build,
                                     .run = run,
                                     .destroy = destroy};
  return &plugin;
}
