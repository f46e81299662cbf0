#pragma once

#include "conform/cases.hpp"

namespace kbay::conform {

using Words = std::vector<std::string>;

inline std::string replaced(std::string text, const std::string& mark, const std::string& word) {
  for (std::size_t at = text.find(mark); at != std::string::npos;
       at = text.find(mark, at + word.size()))
    text.replace(at, mark.size(), word);
  return text;
}

inline Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// In a graph template, $T is replaced by each of the dtypes, and $X by each of the words.
struct Table {
  std::vector<Case> rows;
  const Words floats{"f64", "f32", "f16", "bf16"};
  const Words numbers = floats + Words{"i64", "i32", "u8", "i8"};
  const Words all = numbers + Words{"bool"};

  void add(const Words& types, const std::string& graph, const Words& words = {""},
           Data data = Data::normal, bool large = false) {
    for (const std::string& type : types) {
      for (const std::string& word : words)
        rows.push_back({replaced(replaced(graph, "$X", word), "$T", type), data, large});
    }
  }

  void add_with_specials(const Words& types, const std::string& graph, const Words& words = {""}) {
    add(types, graph, words);
    add(types, graph, words, Data::special);
  }

  void add_large(const Words& types, const std::string& graph, const Words& words = {""}) {
    add(types, graph, words, Data::normal, true);
  }

  void add_product(const Words& types, int m, int k, int n, const std::string& tail = "",
                   bool large = false) {
    const auto shape = [](int rows, int cols) {
      return "$T[" + std::to_string(rows) + "," + std::to_string(cols) + "]";
    };
    const std::string a = "a: " + shape(m, k);
    add(types, a + "; b: $X" + shape(k, n) + "; y = a @ b" + tail, {"", "const "}, Data::normal,
        large);
    add(types, a + "; b: $X" + shape(n, k) + "; y = a @ transpose(b)" + tail, {"", "const "},
        Data::normal, large);
  }

  // basic.cpp
  void pointwise();
  void reductions();
  void views();
  void indexing();
  void scans_and_sorts();
  void shorthand();
  void transpositions();
  void scatters();
  void unscaling();

  // product.cpp
  void products();
  void aligned_products();
  void convolutions();
  void quantized_weights();
  void int8_products();
  void affine_epilogues();

  // layer.cpp
  void normalization();
  void gradients();
  void pooling();
  void attention();
  void vision_and_audio();
  void group_norms();
  void pooling_gradients();
  void attention_in_networks();

  // fusion.cpp
  void many_operands();
  void correlated_errors();
  void rewrites();
  void row_chains();
  void batches();
};

}  // namespace kbay::conform
