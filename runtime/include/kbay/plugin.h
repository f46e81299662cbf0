/* The Kernelbay plugin ABI. C11, and the only header that a plugin needs.
 *
 * Files.    A plugin is a shared library named kbay-DEVICE.so if it provides the device DEVICE, or
 *           kbay-DEVICE-ANYTHING.so if it adds engines to it. It exports kbay_plugin_entry alone,
 *           never links libkbay, and is never unloaded. If the name ends in -ranks.so, it serves
 *           collectives, and is loaded only for a job of several processes.
 * Growth.   Every struct but kbay_buffer starts with its own size, set by whoever fills it, and
 *           grows only at its end. That is why lists of structs are lists of pointers. Each release
 *           that adds something raises KBAY_ABI_REVISION. A plugin reads a later field only if the
 *           size covers it, or else states kbay_plugin.least_revision. It ignores flags and
 *           policy bits that it does not know.
 * Lifetime. A pointer that a function receives is valid until that function returns, unless its
 *           comment says otherwise. Copy what you keep.
 * Threads.  Any function may be called from any thread, and from several at once, unless its
 *           comment says otherwise.
 * Errors.   No exception, abort or exit crosses this boundary. A function that fails returns a
 *           status other than KBAY_OK and writes the cause into its kbay_error. */
#ifndef KBAY_PLUGIN_H
#define KBAY_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KBAY_ABI_VERSION 1
#define KBAY_ABI_REVISION 1
#define KBAY_MAX_RANK 8
#define KBAY_MAX_LANES 4
/* A step's workspace and a packed constant start at a multiple of this many bytes. */
#define KBAY_BUFFER_ALIGNMENT 256

/* ---- Errors ---- */

typedef int32_t kbay_status;
enum {
  KBAY_OK = 0,
  KBAY_INVALID_ARGUMENT = 1,
  KBAY_UNSUPPORTED = 2,
  KBAY_UNAVAILABLE = 3, /* no such device, driver or library */
  KBAY_OUT_OF_MEMORY = 4,
  KBAY_FAILED = 5
};

/* Owned by the caller. */
typedef struct kbay_error {
  uint32_t size;
  char message[1020]; /* UTF-8, terminated */
} kbay_error;

/* ---- Services that the runtime provides to plugins ---- */

enum { KBAY_LOG_ERROR = 1, KBAY_LOG_WARNING = 2, KBAY_LOG_INFO = 3, KBAY_LOG_DEBUG = 4 };

/* `worker` is less than kbay_host.threads and unique among the concurrently running tasks of one
 * parallel_for, so it can index per-thread scratch memory. */
typedef void (*kbay_task)(void* closure, int64_t index, int32_t worker);

/* Outlives every device and kernel that it was passed to. Pass `context` to each function. */
typedef struct kbay_host {
  uint32_t size;
  int32_t threads;
  void* context;
  /* Runs task for every index below count, and returns when all are done. The tasks may all run on
   * the calling thread, so they must not wait for each other. They inherit the caller's
   * flush-to-zero mode for subnormals. Calls may nest. */
  void (*parallel_for)(void* context, int64_t count, kbay_task task, void* closure);
  /* Host memory aligned to KBAY_BUFFER_ALIGNMENT, or NULL. */
  void* (*allocate)(void* context, int64_t bytes);
  void (*release)(void* context, void* memory, int64_t bytes);
  void (*log)(void* context, int32_t level, const char* message);
  /* The cache directory, or NULL. A plugin may store data that it can regenerate in a subdirectory
   * named after itself. The directory may not exist yet, and other processes share it. */
  const char* cache_folder;
} kbay_host;

/* ---- Graphs ---- */

typedef int32_t kbay_dtype;
enum {
  KBAY_F64 = 1,
  KBAY_F32 = 2,
  KBAY_F16 = 3,
  KBAY_BF16 = 4,
  KBAY_I64 = 5,
  KBAY_I32 = 6,
  KBAY_U8 = 7,
  KBAY_BOOL = 8, /* one byte; write 0 or 1, and read anything but 0 as true */
  KBAY_I8 = 9    /* since revision 1 */
};

enum {
  /* Holds the same values in every run, so an offer may ask to have it prepacked. */
  KBAY_TENSOR_CONSTANT = 1 << 0,
  /* Produced in this graph and needed outside it. In a step, these tensors are the outputs. Other
   * produced tensors are fused intermediates, and get no buffer. */
  KBAY_TENSOR_ESCAPES = 1 << 1,
  /* In a step: run receives the packed form. The strides describe the original. */
  KBAY_TENSOR_PACKED = 1 << 2
};

typedef struct kbay_tensor {
  uint32_t size;
  kbay_dtype dtype;
  uint32_t flags;
  int32_t rank;
  int64_t shape[KBAY_MAX_RANK];
  /* In elements. Input strides may be zero or negative. An output never overlaps itself. */
  int64_t strides[KBAY_MAX_RANK];
  int64_t alignment; /* the first element's address is a multiple of this many bytes */
  int32_t producer;  /* index of the node that computes it, or -1 for an input */
  /* For a literal in the graph, points to the single value of all its elements; otherwise NULL.
   * The value is in the tensor's buffer too, so an engine may ignore this field. */
  const void* literal;
} kbay_tensor;

enum {
  KBAY_ATTRIBUTE_INT = 1,
  KBAY_ATTRIBUTE_REAL = 2,
  KBAY_ATTRIBUTE_BOOL = 3,
  KBAY_ATTRIBUTE_INTS = 4,
  KBAY_ATTRIBUTE_DTYPE = 5
};

typedef struct kbay_attribute {
  uint32_t size;
  int32_t kind;
  const char* name;
  int64_t count; /* length of ints: 1 for INT, BOOL and DTYPE, 0 for REAL */
  const int64_t* ints;
  double real;
} kbay_attribute;

/* Views, broadcasting and dtype promotion are already resolved: docs/abi.md lists how each op
 * appears here. At least one output is non-empty; an input may be empty. */
typedef struct kbay_node {
  uint32_t size;
  int32_t input_count;
  int32_t output_count;
  int32_t attribute_count;
  const char* op;
  const int32_t* inputs; /* indices into kbay_graph.tensors */
  const int32_t* outputs;
  const kbay_attribute* const* attributes;
  const struct kbay_op* definition; /* static lifetime; NULL for built-in ops */
} kbay_node;

/* Nodes are in topological order. */
typedef struct kbay_graph {
  uint32_t size;
  int32_t node_count;
  int32_t tensor_count;
  const kbay_node* const* nodes;
  const kbay_tensor* const* tensors;
} kbay_graph;

/* ---- Devices ---- */

/* Memory on a device. Where the device has pointers, the address is (char*)handle + offset. */
typedef struct kbay_buffer {
  void* handle;
  int64_t offset; /* bytes */
} kbay_buffer;

typedef struct kbay_device kbay_device; /* defined by the plugin that provides it */
typedef void* kbay_stream;              /* the vendor's own handle, such as a cudaStream_t */
typedef void* kbay_event;

enum {
  KBAY_DEVICE_POINTERS = 1 << 0, /* handles are addresses */
  /* Handles are host addresses, and all work is synchronous. */
  KBAY_DEVICE_HOST = 1 << 1
};

/* All that propose needs, so that it also works for a device that is not present. The caller sets
 * size and zeroes the rest. */
typedef struct kbay_device_info {
  uint32_t size;
  uint32_t flags;
  int32_t index;
  int32_t dlpack_type;     /* a DLDeviceType, or 0 */
  char description[128];   /* human-readable */
  char architecture[32];   /* for engines: "avx2", "sm_90" */
  int64_t alignment;       /* bytes, a power of two: the largest that benefits engines */
  double flops_per_second; /* rough figures, for the cost estimates of offers */
  double bytes_per_second;
  double launch_seconds;
  const char* details; /* for the device plugin's own engines, or NULL; valid until close */
} kbay_device_info;

/* The extension "device/1". Work on one stream runs in order. The runtime never uses a stream or
 * an event after destroying it, but may destroy one whose work is still pending. */
#define KBAY_DEVICE_EXTENSION "device/1"
typedef struct kbay_device_api {
  uint32_t size;
  /* If there is no device, fails with KBAY_UNAVAILABLE and the reason. */
  kbay_status (*count)(int32_t* count, kbay_error* error);
  kbay_status (*open)(const kbay_host* host, int32_t index, kbay_device** device,
                      kbay_device_info* info, kbay_error* error);
  /* Called last, after everything created from the device is destroyed. It may be called during
   * process exit. */
  void (*close)(kbay_device* device);

  /* Stream-ordered allocation, aligned to KBAY_BUFFER_ALIGNMENT: later work on the stream may use
   * the memory. */
  kbay_status (*allocate)(kbay_device* device, int64_t bytes, kbay_stream stream, void** handle,
                          kbay_error* error);
  /* Stream-ordered free: takes effect after the work already on the stream. */
  void (*release)(kbay_device* device, void* handle, int64_t bytes, kbay_stream stream);
  /* For upload and download, the caller keeps the host memory valid and untouched until the stream
   * is synchronized. */
  kbay_status (*upload)(kbay_device* device, kbay_buffer to, const void* from, int64_t bytes,
                        kbay_stream stream, kbay_error* error);
  kbay_status (*download)(kbay_device* device, void* to, kbay_buffer from, int64_t bytes,
                          kbay_stream stream, kbay_error* error);

  kbay_status (*create_stream)(kbay_device* device, kbay_stream* stream, kbay_error* error);
  void (*destroy_stream)(kbay_device* device, kbay_stream stream);
  /* Blocks until the stream's work is complete, and reports a failure of that work. */
  kbay_status (*synchronize)(kbay_device* device, kbay_stream stream, kbay_error* error);

  kbay_status (*create_event)(kbay_device* device, kbay_event* event, kbay_error* error);
  void (*destroy_event)(kbay_device* device, kbay_event event);
  /* Records the event after the work on the stream so far, like cudaEventRecord. An event is used
   * by one thread at a time. */
  kbay_status (*record)(kbay_device* device, kbay_event event, kbay_stream stream,
                        kbay_error* error);
  /* Makes later work on the stream wait for the event's latest record, like cudaStreamWaitEvent.
   * Does not block the host. */
  kbay_status (*wait)(kbay_device* device, kbay_stream stream, kbay_event event, kbay_error* error);
  /* The time between two recorded events, both of which have completed. */
  kbay_status (*elapsed)(kbay_device* device, kbay_event start, kbay_event stop, double* seconds,
                         kbay_error* error);

  /* Set both or leave both NULL. They bracket every build, pack, run and destroy of any plugin on
   * this device, on the same thread: enter makes the device current, and leave restores what enter
   * saved. */
  kbay_status (*enter)(kbay_device* device, intptr_t* saved, kbay_error* error);
  void (*leave)(kbay_device* device, intptr_t saved);
  /* May be NULL. The vendor handle that other plugins need to build kernels, such as a
   * cl_context. */
  void* (*native)(kbay_device* device);
  /* May be NULL. Like allocate, but in host memory, which kernels can access more slowly. */
  kbay_status (*allocate_on_host)(kbay_device* device, int64_t bytes, kbay_stream stream,
                                  void** handle, kbay_error* error);
} kbay_device_api;

typedef void* kbay_recording;

/* The extension "replay/1", for a plugin that provides a device. It lets the runtime capture a
 * plan whose steps are all KBAY_NOTE_CAPTURABLE and launch it in one call, as with a CUDA
 * graph. */
#define KBAY_REPLAY_EXTENSION "replay/1"
typedef struct kbay_replay_api {
  uint32_t size;
  /* Whether the stream is being captured by anyone, including the application. */
  kbay_status (*is_recording)(kbay_device* device, kbay_stream stream, int32_t* answer,
                              kbay_error* error);
  /* Starts capture: until the same thread calls end, work is recorded instead of run. This applies
   * to this stream and to any stream that waits for one of its events. */
  kbay_status (*begin)(kbay_device* device, kbay_stream stream, kbay_error* error);
  /* Ends capture, even if it fails. */
  kbay_status (*end)(kbay_device* device, kbay_stream stream, kbay_recording* recording,
                     kbay_error* error);
  /* Enqueues the recorded work on any stream, with the captured addresses. Called by one thread at
   * a time. */
  kbay_status (*replay)(kbay_device* device, kbay_recording recording, kbay_stream stream,
                        kbay_error* error);
  /* May be called while replays of the recording are still pending. */
  void (*destroy)(kbay_device* device, kbay_recording recording);
} kbay_replay_api;

/* ---- Multi-process jobs ---- */

/* The processes that a launcher has started together. Valid until this process exits. */
typedef struct kbay_job {
  uint32_t size;
  int32_t rank;
  int32_t ranks;
  int32_t machine; /* equal for the ranks that share a machine */
  void* context;
  /* A blocking all-gather on host memory. Every rank passes the same number of bytes, and receives
   * the bytes of all ranks in rank order. */
  kbay_status (*exchange)(void* context, const void* own, void* all, int64_t bytes,
                          kbay_error* error);
} kbay_job;

/* The extension "ranks/1". Each call is collective: all ranks make it, from one thread at a time.
 * All ranks also run the same collectives in the same order. */
#define KBAY_RANKS_EXTENSION "ranks/1"
typedef struct kbay_ranks_api {
  uint32_t size;
  /* May be NULL. Joins the launcher's job, or creates a single-rank job. From then on, when this
   * plugin waits for another rank, it fails after timeout_seconds without progress. */
  kbay_status (*join)(double timeout_seconds, const kbay_job** job, kbay_error* error);
  /* May be NULL. Called before any propose for the device, between its enter and leave, and
   * possibly more than once. The job may come from another plugin. After a failure the plugin is
   * not used. */
  kbay_status (*connect)(const kbay_job* job, const kbay_device_info* device, kbay_error* error);
} kbay_ranks_api;

/* ---- Custom ops ---- */

/* Receives graph text. Call write once; it copies the text. */
typedef struct kbay_text {
  uint32_t size;
  void* context;
  void (*write)(void* context, const char* text);
} kbay_text;

/* The struct and everything it points to have static lifetime. In each function, `call` is a
 * one-node graph with all attributes filled in and contiguous tensors. The same call must always
 * give the same result. */
typedef struct kbay_op {
  uint32_t size;
  int32_t input_count; /* at least 1, as is output_count */
  int32_t output_count;
  int32_t attribute_count;
  const char* name;                        /* "NAMESPACE.OP" */
  const kbay_attribute* const* attributes; /* with their defaults */
  /* Shape inference: sets each output's dtype, rank and shape, or fails with the reason. The node
   * has no outputs yet. If it accepts a call, it must also accept it with all float dtypes as
   * f64. */
  kbay_status (*infer)(const kbay_graph* call, kbay_tensor* const* outputs, kbay_error* error);
  /* The reference implementation, which defines the op. Buffers are in host memory, with all float
   * dtypes converted to f64 and all others to i64. */
  kbay_status (*reference)(const kbay_graph* call, const kbay_buffer* buffers, kbay_error* error);

  /* The rest may be NULL. */

  /* Writes graph text that computes the results from the inputs x0, x1 and so on, using built-in
   * ops. With a decomposition, the op runs on every device. */
  kbay_status (*decompose)(const kbay_graph* call, const kbay_text* text, kbay_error* error);
  /* Writes graph text that returns dx0, dx1 and so on, from the inputs, the results y0..., and
   * their gradients dy0... An omitted gradient is zero. If this is NULL, the decomposition is
   * differentiated. */
  kbay_status (*gradient)(const kbay_graph* call, const kbay_text* text, kbay_error* error);
  /* A NULL-terminated list of graphs that use the op, as test cases for `kbay conform`. */
  const char* const* cases;
} kbay_op;

/* The extension "ops/1". The namespace is NAME in the file name kbay-cpu-NAME.so, with '-'
 * replaced by '_'. Ops are registered process-wide, and the first definition of a name wins. */
#define KBAY_OPS_EXTENSION "ops/1"
typedef struct kbay_ops_api {
  uint32_t size;
  int32_t op_count;
  const kbay_op* const* ops;
} kbay_ops_api;

/* ---- Offers ---- */

enum {
  KBAY_POLICY_DETERMINISTIC = 1 << 0,
  KBAY_POLICY_ALLOW_TF32 = 1 << 1,
  /* Any offer may be chosen, however bad its estimate. Without this flag, an engine may skip
   * offers that are expensive to make and cannot win. */
  KBAY_POLICY_EVERY_OFFER = 1 << 2,
  KBAY_POLICY_ALLOW_INT8 = 1 << 3
};

typedef struct kbay_target {
  uint32_t size;
  uint32_t policy;
  const kbay_host* host;
  const kbay_device_info* device;
  int64_t max_workspace_bytes; /* a step that needs more is not used */
  const char* engine;          /* NULL, or the only engine whose offers are wanted */
} kbay_target;

/* The runtime rejects an offer with a note that it does not know. */
enum {
  KBAY_NOTE_NONDETERMINISTIC = 1 << 0,
  KBAY_NOTE_TF32 = 1 << 1,       /* f32 is computed as TF32 */
  KBAY_NOTE_CAPTURABLE = 1 << 2, /* run may be captured and replayed (CUDA graphs) */
  /* The kernel is still correct if an output aliases an input of the same dtype, shape and
   * strides. For a node with several outputs, output i only ever aliases that node's input i. The
   * output of a node that is not pointwise only ever aliases an input of that node. */
  KBAY_NOTE_IN_PLACE = 1 << 3,
  KBAY_NOTE_MAY_FAULT = 1 << 4,   /* run needs kbay_run.fault */
  KBAY_NOTE_LAST_RESORT = 1 << 5, /* correct but slow: a fallback, used with a warning */
  /* May mishandle NaN or infinities, so it is not used for training unless requested by name. */
  KBAY_NOTE_INEXACT_SPECIALS = 1 << 6,
  /* A Winograd convolution: the rounding error is that of a filter whose weights are all as large
   * as its largest, and an infinity may become NaN. */
  KBAY_NOTE_WINOGRAD = 1 << 7,
  /* Since revision 1. build also accepts several steps with this note and the same ops and knobs
   * as one graph, in which they share no tensor. None of them writes what another reads or writes.
   * The step's own nodes must be connected through the tensors that they produce. */
  KBAY_NOTE_BATCHES = 1 << 8,
  /* Since revision 1, and only with KBAY_POLICY_ALLOW_INT8. The rows of a quantized product are
   * rounded to 8 bits, in groups of 32 elements whose largest magnitude becomes 127. */
  KBAY_NOTE_INT8 = 1 << 9
};

/* The layout that an engine requests for one of its inputs or outputs. The runtime allocates an
 * intermediate in that layout, and inserts a copy where it cannot. */
typedef struct kbay_layout {
  uint32_t size;
  int32_t tensor;
  const int64_t* strides; /* positive and not overlapping; NULL keeps the tensor's own */
  int64_t alignment;      /* a power of two up to KBAY_BUFFER_ALIGNMENT, or 0 */
  /* For a constant, instead of strides and alignment: the name of a prepacked format, or NULL.
   * Within a plugin, the name and the tensor's dtype, shape and strides must determine the packed
   * bytes, because the runtime packs once and shares the result among all kernels that use the
   * name. */
  const char* packed_format;
  int64_t packed_bytes;
  /* Since revision 1. If nonzero, the packed bytes depend only on the last packed_rank axes, and
   * the tensor is broadcast along the others. One packed weight then serves every batch size and
   * rank. */
  int64_t packed_rank;
} kbay_layout;

typedef struct kbay_offer {
  uint32_t size;
  uint32_t notes;
  const char* engine; /* without the plugin's name */
  const char* knobs;  /* "name=value,name=value", or NULL */
  /* The nodes that the offer fuses, in ascending order. They must include node 0, and the producer
   * of every input of an included node. The runtime rejects any other set, so fusion can never
   * create a cycle. */
  const int32_t* nodes;
  int32_t node_count;
  /* Selects the stream. Lane 0 is the caller's stream. A step on another lane may overlap with
   * adjacent steps: it runs on a side stream, or on the host on another thread. */
  int32_t lane;
  double seconds;          /* estimated run time */
  int64_t workspace_bytes; /* build may correct it */
  const kbay_layout* const* layouts;
  int32_t layout_count;
  uint32_t reserved; /* 0 */
} kbay_offer;

/* Used only by the thread that called propose. Both functions copy what they are given. */
typedef struct kbay_offers {
  uint32_t size;
  void* context;
  void (*offer)(void* context, const kbay_offer* offer);
  void (*decline)(void* context, const char* engine, const char* reason);
} kbay_offers;

/* ---- Kernels ---- */

typedef struct kbay_kernel kbay_kernel; /* defined by the plugin */

/* An accepted offer. The graph holds only the offer's nodes, renumbered, with final layouts. */
typedef struct kbay_step {
  uint32_t size;
  const kbay_target* target;
  const char* engine;
  const char* knobs; /* never NULL */
  const kbay_graph* graph;
  kbay_device* device; /* outlives the kernel; opaque except to the plugin that provides it */
  void* native;        /* from kbay_device_api.native, or NULL */
} kbay_step;

enum { KBAY_FAULT_NONE = 0, KBAY_FAULT_BAD_INDEX = 1, KBAY_FAULT_BAD_VALUE = 2 };

typedef struct kbay_run {
  uint32_t size;
  /* One per tensor of the step's graph, pointing at its first element. The memory stays valid
   * until the work has finished, but this array is valid only during the call. */
  const kbay_buffer* buffers;
  kbay_buffer workspace; /* private to this run, and uninitialized */
  /* An int32_t error flag on the device. A kernel that finds bad data must stay in bounds and
   * store a KBAY_FAULT_ code here. The runtime reports it at the next synchronization. */
  kbay_buffer fault;
  kbay_stream stream;
} kbay_run;

/* ---- Code inspection ---- */

/* Used only by the thread that called inspect. It copies what it is given. */
typedef struct kbay_listings {
  uint32_t size;
  void* context;
  /* Adds UTF-8 text in a language such as "cuda", "ptx" or "config". Listings in the same language
   * are concatenated. "cubin" is binary, and is shown as SASS if a disassembler is installed. */
  void (*add)(void* context, const char* language, const char* bytes, int64_t count);
} kbay_listings;

/* The extension "inspect/1", for `kbay explore`. None of its functions touches a device. */
#define KBAY_INSPECT_EXTENSION "inspect/1"
typedef struct kbay_inspect_api {
  uint32_t size;
  /* Lists the code that build would generate for a step. The step's device and native are NULL. It
   * may run a compiler. */
  kbay_status (*inspect)(const kbay_step* step, const kbay_listings* listings, kbay_error* error);
  /* May be NULL. For a device plugin: describes a typical device of an architecture such as
   * "sm_90", as open would, except that info->details has static lifetime. Fails with
   * KBAY_UNSUPPORTED if it cannot. */
  kbay_status (*describe)(const char* architecture, kbay_device_info* info, kbay_error* error);
  /* Since revision 1; may be NULL. Sets *launches, which is 1 on entry, to the kernels and library
   * calls in one run of a step. `places` has an entry for each tensor, equal for those that share
   * their memory. They are not addresses. */
  kbay_status (*count_launches)(const kbay_step* step, const kbay_buffer* places, int64_t* launches,
                                kbay_error* error);
} kbay_inspect_api;

/* ---- Test cases ---- */

/* The extension "cases/1", since revision 1. `kbay conform` runs these graphs besides its own, and
 * sweeps their sizes. An engine that takes only an unusual fusion needs one to be tested at all. */
#define KBAY_CASES_EXTENSION "cases/1"
typedef struct kbay_cases_api {
  uint32_t size;
  const char* const* graphs; /* a NULL-terminated list of graph texts, with static lifetime */
} kbay_cases_api;

/* ---- The plugin ---- */

typedef struct kbay_plugin {
  uint32_t size;
  uint32_t abi_version; /* KBAY_ABI_VERSION */
  const char* name;     /* the prefix of its engines' names; unique on its device */
  const char* version;
  const char* device; /* the device that it provides or extends, as in its file name */

  /* Offers engines for node 0, alone or fused with neighbouring nodes, or declines with a reason.
   * It must decline any op or attribute that it does not know, and must not compile or touch a
   * device. The same arguments must give the same offers, because the runtime caches them. */
  kbay_status (*propose)(const kbay_target* target, const kbay_graph* neighbourhood,
                         const kbay_offers* offers, kbay_error* error);
  /* Builds a kernel, which the runtime owns until destroy. On entry, *workspace_bytes holds the
   * offer's value, which build may change. */
  kbay_status (*build)(const kbay_step* step, kbay_kernel** kernel, int64_t* workspace_bytes,
                       kbay_error* error);
  /* Enqueues the work on run->stream, without waiting for it or allocating device memory. It
   * writes only outputs, workspace and fault. Several threads may run one kernel at once. */
  kbay_status (*run)(const kbay_kernel* kernel, const kbay_run* run, kbay_error* error);
  /* Called once, when none of the kernel's work is pending, possibly during process exit. */
  void (*destroy)(kbay_kernel* kernel);

  /* The rest may be NULL. */

  /* Enqueues on the stream the prepacking of a tensor that the step marks KBAY_TENSOR_PACKED. */
  kbay_status (*pack)(const kbay_kernel* kernel, int32_t tensor, kbay_buffer original,
                      kbay_buffer packed, kbay_stream stream, kbay_error* error);
  /* The static table of an extension, such as KBAY_DEVICE_EXTENSION, or NULL. */
  const void* (*extension)(const char* name);
  /* The versions of the libraries and the driver in use, as a static string:
   * "cudnn=91900,driver=13000". A change invalidates cached autotuning results and saved plans.
   * Called only after the device is open. */
  const char* (*libraries)(void);
  /* Static JSON with rules that block engines, as in docs/errata.md. */
  const char* errata;
  /* A runtime with a lower KBAY_ABI_REVISION refuses the plugin. */
  uint32_t least_revision;
  uint32_t revision; /* the KBAY_ABI_REVISION that the plugin was built with */
} kbay_plugin;

/* Returns a static table. It touches no device and cannot fail. */
__attribute__((visibility("default"))) const kbay_plugin* kbay_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
