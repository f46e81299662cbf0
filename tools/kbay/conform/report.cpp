#include "conform/report.hpp"

#include "base/message.hpp"

namespace kbay::conform {
namespace {

using cli::Json;
using detail::cat;
using detail::join;
using Status = Verdict::Status;
using Matrix = std::map<std::string, std::map<std::string, Status>>;

const char* name_of(Status status) {
  return status == Status::passed ? "passed" : (status == Status::failed ? "failed" : "declined");
}

/// In each cell, failed overrides passed, which overrides declined. For a plugin, only the ops that
/// it runs are listed.
Matrix matrix_of(const Report& report) {
  Matrix matrix;
  for (const Result& result : report.results) {
    for (const auto& [op, type] : result.verdict.cells) {
      Status& cell = matrix[op].try_emplace(type, Status::declined).first->second;
      if (cell != Status::failed && result.verdict.status != Status::declined)
        cell = result.verdict.status;
    }
  }
  std::erase_if(matrix, [&](const auto& row) {
    return !report.is_device && std::ranges::all_of(row.second, [](const auto& cell) {
      return cell.second == Status::declined;
    });
  });
  return matrix;
}

std::string padded(std::string text, std::size_t width) {
  return text.append(width - std::min(width, text.size()), ' ');
}

}  // namespace

std::size_t Report::count(Status status) const {
  return std::ranges::count(results, status,
                            [](const Result& result) { return result.verdict.status; });
}

std::string Report::matrix_as_markdown() const {
  constexpr const char* kTypes[] = {"f64", "f32", "f16", "bf16", "i64", "i32", "u8", "i8", "bool"};
  constexpr const char* kMarks[] = {"yes", "FAILS", "no"};
  constexpr std::size_t kOp = 20;
  constexpr std::size_t kCell = 6;
  std::string text = "| " + padded("Op", kOp);
  std::string rule = "|" + std::string(kOp + 1, '-');
  for (const char* type : kTypes) {
    text += "| " + padded(type, kCell);
    rule += "|" + std::string(kCell + 1, '-');
  }
  text += cat("|\n", rule, "|\n");
  for (const auto& [op, cells] : matrix_of(*this)) {
    text += "| " + padded(op, kOp);
    for (const char* type : kTypes)
      text += "| " +
              padded(cells.contains(type) ? kMarks[static_cast<int>(cells.at(type))] : "", kCell);
    text += "|\n";
  }
  return text;
}

std::string Report::as_text() const {
  std::string text = matrix_of(*this).empty() ? "" : matrix_as_markdown() + "\n";
  if (!declined_types.empty()) text += cat("Declined types: ", join(declined_types, ", "), "\n");
  if (!missing_primitives.empty())
    text += cat("Missing primitives: ", join(missing_primitives, ", "), "\n");
  for (const Result& result : results) {
    if (result.verdict.status == Status::failed)
      text += cat("FAILED ", result.id, ": ", result.title, "\n  ", result.verdict.reason,
                  "\n  to reproduce it: ", result.command, "\n");
  }
  if (swept + not_swept > 0)
    text += cat("The sweep ran ", swept, " cases",
                not_swept > 0 ? cat(", and stopped with at least ", not_swept,
                                    " left: --rounds 1 runs them all")
                              : "",
                "\n");
  return cat(text, target, backend.empty() || backend == target ? "" : " on " + backend, ": ",
             count(Status::passed), " passed, ", count(Status::failed), " failed, ",
             count(Status::declined), " declined",
             not_run > 0 ? cat(", and ", not_run, " not run") : "", "\n");
}

Json Report::as_json() const {
  Json json{{"target", target},
            {"backend", backend},
            {"passed", count(Status::passed)},
            {"failed", count(Status::failed)},
            {"declined", count(Status::declined)},
            {"not_run", not_run},
            {"swept", swept},
            {"not_swept", not_swept},
            {"declined_types", declined_types},
            {"missing_primitives", missing_primitives},
            {"failures", Json::array()},
            {"matrix", Json::object()}};
  for (const Result& result : results) {
    if (result.verdict.status == Status::failed)
      json["failures"].push_back({{"case", result.id},
                                  {"title", result.title},
                                  {"reason", result.verdict.reason},
                                  {"command", result.command}});
  }
  for (const auto& [op, cells] : matrix_of(*this)) {
    for (const auto& [type, status] : cells) json["matrix"][op][type] = name_of(status);
  }
  return json;
}

std::string Report::as_junit() const {
  using cli::as_markup;
  const std::string counts =
      cat("name=\"", as_markup(target), "\" tests=\"", results.size(), "\" failures=\"",
          count(Status::failed), "\" errors=\"0\" skipped=\"", count(Status::declined), "\"");
  std::string xml =
      cat("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite ", counts, ">\n");
  for (const auto& [id, title, verdict, command] : results) {
    xml += cat("<testcase classname=\"kbay.conform\" name=\"", as_markup(id), "\">");
    if (verdict.status == Status::declined) xml += "<skipped message=\"declined\"/>";
    if (verdict.status == Status::failed)
      xml += cat("<failure message=\"", as_markup(verdict.reason), "\">",
                 as_markup(cat(title, "\n", command)), "</failure>");
    xml += "</testcase>\n";
  }
  return xml + "</testsuite>\n</testsuites>\n";
}

}  // namespace kbay::conform
