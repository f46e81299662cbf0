// Defining a plugin as a list of engines.
#pragma once

#include <kbay/sdk/boundary.hpp>
#include <kbay/sdk/fusion.hpp>
#include <memory>

namespace kbay::sdk {

/// See kbay_layout.
struct Layout {
  int tensor = 0;
  std::vector<std::int64_t> strides{};
  std::int64_t alignment = 0;
  std::string packed_format{};
  std::int64_t packed_bytes = 0;
  std::int64_t packed_rank = 0;
};

inline Layout dense_layout(const Graph& graph, int id) {
  const kbay_tensor& tensor = graph.tensor(id);
  Layout layout{id, std::vector<std::int64_t>(tensor.rank, 1)};
  for (int axis = tensor.rank - 1; axis > 0; --axis) {
    layout.strides[axis - 1] = layout.strides[axis] * std::max<std::int64_t>(tensor.shape[axis], 1);
  }
  return layout;
}

/// Whether the tensor already has the strides that `layout` asks for.
inline bool has_strides(const kbay_tensor& tensor, const Layout& layout) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != layout.strides[axis]) return false;
  }
  return true;
}

/// See kbay_offer.
struct Offer {
  Nodes nodes{0};
  double seconds = 0;
  std::uint32_t notes = 0;
  std::string knobs{};
  std::vector<Layout> layouts{};
  std::int64_t workspace_bytes = 0;
  int lane = 0;
};

/// One engine's view of a call to propose.
struct Proposal {
  Graph graph;
  const kbay_target& target;
  const kbay_offers& sink;
  const char* engine;

  [[nodiscard]] bool wants_every_offer() const {
    return (target.policy & KBAY_POLICY_EVERY_OFFER) != 0;
  }

  void decline(const std::string& reason) const {
    sink.decline(sink.context, engine, reason.c_str());
  }

  /// Makes an offer whose cost estimate is that of reading its inputs and writing its outputs once.
  void offer_nodes(const Nodes& nodes, std::uint32_t notes = 0) const {
    offer({.nodes = nodes,
           .seconds = estimate_seconds(graph, nodes, 0, *target.device),
           .notes = notes});
  }

  void offer(const Offer& offer) const {
    std::vector<kbay_layout> layouts;
    std::vector<const kbay_layout*> pointers;
    layouts.reserve(offer.layouts.size());
    for (const Layout& layout : offer.layouts) {
      layouts.push_back({sizeof(kbay_layout), layout.tensor,
                         layout.strides.empty() ? nullptr : layout.strides.data(), layout.alignment,
                         layout.packed_format.empty() ? nullptr : layout.packed_format.c_str(),
                         layout.packed_bytes, layout.packed_rank});
      pointers.push_back(&layouts.back());
    }
    const kbay_offer raw{sizeof raw,
                         offer.notes,
                         engine,
                         offer.knobs.c_str(),
                         offer.nodes.data(),
                         static_cast<std::int32_t>(offer.nodes.size()),
                         offer.lane,
                         offer.seconds,
                         offer.workspace_bytes,
                         pointers.data(),
                         static_cast<std::int32_t>(pointers.size()),
                         0};
    sink.offer(sink.context, &raw);
  }
};

/// A built step. Several threads may run it at once.
class Kernel {
 public:
  /// A result of workspace_bytes() that keeps the offer's value.
  static constexpr std::int64_t kAsOffered = -1;

  virtual ~Kernel() = default;
  virtual void run(const kbay_run& run) const = 0;
  [[nodiscard]] virtual std::int64_t workspace_bytes() const { return 0; }
  virtual void pack(int /*tensor*/, kbay_buffer /*original*/, kbay_buffer /*packed*/,
                    kbay_stream) const {
    throw Failure(KBAY_UNSUPPORTED, "this kernel packs nothing");
  }
};

/// See kbay_listings.
struct Listings {
  const kbay_listings& sink;

  void add(const char* language, const std::string& bytes) const {
    sink.add(sink.context, language, bytes.data(), std::ssize(bytes));
  }
};

struct Engine {
  const char* name;
  void (*propose)(const Proposal&);
  std::unique_ptr<Kernel> (*build)(const kbay_step&);
  /// Optional: lists the generated code, for `kbay explore`.
  void (*inspect)(const kbay_step&, const Listings&) = nullptr;
  /// Optional, if it is not 1: see kbay_inspect_api.count_launches.
  std::int64_t (*count_launches)(const kbay_step&, const kbay_buffer* places) = nullptr;
};

/// An Engine::build for a kernel that is constructed from its step.
template <class Made>
std::unique_ptr<Kernel> build(const kbay_step& step) {
  return std::make_unique<Made>(step);
}

namespace internal {

inline std::unique_ptr<Kernel> as_built(std::unique_ptr<Kernel> kernel, const kbay_step&) {
  return kernel;
}

/// Builds the kbay_plugin table for `Engines`, an array of pointers to Engine. Every built kernel
/// is passed through `Wrap`.
template <const auto& Engines, auto Wrap = as_built>
constexpr kbay_plugin make_plugin(const char* name, const char* version, const char* device,
                                  const void* (*extension)(const char*) = nullptr,
                                  const char* (*libraries)() = nullptr) {
  return {
      .size = sizeof(kbay_plugin),
      .abi_version = KBAY_ABI_VERSION,
      .name = name,
      .version = version,
      .device = device,
      .propose =
          [](const kbay_target* target, const kbay_graph* graph, const kbay_offers* sink,
             kbay_error* error) {
            return guarded(error, [&] {
              for (const Engine* engine : Engines) {
                if (target->engine == nullptr || std::string_view(target->engine) == engine->name)
                  engine->propose({Graph(*graph), *target, *sink, engine->name});
              }
            });
          },
      .build =
          [](const kbay_step* step, kbay_kernel** kernel, std::int64_t* workspace_bytes,
             kbay_error* error) {
            return guarded(error, [&] {
              for (const Engine* engine : Engines) {
                if (std::string_view(engine->name) != step->engine) continue;
                std::unique_ptr<Kernel> made = Wrap(engine->build(*step), *step);
                if (made->workspace_bytes() != Kernel::kAsOffered)
                  *workspace_bytes = made->workspace_bytes();
                *kernel = reinterpret_cast<kbay_kernel*>(made.release());
                return;
              }
              throw Failure(KBAY_INVALID_ARGUMENT, "no such engine");
            });
          },
      .run =
          [](const kbay_kernel* kernel, const kbay_run* run, kbay_error* error) {
            return guarded(error, [&] { reinterpret_cast<const Kernel*>(kernel)->run(*run); });
          },
      .destroy = [](kbay_kernel* kernel) { delete reinterpret_cast<Kernel*>(kernel); },
      .pack =
          [](const kbay_kernel* kernel, std::int32_t tensor, kbay_buffer original,
             kbay_buffer packed, kbay_stream stream, kbay_error* error) {
            return guarded(error, [&] {
              reinterpret_cast<const Kernel*>(kernel)->pack(tensor, original, packed, stream);
            });
          },
      .extension = extension,
      .libraries = libraries,
      .errata = nullptr,
      .least_revision = 0,
      .revision = KBAY_ABI_REVISION,
  };
}

/// The table of "inspect/1". `Describe` fills a kbay_device_info for an architecture, or throws.
template <const auto& Engines, auto Describe = nullptr>
inline constexpr kbay_inspect_api kInspection{
    sizeof(kbay_inspect_api),
    [](const kbay_step* step, const kbay_listings* sink, kbay_error* error) {
      return guarded(error, [&] {
        for (const Engine* engine : Engines) {
          if (engine->inspect != nullptr && std::string_view(engine->name) == step->engine)
            engine->inspect(*step, {*sink});
        }
      });
    },
    []([[maybe_unused]] const char* architecture, [[maybe_unused]] kbay_device_info* info,
       [[maybe_unused]] kbay_error* error) -> kbay_status {
      if constexpr (!std::is_null_pointer_v<decltype(Describe)>)
        return guarded(error, [&] { Describe(architecture, *info); });
      return KBAY_UNSUPPORTED;
    },
    [](const kbay_step* step, const kbay_buffer* places, std::int64_t* launches,
       kbay_error* error) {
      return guarded(error, [&] {
        for (const Engine* engine : Engines) {
          if (engine->count_launches != nullptr && std::string_view(engine->name) == step->engine)
            *launches = engine->count_launches(*step, places);
        }
      });
    }};

template <const Engine&... Engines>
inline constexpr const Engine* kEngineList[] = {&Engines...};

}  // namespace internal

/// What kbay_plugin_entry returns, for a plugin with these engines.
template <const Engine&... Engines>
const kbay_plugin* plugin(const char* name, const char* version, const char* device,
                          const void* (*extension)(const char*) = nullptr,
                          const char* (*libraries)() = nullptr) {
  static const auto others = extension;
  static const kbay_plugin table = internal::make_plugin<internal::kEngineList<Engines...>>(
      name, version, device,
      [](const char* wanted) -> const void* {
        const void* const found = others == nullptr ? nullptr : others(wanted);
        return found == nullptr && std::string_view(wanted) == KBAY_INSPECT_EXTENSION
                   ? &internal::kInspection<internal::kEngineList<Engines...>>
                   : found;
      },
      libraries);
  return &table;
}

/// Calls `body(index, worker)`, which must not throw, for each index below `count`.
template <class Body>
void parallel_for(const kbay_host& host, std::int64_t count, Body body) {
  if (count == 1) return body(0, 0);
  host.parallel_for(
      host.context, count,
      [](void* closure, std::int64_t index, std::int32_t worker) {
        (*static_cast<Body*>(closure))(index, worker);
      },
      &body);
}

}  // namespace kbay::sdk
