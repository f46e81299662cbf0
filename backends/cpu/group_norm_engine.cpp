// cpu/group_norm: normalize_groups in either layout, with any pointwise chain as its epilogue. One
// pass takes the moments around a group's first element, and a second one writes the results.
#include <cmath>
#include <ops/image.hpp>
#include <utility>

#include "engines.hpp"
#include "loops.hpp"
#include "program.hpp"

namespace kbay::cpu {
namespace {

/// Whether an image's pixels are evenly spaced, so that they can be numbered along one axis.
bool has_even_pixels(const kbay_tensor& image) {
  return image.shape[2] == 1 || image.shape[3] == 1 ||
         image.strides[2] == image.shape[3] * image.strides[3];
}

Index pixel_stride(const kbay_tensor& image) { return image.strides[image.shape[3] > 1 ? 3 : 2]; }

class GroupNorm : public sdk::Kernel {
 public:
  explicit GroupNorm(const kbay_step& step)
      : GroupNorm(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return host_.threads * scratch_bytes_ + units_ * 2 * statistics_ * Index{sizeof(double)};
  }

  void run(const kbay_run& run) const override {
    const WorkPartition partition(units_, 8 * unit_channels_ * unit_pixels_, host_);
    const auto each_unit = [&](auto body) {
      partition.run([&](Index first, Index last, int worker) {
        for (Index unit = first; unit < last; ++unit) body(job_for(run, unit, worker));
      });
    };
    // If a unit is a whole group, it is still in the cache for the second pass.
    each_unit([&](const Job& job) {
      add_moments(job);
      if (parts_ == 1) write_results(job);
    });
    if (parts_ > 1) each_unit([&](const Job& job) { write_results(job); });
  }

 private:
  /// A range of pixels of one group, or with channels last of all groups.
  struct Job {
    const kbay_run& run;
    Index image;
    Index channel;
    Index part;
    double* moments;  ///< of the first part
    double* means;
    float* tile;
  };

  GroupNorm(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : x_(graph.input(0)),
        x_id_(graph.node(0).inputs[0]),
        host_(host),
        eps_(sdk::real_attribute(graph.node(0), "eps")),
        group_(x_.shape[1] / sdk::attribute(graph.node(0), "groups")[0]),
        pixels_(x_.shape[2] * x_.shape[3]),
        by_column_(x_.strides[1] == 1 && x_.shape[1] > 1),
        load_(kernels.load(x_.dtype)),
        passes_(kernels.groups()),
        epilogue_(graph, 1, graph.node_count(), kernels, graph.node(0).outputs[0], -1),
        unit_channels_(by_column_ ? x_.shape[1] : group_),
        statistics_(by_column_ ? unit_channels_ : 1),
        unit_pixels_(
            ceil_div(pixels_, std::clamp<Index>(unit_channels_ * pixels_ / kUnit, 1, kMostParts))),
        parts_(ceil_div(pixels_, unit_pixels_)),
        units_(x_.shape[0] * (x_.shape[1] / unit_channels_) * parts_),
        tile_pixels_(by_column_ ? std::max<Index>(Program::kTile / unit_channels_, 16)
                                : 2 * Program::kTile),
        tile_bytes_(round_up(tile_pixels_ * statistics_ * 4, KBAY_BUFFER_ALIGNMENT)),
        means_bytes_(round_up(3 * statistics_ * 8, KBAY_BUFFER_ALIGNMENT)),
        scratch_bytes_(means_bytes_ + tile_bytes_ + epilogue_.reserve(Program::kTile)) {
    for (const Program::Operand& operand : epilogue_.operands())
      operands_.push_back(graph.tensor(operand.tensor));
  }

  [[nodiscard]] Job job_for(const kbay_run& run, Index unit, int worker) const {
    char* const scratch = sdk::address(run.workspace);
    const Index whole = unit / parts_;
    const Index per_image = x_.shape[1] / unit_channels_;
    return {run,
            whole / per_image,
            whole % per_image * unit_channels_,
            unit % parts_,
            reinterpret_cast<double*>(scratch + host_.threads * scratch_bytes_) +
                whole * parts_ * 2 * statistics_,
            reinterpret_cast<double*>(scratch + worker * scratch_bytes_),
            reinterpret_cast<float*>(scratch + worker * scratch_bytes_ + means_bytes_)};
  }

  [[nodiscard]] Cursor cursor_at(const Job& job, int id, const kbay_tensor& tensor, Index channel,
                                 Index pixel) const {
    const Index offset =
        job.image * tensor.strides[0] + channel * tensor.strides[1] + pixel * pixel_stride(tensor);
    return {sdk::address(job.run.buffers[id]) + offset * sdk::size_of(tensor.dtype),
            pixel_stride(tensor), by_column_ ? tensor.strides[1] : pixel_stride(tensor)};
  }

  /// Calls `body(x, rows, cols, channel, pixel)` for each tile of a job, with x dense and in f32.
  template <class Body>
  void each_tile(const Job& job, Body body) const {
    const Index end = std::min(pixels_, (job.part + 1) * unit_pixels_);
    for (Index channel = job.channel; channel < job.channel + unit_channels_;
         channel += statistics_) {
      for (Index pixel = job.part * unit_pixels_; pixel < end; pixel += tile_pixels_) {
        const Index count = std::min(tile_pixels_, end - pixel);
        const Cursor from = cursor_at(job, x_id_, x_, channel, pixel);
        const Block block{by_column_ ? count : 1, by_column_ ? statistics_ : count, from.row_stride,
                          from.col_stride};
        const bool is_plain = x_.dtype == KBAY_F32 && block.col_stride == 1 &&
                              (block.rows == 1 || block.row_stride == block.cols);
        if (!is_plain) load_(job.tile, block.cols, from.data, block);
        body(is_plain ? reinterpret_cast<const float*>(from.data) : job.tile, block.rows,
             block.cols, channel, pixel);
      }
    }
  }

  /// Sets each mean to the first element of its group.
  void load_centres(const Job& job) const {
    for (Index i = 0; i < statistics_; i += group_) {
      float first = 0;
      load_(&first, 1, cursor_at(job, x_id_, x_, job.channel + i, 0).data, {1, 1, 0, 1});
      std::fill_n(job.means + i, std::min(group_, statistics_), first);
    }
  }

  void add_moments(const Job& job) const {
    load_centres(job);
    // The sums are kept apart from those of other threads until the end, to avoid false sharing.
    double* const sums = job.means + statistics_;
    std::fill_n(sums, 2 * statistics_, 0.0);
    each_tile(job, [&](const float* x, Index rows, Index cols, Index, Index) {
      passes_.add_moments(sums, sums + statistics_, job.means, x, rows, cols, by_column_);
    });
    std::copy_n(sums, 2 * statistics_, job.moments + job.part * 2 * statistics_);
  }

  void write_results(const Job& job) const {
    load_centres(job);
    double* const factors = job.means + statistics_;
    const Index columns = std::min(group_, statistics_);
    const auto count = static_cast<double>(group_ * pixels_);
    for (Index first = 0; first < statistics_; first += columns) {
      double mean = 0;
      double square = 0;
      for (Index part = 0; part < parts_; ++part) {
        for (const double& sum : std::span(job.moments + part * 2 * statistics_ + first, columns)) {
          mean += sum;
          square += (&sum)[statistics_];
        }
      }
      mean /= count;
      std::fill_n(factors + first, columns,
                  1 / std::sqrt(std::max(square / count - mean * mean, 0.0) + eps_));
      std::fill_n(job.means + first, columns, job.means[first] + mean);
    }
    char* const registers = reinterpret_cast<char*>(job.tile) + tile_bytes_;
    Cursor cursors[Program::kMaxOperands];
    bool has_started = false;
    each_tile(job, [&](const float* x, Index rows, Index cols, Index channel, Index pixel) {
      passes_.standardize(job.tile, job.means, factors, x, rows, cols, by_column_);
      cursors[0] = {reinterpret_cast<char*>(job.tile), cols, 1};
      for (std::size_t i = 1; i < operands_.size(); ++i)
        cursors[i] = cursor_at(job, epilogue_.operands()[i].tensor, operands_[i], channel, pixel);
      if (!std::exchange(has_started, true)) epilogue_.start(cursors, registers);
      epilogue_.run_block(cursors, rows, cols, registers);
    });
  }

  static constexpr Index kUnit = 1 << 16;  // elements; a fixed size keeps the order of the sums
  static constexpr Index kMostParts = 32;

  kbay_tensor x_;
  int x_id_;
  const kbay_host& host_;
  double eps_;
  Index group_;  // channels per group
  Index pixels_;
  bool by_column_;
  Load load_;
  GroupKernels passes_;
  Program epilogue_;
  std::vector<kbay_tensor> operands_;  // the epilogue's operands
  Index unit_channels_;
  Index statistics_;  // of each kind, in a unit
  Index unit_pixels_;
  Index parts_;
  Index units_;
  Index tile_pixels_;
  Index tile_bytes_;
  Index means_bytes_;
  Index scratch_bytes_;
};

void propose(const sdk::Proposal& proposal) {
  const sdk::Graph& graph = proposal.graph;
  if (!graph.matches(0, {"normalize_groups"}, {"groups", "eps"}) ||
      compute_dtype_of(graph.input(0).dtype) != KBAY_F32)
    return proposal.decline("it runs normalize_groups on f32 and the half types");
  const auto has_even_operands = [&](int node) {
    const auto is_even = [&](int id) { return has_even_pixels(graph.tensor(id)); };
    return std::ranges::all_of(sdk::inputs(graph.node(node)), is_even) &&
           has_even_pixels(graph.output(node));
  };
  if (!has_even_operands(0)) return proposal.decline("it needs evenly spaced pixels");
  const Kernels& kernels = kernels_for(proposal.target);
  proposal.offer_nodes(sdk::fusable_nodes(graph, [&](int node) {
    return Program::supports(graph, node, kernels) && has_even_operands(node);
  }));
}

}  // namespace

const sdk::Engine kGroupNorm{"group_norm", propose, sdk::build<GroupNorm>};

}  // namespace kbay::cpu
